"""Grids of training runs that survive interruption, on local processes or on Dask."""
