"""For those who plan and run an experiment: power, recovery, and the browser."""
