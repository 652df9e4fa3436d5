"""Fitting subjects of an active task. `model` is the likelihood, and `fit` runs it."""
