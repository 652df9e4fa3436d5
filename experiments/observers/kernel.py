"""The chance of each decision in a trial, and the gradient, compiled. docs/models.md derives it.

The noisy sum is a known path plus Gaussian noise. The noise is carried on a grid in units of its
own SD, so the grid is exact with no noise, and a step costs the same however long the trial.
A second axis holds the trial's offset of the bound. A forward pass gives the chance of deciding at
every step, which the response stages' weights turn into a likelihood. A backward pass gives the
derivatives; `by_x` is always that of the log likelihood by x.
"""

import math

import numpy as np

from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.observers import after_deciding
from hetevidence_gym.experiments.observers.arrays import (
    AT_DEADLINE,
    BIAS,
    BOUND_SD,
    CHANCE,
    IMPOSED,
    NOISE,
    SHARE_OF_STOPS,
    SIDE,
    SIDE_STEEPNESS,
    STOP,
    STOP_STEEPNESS,
    Inputs,
    Outputs,
    Passes,
    Path,
)
from hetevidence_gym.experiments.observers.compiled import compiled, inlined
from hetevidence_gym.experiments.observers.logistic import odds_against
from hetevidence_gym.experiments.observers.rows import (
    Row,
    clipped,
    filled,
    floored,
    load,
    store,
    take,
    total,
)

# A bound sharper than this share of a cell is softened to it, or the likelihood would be a stair.
# Late in a long trial a cell is wide, and that much softening would shift the bound.
_SHARPEST_EARLY, _SHARPEST_LATE = 0.3, 0.14
_SHARPEST_OFFSET = 0.14  # the same, of the SD of the bound's offsets
_SHARE_ON_GRID = 0.99  # of the SD of the noise; the rest is about half a cell
_LARGEST, _SMALLEST_CHANCE = 1e6, 1e-280
_FEW_KNOTS = 4  # up to here, it is quicker to go through the table by knot than by point
_NODES = 2  # the row of `Passes.by_point` that holds the offsets


