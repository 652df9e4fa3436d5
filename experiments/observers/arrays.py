"""What goes into the compiled likelihood and comes out. Importing this does not load numba."""

from typing import NamedTuple

import numpy as np

from hetevidence_gym.evidence import Floats, Ints

# How a trial ended.
CHOSEN, AT_DEADLINE, UNANSWERED, IMPOSED = range(4)
# The columns of `Inputs.shared`.
BIAS, NOISE, BOUND_SD, LAPSE, STEEPNESS = range(5)


def gaussian_grid(count: int, gap: float) -> Floats:
    """Two rows: points with a variance of exactly 1, and their chances."""
    points = (np.arange(count) - (count - 1) / 2) * gap
    chances = np.exp(-(points**2) / 2)
    chances /= chances.sum()
    return np.stack([points / (np.sqrt(chances @ points**2) or 1), chances])


NOISE_GRID, BOUND_GRID = gaussian_grid(32, 0.25), gaussian_grid(8, 0.7)
ONE_POINT = gaussian_grid(1, 0)


class Inputs(NamedTuple):
    # An entry a trial.
    start: Ints  # in `kept` and `added`
    length: Ints
    ending: Ints
    choice: Ints
    cell: Ints  # which set of values it has
    # An entry a sample.
    kept: Floats
    added: Floats
    # A row a set of values.
    shared: Floats
    lag: Floats  # (sets, 3, lags), from `lag_distribution`
    rule: Ints  # which table it stops by
    # A row a rule for stopping.
    table: Floats  # (rules, steps, leads, stop or side)
    table_slopes: Floats  # the same, by each parameter of the stopping rule along a last axis
    # For all.
    first_lead: float
    lead_gap: float
    centre: Floats  # by step
    first_free: int
    noise_grid: Floats
    bound_grid: Floats


class Outputs(NamedTuple):
    """Each trial's log likelihood, and its derivatives by the inputs of the same names."""

    log_likelihood: Floats
    kept: Floats
    added: Floats
    shared: Floats
    lag: Floats  # by its mean and its spread
    table: Floats  # by each parameter of the stopping rule
