"""What goes into the compiled likelihood and comes out. Importing this does not load numba."""

from typing import NamedTuple

from hetevidence_gym.evidence import Bools, Floats, Ints

# How a trial ended.
ENDINGS = 4
CHOSEN, AT_DEADLINE, UNANSWERED, IMPOSED = range(ENDINGS)
# The columns of `Inputs.scalars`.
SCALARS = 6
BIAS, NOISE, BOUND_SD, SHARE_OF_STOPS, STOP_STEEPNESS, SIDE_STEEPNESS = range(SCALARS)
# The two tables of log odds.
STOP, SIDE = range(2)
# The middle axis of `Inputs.rating`: its chance, and the slopes of that by the lead's mean and SD.
CHANCE, BY_LEAD, BY_SD = range(3)
# The columns of `Outputs.trace`.
TRACED = 4
LEAD_MEAN, LEAD_SD, UNDECIDED, DECIDES = range(TRACED)


class Inputs(NamedTuple):
    # An entry a trial.
    start: Ints  # in `kept` and `added`
    length: Ints
    ending: Ints
    choice: Ints
    head_start: Floats
    cell: Ints  # which set of values it has
    response_set: Ints  # which row of `weights`
    rating: Floats  # (trials or none, 3, points): at each point of the lead at the answer
    # An entry a sample.
    kept: Floats
    added: Floats
    # A row a set of values.
    scalars: Floats
    rule: Ints  # which table it stops by
    # A row a set of values, or a trial if response times make each trial's weights its own.
    weights: Floats  # (sets, endings, 2 x waits + 1): the three parts of `Weights`, side by side
    longest_wait: Ints  # that has any weight
    # A row a rule for stopping.
    stop: Floats  # (rules, steps, leads): the log odds of stopping
    side: Floats  # (rules, steps or 1, leads): and of then choosing B
    # The same for each parameter of the stopping rule, along a first axis.
    stop_slopes: Floats
    side_slopes: Floats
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
    rating: Floats  # (trials or none, points)
    trace: Floats  # a row for each step of each trial, its last included; or no rows


class Path(NamedTuple):
    """By step: the sum's mean, its variance for noise of 1, and its correlation with the last."""

    mean: Floats
    variance: Floats
    correlation: Floats


class Passes(NamedTuple):
    """What each pass over a trial leaves for the next. The first axis is the step."""

    mass: Floats  # (steps, offsets, points): of trials that are still undecided
    calls: Floats  # the same shape: the chance that the sum calls for a stop
    declines: Floats  # 1 - calls, without the rounding error
    agrees: Floats  # (steps, points): the chance of deciding for the side that was chosen
    logits: Floats  # (steps, STOP or SIDE, points)
    knot: Floats  # (steps, points): the lead in the table below each point
    beyond: Floats  # and how far towards the next it lies
    gain: Floats  # (steps, STOP or SIDE): the softening
    cell_width: Floats
    forward: Floats  # (steps, points, points): the moves to the next step
    backward: Floats  # their transpose
    slopes: Floats  # the slope of that by the correlation
    moves_are_for: Floats  # this correlation, which the next trial often shares
    stopped: Floats  # (steps, points): the mass that decides
    left: Floats  # (points): the mass that is undecided after the last step
    ahead: Floats  # (steps, points): the chance of the trial's rating, from each point
    smoothed: Floats  # (steps, points): the chance of each point, given the whole trial
    rises: Floats  # the slope of `logits` by the lead
    # Room for one step's work.
    by_offset: Floats  # (3, offsets, points)
    by_point: Floats  # (3, points)


class Plan(NamedTuple):
    """A task as `SoftOptimal` plans in it, on a grid of leads."""

    # (steps, leads)
    best_pay: Floats
    margin: Floats  # what B pays over A
    pay_later: Floats  # the better choice's, expected after one more sample
    moves_from: Ints  # where each lead's moves start, and where the last lead's end
    # An entry a move, from a lead to one of the next step's.
    move_to: Ints
    move_chance: Floats
    # An entry a step.
    cost_share: Floats
    times_out: Bools
    # For all.
    timeout: float
    first_free: int