def _aligned(shape: tuple[int, ...]) -> Floats:
    """Not yet filled in. A row that starts on a line of the cache is read twice as fast."""
    room = np.empty(math.prod(shape) + 8)
    return room[-room.ctypes.data % 64 // 8 :][: math.prod(shape)].reshape(shape)


def run(given: Inputs, out: Outputs, trials: Ints, with_gradient: bool) -> None:
    """Fills the entries of `out` for these trials. They must start as zeros."""
    steps, points, nodes = given.length.max() + 2, given.noise_grid[0], given.bound_grid[0]
    grid, square = (steps, len(nodes), len(points)), (steps, len(points), len(points))
    sharpest = np.clip(1.2 / np.sqrt(np.arange(steps) + 1), _SHARPEST_LATE, _SHARPEST_EARLY)
    passes = Passes(
        mass=_aligned(grid),
        calls=_aligned(grid),
        declines=_aligned(grid),
        agrees=np.zeros((steps, len(points))),
        logits=np.zeros((steps, 2, len(points))),
        knot=np.zeros((steps, len(points))),
        beyond=np.zeros((steps, len(points))),
        gain=np.ones((steps, 2)),
        cell_width=sharpest * np.diff(points).max(),
        forward=_aligned(square),
        backward=_aligned(square),
        slopes=_aligned(square),
        moves_are_for=np.full(steps, np.inf),
        stopped=np.zeros((steps, len(points))),
        left=np.zeros(len(points)),
        ahead=np.ones((steps, len(points))),
        smoothed=np.zeros((steps, len(points))),
        rises=_aligned((steps, 2, len(points))),
        by_offset=_aligned((3, len(nodes), len(points))),
        by_point=_aligned((3, len(points))),
    )
    passes.by_point[_NODES] = np.resize(nodes, len(points))
    passes.mass[0] = np.outer(given.bound_grid[1], given.noise_grid[1])
    path, by_path = Path(*np.zeros((3, steps))), Path(*np.zeros((3, steps)))
    _all_trials(given, out, trials, (path, by_path), passes, with_gradient)


@compiled
def _all_trials(
    given: Inputs,
    out: Outputs,
    trials: Ints,
    paths: tuple[Path, Path],
    passes: Passes,
    with_gradient: bool,
) -> None:
    path, by_path = paths
    for trial in trials:
        first, last = given.start[trial], given.length[trial]
        path.mean[0] = given.head_start[trial]
        _follow_path(given.kept[first:], given.added[first:], last, path)
        is_imposed = given.ending[trial] == IMPOSED
        if len(out.trace) or not is_imposed:
            _prepare_moves(given.moves, last, path, passes)
        for step in range(last + 2):
            by_path.mean[step] = by_path.variance[step] = by_path.correlation[step] = 0
        if is_imposed:
            _on_demand(given, out, trial, path, by_path, passes)
        else:
            if len(given.rating):
                after_deciding.look_ahead(given, trial, passes)
            _forward(given, out, trial, path, passes)
            if with_gradient:
                _backward(given, out, trial, path, by_path, passes)
                if len(given.rating) or len(out.trace):
                    after_deciding.carry_to_the_answer(given, out, trial, path, by_path, passes)
        if len(out.trace):
            after_deciding.write_trace(given, out, trial, path, passes)
        if with_gradient:
            _back_to_samples(
                given.kept[first:], last, path, by_path, out.kept[first:], out.added[first:]
            )


@inlined
def _follow_path(kept: Floats, added: Floats, last: int, path: Path) -> None:
    mean, variance, correlation = path
    for step in range(last):
        mean[step + 1] = min(max(kept[step] * mean[step] + added[step], -_LARGEST), _LARGEST)
        variance[step + 1] = min(kept[step] ** 2 * variance[step] + 1, _LARGEST)
        ratio = kept[step] * math.sqrt(variance[step] / variance[step + 1])
        correlation[step + 1] = min(max(ratio, -1.0), 1.0)


@inlined
def _back_to_samples(
    kept: Floats, last: int, path: Path, by_path: Path, by_kept: Floats, by_added: Floats
) -> None:
    mean, variance, correlation = path
    by_mean, by_variance, by_correlation = by_path
    for step in range(last, 0, -1):
        before, through_correlation = step - 1, by_correlation[step] * correlation[step] / 2
        by_variance[step] -= through_correlation / variance[step]
        by_added[before] = by_mean[step]
        by_kept[before] = (
            by_mean[step] * mean[before]
            + by_variance[step] * 2 * kept[before] * variance[before]
            + by_correlation[step] * math.sqrt(variance[before] / variance[step])
        )
        by_mean[before] += by_mean[step] * kept[before]
        by_variance[before] += by_variance[step] * kept[before] ** 2
        if before:
            by_variance[before] += through_correlation / variance[before]


@inlined
def _weigh(weights: Floats, decisions: Floats) -> float:
    """The log likelihood. It turns the chances of `decisions` into derivatives by `weights`."""
    chance = 0.0
    for index in range(len(weights)):
        chance += weights[index] * decisions[index]
    chance = max(chance, _SMALLEST_CHANCE)
    for index in range(len(weights)):
        decisions[index] /= chance
    return math.log(chance)


@compiled
def _on_demand(
    given: Inputs, out: Outputs, trial: int, path: Path, by_path: Path, passes: Passes
) -> None:
    """The experimenter ended the trial, so only the side of the sum counts, and any rating."""
    cell, last, sign = given.cell[trial], given.length[trial], 2.0 * given.choice[trial] - 1
    weights, decisions = given.weights[given.response_set[trial], IMPOSED], out.weights[trial]
    spread, waits = given.scalars[cell, NOISE] * math.sqrt(path.variance[last]), len(weights) // 2
    lead = sign * (path.mean[last] + given.scalars[cell, BIAS] - given.centre[last])
    points, prior = given.noise_grid[0], given.noise_grid[1]
    is_rated = len(given.rating) > 0
    # A rating differs from point to point, so each point's side is needed: the noise is split into
    # the grid's and a little around each point. With no rating, it can all be the second kind.
    on_grid = _SHARE_ON_GRID if is_rated or len(out.trace) else 0.0
    sd = math.sqrt((1 - on_grid**2) * spread**2 + 1e-6)
    if not on_grid:
        points, prior = np.zeros(1), np.ones(1)
    rating = given.rating[trial, CHANCE] if is_rated else np.ones(len(points))
    score = (lead + sign * on_grid * spread * points) / sd
    agrees = np.array([math.erfc(-each / math.sqrt(2)) / 2 for each in score])
    decisions[0], decisions[waits] = np.sum(prior * rating), np.sum(prior * rating * agrees)
    out.log_likelihood[trial] = _weigh(weights, decisions)

    density = np.exp(-(score**2) / 2 - out.log_likelihood[trial]) / math.sqrt(2 * math.pi)
    by_score = weights[waits] * prior * rating * density / sd
    by_spread = sign * on_grid * points - score * (1 - on_grid**2) * spread / sd
    by_lead, by_sd = sign * np.sum(by_score), np.sum(by_score * by_spread)
    after_deciding.through_last_lead(given, out, trial, by_lead, by_sd, path, by_path)
    of_side = (weights[0] + weights[waits] * agrees) * math.exp(-out.log_likelihood[trial])
    if is_rated:
        after_deciding.through_rating(given, out, trial, prior * of_side, path, by_path)
    if len(out.trace):
        after_deciding.carry_back(last, of_side * rating, prior, passes)


@inlined
def _prepare_moves(moves: Floats, last: int, path: Path, passes: Passes) -> None:
    per_unit = (len(moves) - 1) / 2
    for step in range(last):
        correlation = path.correlation[step + 1]
        if passes.moves_are_for[step] == correlation:
            continue
        passes.moves_are_for[step] = correlation
        position = (correlation + 1) * per_unit
        below = min(int(position), len(moves) - 2)
        for i in range(moves.shape[2]):
            low, high = load(moves, (below, 0, i)), load(moves, (below + 1, 0, i))
            store(passes.forward, (step, i), low + (position - below) * (high - low))
            low, high = load(moves, (below, 1, i)), load(moves, (below + 1, 1, i))
            store(passes.backward, (step, i), low + (position - below) * (high - low))
            store(passes.slopes, (step, i), (high - low) * per_unit)


@inlined
def _move(source: Floats, moves: Floats, step: int, moved: Floats, at: int) -> None:
    """`moved[at] = source[0] @ moves[step]`. Two offsets share each reading of the moves."""
    offsets = source.shape[1]
    for one in range(0, offsets, 2):
        other, of_one, of_other = min(one + 1, offsets - 1), filled(0), filled(0)
        for i in range(moves.shape[1]):
            from_here = load(moves, (step, i))
            of_one += source[0, one, i] * from_here
            of_other += source[0, other, i] * from_here
        store(moved, (at, one), of_one)
        store(moved, (at, other), of_other)


@inlined
def _offset_width(nodes: int) -> float:
    return _SHARPEST_OFFSET if nodes > 1 else 0.0


@inlined
def _read_table(given: Inputs, trial: int, path: Path, passes: Passes) -> None:
    """The log odds at each point of each step, and how much the grids soften them."""
    logits, knot, beyond, gain = passes[4:8]
    cell, last, scalars = given.cell[trial], given.length[trial], given.scalars
    rule, longest_wait = given.rule[cell], given.longest_wait[given.response_set[trial]]
    stop_steepness, side_steepness = scalars[cell, STOP_STEEPNESS], scalars[cell, SIDE_STEEPNESS]
    offset_coarseness = (_offset_width(given.bound_grid.shape[1]) * scalars[cell, BOUND_SD]) ** 4
    points, per_lead = load(given.noise_grid, (0,)), 1 / given.lead_gap
    for step in range(last + 1):
        sd = scalars[cell, NOISE] * math.sqrt(path.variance[step])
        coarseness = (passes.cell_width[step] * sd) ** 4
        stop_gain = 1 + stop_steepness**4 * (coarseness + offset_coarseness)
        gain[step, STOP] = 1 / math.sqrt(math.sqrt(stop_gain))
        gain[step, SIDE] = 1 / math.sqrt(math.sqrt(1 + side_steepness**4 * coarseness))
        lead = path.mean[step] + scalars[cell, BIAS] - given.centre[step]
        position = (lead - given.first_lead + sd * points) * per_lead
        below = floored(clipped(position, 0, given.stop.shape[2] - 2))
        store(knot, (step,), below)
        store(beyond, (step,), position - below)
        for which in range(2 if last - step <= longest_wait else 1):
            table = given.stop if which == STOP else given.side
            at = rule, min(step, table.shape[1] - 1)
            low, high = take(table, at, below), take(table, at, below + 1)
            store(logits, (step, which), low + (position - below) * (high - low))
            store(passes.rises, (step, which), (high - low) * per_lead)


@inlined
def _forward(given: Inputs, out: Outputs, trial: int, path: Path, passes: Passes) -> None:
    mass, calls, declines, agrees, logits, _, _, gain = passes[:8]
    cell, last, ending = given.cell[trial], given.length[trial], given.ending[trial]
    own, decisions, sign = given.response_set[trial], out.weights, 2.0 * given.choice[trial] - 1
    waits, offsets = decisions.shape[1] // 2, given.bound_grid.shape[1]
    going_on, raising = passes.by_offset, passes.by_point
    steepness_by_offset = given.scalars[cell, STOP_STEEPNESS] * given.scalars[cell, BOUND_SD]
    nodes = load(passes.by_point, (_NODES,))
    _read_table(given, trial, path, passes)
    for step in range(last + 1):
        wait, stop_gain = last - step, gain[step, STOP]
        against = odds_against(stop_gain * load(logits, (step, STOP)))
        store(raising, (0,), odds_against(-stop_gain * steepness_by_offset * nodes))
        acting = 0.0 if step < given.first_free else given.scalars[cell, SHARE_OF_STOPS]
        if wait == 0 and ending == AT_DEADLINE:
            acting, against = 1.0, filled(0)
        stopped, left = filled(0), filled(0)
        for node in range(offsets):
            odds, here = against * raising[0, node], load(mass, (step, node))
            call = 1 / (1 + odds)
            store(calls, (step, node), call)
            store(declines, (step, node), odds * call)
            goes_on = here * ((1 - acting) * call + odds * call)
            store(going_on, (0, node), goes_on)
            stopped += here * call
            left += goes_on
        store(passes.stopped, (step,), acting * stopped)
        ahead = load(passes.ahead, (step,))
        if wait <= given.longest_wait[own]:
            side_logits = sign * gain[step, SIDE] * load(logits, (step, SIDE))
            agreeing = 1 / (1 + odds_against(side_logits))
            store(agrees, (step,), agreeing)
            decisions[trial, wait] = acting * total(stopped * ahead)
            decisions[trial, waits + wait] = acting * total(stopped * ahead * agreeing)
        if wait == 0:
            store(passes.left, (), left)
            decisions[trial, -1] = total(left * ahead)
        else:
            _move(going_on, passes.forward, step, mass, step + 1)
    out.log_likelihood[trial] = _weigh(given.weights[own, ending], decisions[trial])


@inlined
def _backward(
    given: Inputs, out: Outputs, trial: int, path: Path, by_path: Path, passes: Passes
) -> None:
    mass, calls, declines, agrees, logits, _, _, gain, cell_width = passes[:9]
    cell, last, ending = given.cell[trial], given.length[trial], given.ending[trial]
    noise, bound_sd = given.scalars[cell, NOISE], given.scalars[cell, BOUND_SD]
    stop_steepness = given.scalars[cell, STOP_STEEPNESS]
    side_steepness = given.scalars[cell, SIDE_STEEPNESS]
    own, weights, by_scalars = given.response_set[trial], given.weights, out.scalars
    sign, per_chance = 2.0 * given.choice[trial] - 1, math.exp(-out.log_likelihood[trial])
    waits, offsets = weights.shape[2] // 2, given.bound_grid.shape[1]
    offset_width = _offset_width(offsets)
    # By the mass at a step, by the mass that goes on, and the same through the slope of the moves.
    by, mass_here, going_on, moves = passes.by_offset, 0, 1, 2
    if_undecided = weights[own, ending, -1] * per_chance * load(passes.ahead, (last,))
    for node in range(offsets):
        store(by, (going_on, node), if_undecided)
        store(by, (moves, node), filled(0))
    for step in range(last, -1, -1):
        wait, root = last - step, math.sqrt(path.variance[step])
        acting, is_free = given.scalars[cell, SHARE_OF_STOPS], step >= given.first_free
        if not is_free:
            acting = 0.0
        if wait == 0 and ending == AT_DEADLINE:
            acting, is_free = 1.0, False

        by_stopped = by_side = filled(0)
        may_answer = wait <= given.longest_wait[own]
        if may_answer:
            either, chosen = weights[own, ending, wait], weights[own, ending, waits + wait]
            agreeing, ahead = load(agrees, (step,)), per_chance * load(passes.ahead, (step,))
            by_stopped = (either + chosen * agreeing) * ahead
            doubt = agreeing * (1 - agreeing)
            by_side = sign * chosen * load(passes.stopped, (step,)) * ahead * doubt

        by_stop = by_share = by_moves = by_offsets = smoothed = filled(0)
        for node in range(offsets):
            here, later = load(mass, (step, node)), load(by, (going_on, node))
            call, decline = load(calls, (step, node)), load(declines, (step, node))
            goes_on = (1 - acting) * call + decline
            by_mass = goes_on * later + acting * call * by_stopped
            store(by, (mass_here, node), by_mass)
            smoothed += here * by_mass
            by_moves += here * goes_on * load(by, (moves, node))
            by_acting = here * call * (by_stopped - later)
            by_logit = by_acting * acting * decline
            by_share += by_acting
            by_stop += by_logit
            by_offsets -= by_logit * given.bound_grid[0, node]
        store(passes.smoothed, (step,), smoothed)
        if step:
            _move(by, passes.backward, step - 1, by, going_on)
            _move(by, passes.slopes, step - 1, by, moves)
        by_path.correlation[step + 1], by_offset = total(by_moves), total(by_offsets)
        if is_free:
            by_scalars[trial, SHARE_OF_STOPS] += total(by_share)

        by_lead, by_sd = _through_table(given, out, trial, step, STOP, by_stop, passes)
        by_stop_gain = total(by_stop * load(logits, (step, STOP)))
        by_stop_gain, by_side_gain = by_stop_gain + by_offset * stop_steepness * bound_sd, 0.0
        if may_answer:
            of_side = _through_table(given, out, trial, step, SIDE, by_side, passes)
            by_lead, by_sd = by_lead + of_side[0], by_sd + of_side[1]
            by_side_gain = total(by_side * load(logits, (step, SIDE)))

        # Through the softening, to the steepness and the two SDs.
        sd, width = noise * root, cell_width[step]
        stop_part = -by_stop_gain * gain[step, STOP] ** 5 * stop_steepness**3
        side_part = -by_side_gain * gain[step, SIDE] ** 5 * side_steepness**3
        by_sd += (stop_part * stop_steepness + side_part * side_steepness) * width**4 * sd**3
        by_offset *= gain[step, STOP]
        by_scalars[trial, STOP_STEEPNESS] += by_offset * bound_sd + stop_part * (
            (width * sd) ** 4 + (offset_width * bound_sd) ** 4
        )
        by_scalars[trial, SIDE_STEEPNESS] += side_part * (width * sd) ** 4
        by_scalars[trial, BOUND_SD] += stop_steepness * (
            by_offset + stop_part * offset_width**4 * bound_sd**3
        )
        by_scalars[trial, BIAS] += by_lead
        by_scalars[trial, NOISE] += by_sd * root
        by_path.mean[step] = by_lead
        if step:
            by_path.variance[step] = by_sd * noise / (2 * root)


@inlined
def _through_table(
    given: Inputs, out: Outputs, trial: int, step: int, which: int, by_logits: Row, passes: Passes
) -> tuple[float, float]:
    """From the softened log odds to the stopping rule's parameters, the lead and the SD."""
    slopes = given.stop_slopes if which == STOP else given.side_slopes
    rule, held = given.rule[given.cell[trial]], min(step, slopes.shape[2] - 1)
    knots, beyond = load(passes.knot, (step,)), load(passes.beyond, (step,))
    by_logits *= passes.gain[step, which]
    by_leads = by_logits * load(passes.rises, (step, which))
    first, last = int(passes.knot[step, 0]), int(passes.knot[step, -1])
    if last - first < _FEW_KNOTS:
        for k in range(first, last + 1):
            between = by_logits * (1 - clipped((knots - k) * (knots - k), 0, 1))
            both, upper = total(between), total(between * beyond)
            for p in range(len(slopes)):
                low, high = slopes[p, rule, held, k], slopes[p, rule, held, k + 1]
                out.table[trial, p] += both * low + upper * (high - low)
    else:
        for p in range(len(slopes)):
            lows, highs = (
                take(slopes, (p, rule, held), knots),
                take(slopes, (p, rule, held), knots + 1),
            )
            out.table[trial, p] += total(by_logits * (lows + beyond * (highs - lows)))
    outward = by_leads * load(given.noise_grid, (0,))
    return total(by_leads), total(outward)
