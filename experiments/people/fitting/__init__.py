"""Fitting models of a subject to trials. Start at `fit.py`."""
