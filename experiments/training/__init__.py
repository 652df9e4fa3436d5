"""For those who train networks: sweeps, the suite, and data for imitation."""
