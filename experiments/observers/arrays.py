"""What goes into the compiled likelihood and comes out. Importing this does not load numba."""

from typing import NamedTuple

from hetevidence_gym.evidence import Floats, Ints

# How a trial ended.
ENDINGS = 4
CHOSEN, AT_DEADLINE, UNANSWERED, IMPOSED = range(ENDINGS)
# The columns of `Inputs.scalars`.
SCALARS = 6
BIAS, NOISE, BOUND_SD, SHARE_OF_STOPS, STOP_STEEPNESS, SIDE_STEEPNESS = range(SCALARS)
# The last axis of a table of log odds.
STOP, SIDE = range(2)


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
    scalars: Floats
    weights: Floats  # (sets, endings, 2 x waits + 1): the three parts of `Weights`, side by side
    longest_wait: Ints  # that has any weight
    rule: Ints  # which table it stops by
    # A row a rule for stopping.
    table: Floats  # (rules, steps, leads, STOP or SIDE)
    table_slopes: Floats  # the same for each parameter of the stopping rule, along a first axis
    # For all.
    first_lead: float
    lead_gap: float
    centre: Floats  # by step
    first_free: int
    noise_grid: Floats
    bound_grid: Floats
    moves: Floats


class Outputs(NamedTuple):
    """Each trial's log likelihood, and its derivatives by the inputs of the same names."""

    log_likelihood: Floats
    kept: Floats
    added: Floats
    scalars: Floats
    weights: Floats  # by those of its own set and ending
    table: Floats  # by each parameter of the stopping rule
