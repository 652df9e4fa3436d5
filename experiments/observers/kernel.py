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
from hetevidence_gym.experiments.observers.compiled import compiled

# A bound sharper than this share of a cell is softened to it, or the likelihood would be a stair.
# Late in a long trial a cell is wide, and that much softening would shift the bound.
_SHARPEST_EARLY, _SHARPEST_LATE = 0.3, 0.14
_SHARPEST_OFFSET = 0.14  # the same, of the SD of the bound's offsets
_SHARE_ON_GRID = 0.99  # of the SD of the noise; the rest is about half a cell
_LARGEST, _SMALLEST_CHANCE = 1e6, 1e-280
_SERIES = tuple(1 / math.factorial(n) for n in reversed(range(13)))


def run(given: Inputs, out: Outputs, trials: Ints, with_gradient: bool) -> None:
    """Fills the entries of `out` for these trials. They must start as zeros."""
    steps, points, nodes = given.length.max() + 2, given.noise_grid[0], given.bound_grid[0]
    grid, square = (steps, len(nodes), len(points)), (steps, len(points), len(points))
    sharpest = np.clip(1.2 / np.sqrt(np.arange(steps) + 1), _SHARPEST_LATE, _SHARPEST_EARLY)
    passes = Passes(
        mass=np.zeros(grid),
        calls=np.empty(grid),
        declines=np.empty(grid),
        agrees=np.zeros((steps, len(points))),
        logits=np.zeros((steps, 2, len(points))),
        knot=np.zeros((steps, len(points)), np.intp),
        beyond=np.zeros((steps, len(points))),
        gain=np.ones((steps, 2)),
        cell_width=sharpest * np.diff(points).max(initial=0),
        forward=np.empty(square),
        backward=np.empty((steps, len(points), 2 * len(points))),
        moves_are_for=np.full(steps, np.inf),
        stopped=np.zeros((steps, len(points))),
        left=np.zeros(len(points)),
        ahead=np.ones((steps, len(points))),
        smoothed=np.zeros((steps, len(points))),
    )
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
        if len(passes.left) > 1 and (len(out.trace) or not is_imposed):
            _prepare_moves(given.moves, last, path, passes)
        for each in by_path:
            each[: last + 2] = 0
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


@compiled
def _follow_path(kept: Floats, added: Floats, last: int, path: Path) -> None:
    mean, variance, correlation = path
    for step in range(last):
        mean[step + 1] = min(max(kept[step] * mean[step] + added[step], -_LARGEST), _LARGEST)
        variance[step + 1] = min(kept[step] ** 2 * variance[step] + 1, _LARGEST)
        ratio = kept[step] * math.sqrt(variance[step] / variance[step + 1])
        correlation[step + 1] = min(max(ratio, -1.0), 1.0)


@compiled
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


@compiled
def _weigh(weights: Floats, decisions: Floats) -> float:
    """The log likelihood. It turns the chances of `decisions` into derivatives by `weights`."""
    chance = max(np.sum(weights * decisions), _SMALLEST_CHANCE)
    decisions /= chance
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


@compiled
def _odds_against(logit: float) -> float:
    """Within 1e-12. A call of exp would not vectorise, so it is a series to the 512th power."""
    x, series = min(max(logit, -200.0), 200.0) / -512, 0.0
    for term in _SERIES:
        series = series * x + term
    for _ in range(9):
        series *= series
    return series


@compiled
def _fill_moves(moves: Floats, correlation: float, forward: Floats, backward: Floats) -> None:
    count, per_unit = len(forward), (len(moves) - 1) / 2
    position = (correlation + 1) * per_unit
    below = min(int(position), len(moves) - 2)
    for i in range(count):
        for j in range(count):
            rise = moves[below + 1, i, j] - moves[below, i, j]
            forward[i, j] = backward[j, i] = moves[below, i, j] + (position - below) * rise
            backward[j, count + i] = rise * per_unit


@compiled
def _prepare_moves(moves: Floats, last: int, path: Path, passes: Passes) -> None:
    for step in range(last):
        correlation = path.correlation[step + 1]
        if passes.moves_are_for[step] != correlation:
            passes.moves_are_for[step] = correlation
            _fill_moves(moves, correlation, passes.forward[step], passes.backward[step])


@compiled
def _offset_width(nodes: Floats) -> float:
    return _SHARPEST_OFFSET if len(nodes) > 1 else 0.0


