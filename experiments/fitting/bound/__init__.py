"""The exact estimate of a bound, and the calls on whether a bound moves."""
