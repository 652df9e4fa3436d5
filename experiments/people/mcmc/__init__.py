"""From a likelihood to draws, by MCMC. It knows nothing of bounds. Start at `sampler.py`."""