@compiled
def _forward(given: Inputs, out: Outputs, trial: int, path: Path, passes: Passes) -> None:
    mass, calls, declines, agrees, logits, knot, beyond, gain, cell_width = passes[:9]
    points, nodes = given.noise_grid[0], given.bound_grid[0]
    cell, last, ending = given.cell[trial], given.length[trial], given.ending[trial]
    bias, noise, bound_sd, share, stop_steepness, side_steepness = given.scalars[cell]
    table, decisions = given.table[given.rule[cell]], out.weights[trial]
    count, stopped, ahead = len(points), passes.stopped, passes.ahead
    longest_wait = given.longest_wait[given.response_set[trial]]
    sign, waits, leads = 2.0 * given.choice[trial] - 1, len(decisions) // 2, table.shape[1]
    going_on = np.empty(mass.shape[1:])
    against, raising = np.empty(count), np.empty(len(nodes))
    offset_coarseness = (_offset_width(nodes) * bound_sd) ** 4
    for step in range(last + 1):
        wait, sd = last - step, noise * math.sqrt(path.variance[step])
        coarseness = (cell_width[step] * sd) ** 4
        stop_gain = 1 + stop_steepness**4 * (coarseness + offset_coarseness)
        gain[step, STOP] = stop_gain = 1 / math.sqrt(math.sqrt(stop_gain))
        gain[step, SIDE] = 1 / math.sqrt(math.sqrt(1 + side_steepness**4 * coarseness))
        lead = path.mean[step] + bias - given.centre[step]
        for j in range(count):
            position = (lead + sd * points[j] - given.first_lead) / given.lead_gap
            knot[step, j] = k = int(min(max(position, 0.0), leads - 2.0))
            beyond[step, j] = position - k
        for which in range(2 if wait <= longest_wait else 1):
            for j in range(count):
                at = np.uintp(knot[step, j])  # unsigned, or each look-up would test its sign
                low, high = table[step, at, which], table[step, at + np.uintp(1), which]
                logits[step, which, j] = low + beyond[step, j] * (high - low)
        for j in range(count):
            against[j] = _odds_against(stop_gain * logits[step, STOP, j])
        for node in range(len(nodes)):
            raising[node] = _odds_against(-stop_gain * stop_steepness * bound_sd * nodes[node])
        acting = 0.0 if step < given.first_free else share
        if wait == 0 and ending == AT_DEADLINE:
            acting, raising[:] = 1.0, 0.0
        for j in range(count):
            stopped[step, j] = 0.0
        for node in range(len(nodes)):
            for j in range(count):
                odds = against[j] * raising[node]
                calls[step, node, j] = call = 1 / (1 + odds)
                declines[step, node, j] = decline = odds * call
                stopped[step, j] += mass[step, node, j] * acting * call
                going_on[node, j] = mass[step, node, j] * ((1 - acting) * call + decline)
        if wait <= longest_wait:
            side_gain, either, chosen = sign * gain[step, SIDE], 0.0, 0.0
            for j in range(count):
                agrees[step, j] = 1 / (1 + _odds_against(side_gain * logits[step, SIDE, j]))
                either += stopped[step, j] * ahead[step, j]
                chosen += stopped[step, j] * ahead[step, j] * agrees[step, j]
            decisions[wait], decisions[waits + wait] = either, chosen
        if wait == 0:
            for j in range(count):
                passes.left[j] = going_on[:, j].sum()
                decisions[-1] += passes.left[j] * ahead[step, j]
        elif count == 1:
            for node in range(len(nodes)):
                mass[step + 1, node, 0] = going_on[node, 0]
        else:
            np.dot(going_on, passes.forward[step], mass[step + 1])
    out.log_likelihood[trial] = _weigh(given.weights[given.response_set[trial], ending], decisions)


@compiled
def _backward(
    given: Inputs, out: Outputs, trial: int, path: Path, by_path: Path, passes: Passes
) -> None:
    mass, calls, declines, agrees, logits, knot, beyond, gain, cell_width = passes[:9]
    points, nodes = given.noise_grid[0], given.bound_grid[0]
    cell, last, ending = given.cell[trial], given.length[trial], given.ending[trial]
    _, noise, bound_sd, share, stop_steepness, side_steepness = given.scalars[cell]
    rule, by_scalars, count = given.rule[cell], out.scalars[trial], len(points)
    table, slopes = given.table[rule], given.table_slopes
    own, ahead, stopped = given.response_set[trial], passes.ahead, passes.stopped
    longest_wait = given.longest_wait[own]
    weights = given.weights[own, ending] * math.exp(-out.log_likelihood[trial])
    sign, waits, offset_width = (
        2.0 * given.choice[trial] - 1,
        len(weights) // 2,
        _offset_width(nodes),
    )
    # By the mass that goes on, and beside that the same through the slope of the moves.
    later, by_mass = np.zeros((len(nodes), 2, count)), np.empty((len(nodes), count))
    for j in range(count):
        later[:, 0, j] = weights[-1] * ahead[last, j]
    later_side_by_side = later.reshape(len(nodes), 2 * count)
    by_stop, by_side = np.empty(count), np.empty(count)
    by_stopped, by_share_at, by_moves_at = np.empty(count), np.empty(count), np.empty(count)
    by_offset_at = np.empty(count)
    for step in range(last, -1, -1):
        wait, root = last - step, math.sqrt(path.variance[step])
        either = chosen = 0.0
        if wait <= longest_wait:
            either, chosen = weights[wait], weights[waits + wait]
        acting, is_free = share, step >= given.first_free
        if not is_free:
            acting = 0.0
        if wait == 0 and ending == AT_DEADLINE:
            acting, is_free = 1.0, False
        for j in range(count):
            by_stopped[j] = (either + chosen * agrees[step, j]) * ahead[step, j]
            by_stop[j] = by_share_at[j] = by_moves_at[j] = by_offset_at[j] = 0.0
        for node in range(len(nodes)):
            for j in range(count):
                call, decline = calls[step, node, j], declines[step, node, j]
                goes_on = (1 - acting) * call + decline
                by_mass[node, j] = goes_on * later[node, 0, j] + acting * call * by_stopped[j]
                by_moves_at[j] += mass[step, node, j] * goes_on * later[node, 1, j]
            for j in range(count):
                calling = mass[step, node, j] * calls[step, node, j]
                by_acting = calling * (by_stopped[j] - later[node, 0, j])
                by_logit = by_acting * acting * declines[step, node, j]
                by_share_at[j] += by_acting
                by_stop[j] += by_logit
                by_offset_at[j] -= by_logit * nodes[node]
        if len(out.trace):
            passes.smoothed[step] = (mass[step] * by_mass).sum(axis=0)
        by_share = by_moves = by_offset = by_stop_gain = by_side_gain = 0.0
        for j in range(count):
            doubt = agrees[step, j] * (1 - agrees[step, j])
            by_side[j] = stopped[step, j] * ahead[step, j] * chosen * doubt * sign
            by_share += by_share_at[j]
            by_moves += by_moves_at[j]
            by_offset += by_offset_at[j]
            by_stop_gain += by_stop[j] * logits[step, STOP, j]
            by_side_gain += by_side[j] * logits[step, SIDE, j]
        by_stop_gain += by_offset * stop_steepness * bound_sd
        by_path.correlation[step + 1] = by_moves
        if is_free:
            by_scalars[SHARE_OF_STOPS] += by_share

        # From the log odds to the table, the lead and the SD, a run between two knots at a time.
        by_lead = by_sd = 0.0
        for which in range(2 if chosen else 1):
            by_logits, j = by_side if which == SIDE else by_stop, 0
            while j < count:
                k, total, upper, outward = knot[step, j], 0.0, 0.0, 0.0
                while j < count and knot[step, j] == k:
                    total += by_logits[j]
                    upper += by_logits[j] * beyond[step, j]
                    outward += by_logits[j] * points[j]
                    j += 1
                scale = gain[step, which]
                rise = scale * (table[step, k + 1, which] - table[step, k, which]) / given.lead_gap
                by_lead += total * rise
                by_sd += outward * rise
                for p in range(len(slopes)):
                    low, high = slopes[p, rule, step, k, which], slopes[p, rule, step, k + 1, which]
                    out.table[trial, p] += scale * (total * low + upper * (high - low))

        # Through the softening, to the steepness and the two SDs.
        sd, width = noise * root, cell_width[step]
        stop_part = -by_stop_gain * gain[step, STOP] ** 5 * stop_steepness**3
        side_part = -by_side_gain * gain[step, SIDE] ** 5 * side_steepness**3
        by_sd += (stop_part * stop_steepness + side_part * side_steepness) * width**4 * sd**3
        by_offset *= gain[step, STOP]
        by_scalars[STOP_STEEPNESS] += by_offset * bound_sd
        by_scalars[STOP_STEEPNESS] += stop_part * (
            (width * sd) ** 4 + (offset_width * bound_sd) ** 4
        )
        by_scalars[SIDE_STEEPNESS] += side_part * (width * sd) ** 4
        by_scalars[BOUND_SD] += stop_steepness * (
            by_offset + stop_part * offset_width**4 * bound_sd**3
        )
        by_scalars[BIAS] += by_lead
        by_scalars[NOISE] += by_sd * root
        by_path.mean[step] = by_lead
        if step:
            by_path.variance[step] = by_sd * noise / (2 * root)
        if step and count > 1:
            np.dot(by_mass, passes.backward[step - 1], later_side_by_side)
        else:
            for node in range(len(nodes)):
                later[node, 0, 0] = by_mass[node, 0]
