"""The chance of each trial's ending, compiled, for 16 sets of values at once.

The noisy sum is a known path plus Gaussian noise. The noise is carried on a grid in units of its
own SD, so the grid is exact with no noise, and a step costs the same however long the trial. A
second axis holds the trial's offset of the bound. One pass forward gives the chance of deciding at
every step, which the response stages' weights turn into a likelihood.

The trials are in order of their samples, so each starts from where it parts from the one before.
"""

from typing import NamedTuple

import numpy as np

from hetevidence_gym.evidence import Ints
from hetevidence_gym.experiments.observers.grids import (
    NARROW_BELOW,
    NARROW_OVER,
    NOISE_GRID,
    NOISE_POINTS,
    SHARE_ON_GRID,
)
from hetevidence_gym.experiments.observers.rows import (
    LANES,
    Row,
    Rows,
    at_least,
    clipped,
    compiled,
    empty_rows,
    exp,
    filled,
    if_above,
    inlined,
    largest,
    load,
    normal_cdf,
    root,
    size,
    store,
)
from hetevidence_gym.experiments.observers.sequences import CHOSEN, IMPOSED, UNANSWERED

_POINTS, _CHANCES = NOISE_GRID.astype(np.float32)
_GAP = float(_POINTS[1] - _POINTS[0])
_LARGEST, _LEAST_MASS, _LEAST_WEIGHT = 1e6, 1e-18, 1e-5
BIAS, NOISE, BOUND_SD, SHARE_OF_STOPS, STOP_STEEPNESS, SIDE_STEEPNESS = range(6)
# What `Room.steps` holds. The offsets' factors on the odds of going on follow these.
_MEAN, _VARIANCE, _CORRELATION, _STOP_GAIN, _SIDE_GAIN, _STOPPED, _FOR_B, _LEFT, _ODDS = range(9)


class Tree(NamedTuple):
    """Trials, which never change. Up to `head_start`, each has an entry a trial."""

    start: Ints  # in `kind`
    length: Ints
    shared: Ints  # the steps that it has in common with the trial before
    ending: Ints
    choice: Ints
    cell: Ints  # which set of values it has
    response_set: Ints  # and which weights
    head_start: Rows
    kind: Ints  # for each sample, its row of `kept` and `added`
    to_an_end: Ints  # for each step of each trial, the fewest samples from there to any answer
    centre: Rows  # by step: the sum at which A and B pay the same
    cell_width: Rows  # by step: a bound that is sharper than this many SDs of noise is softened
    first_free: int
    deadline: int  # or -1
    offsets: Rows  # two rows: the bound's, in SDs, and their chances; a multiple of 4 of them
    offset_width: float


class Terms(NamedTuple):
    """What the values make of the model. The last axis is the lanes, unless it says otherwise."""

    kept: Rows  # at a sample, the sum becomes `kept` x the sum + `added`
    added: Rows
    scalars: Rows  # (BIAS and so on, cells)
    height: Rows  # (cells, steps), of a bound
    # For any other rule, log odds by lead: (cells, lanes, steps or 1, leads).
    stop: Rows
    side: Rows
    first_lead: float
    lead_gap: float
    either: Rows  # (endings, waits, sets), as in `Weights`
    chosen: Rows
    undecided: Rows  # (endings, sets)
    rating: Rows  # (3, trials or none): the criteria below and above the rating, and their noise


class Room(NamedTuple):
    """Working memory. The first axis is the step."""

    steps: Rows
    going_on: Rows  # (steps, points, offsets)
    stopped: Rows  # (steps, points, 2): the mass that decides, and that decides for B
    moves: Rows  # (steps, to, from)
    band: Ints  # how far the moves reach
    cell: Ints  # that the gains are for
    logits: Rows  # (2, points), without the first axis: of stopping and of B, if from a table
    held: Rows  # (2, points), likewise: mass that has decided, and has not yet been rated

    @classmethod
    def of(cls, tree: Tree) -> "Room":
        steps, points, offsets = len(tree.centre), NOISE_POINTS, tree.offsets.shape[1]
        shapes = (_ODDS + offsets,), (points, offsets), (points, 2), (points, points)
        by_step = (empty_rows(steps, *each) for each in shapes)
        return cls(*by_step, *np.zeros((2, steps), np.intp), *empty_rows(2, 2, points))  # type: ignore[arg-type]


@compiled
def chances_of_endings(tree: Tree, terms: Terms, room: Room, found: Rows) -> None:
    room.cell[:] = -1
    room.band[:] = -1
    cell, longest_wait = -1, terms.either.shape[1] - 1
    for trial in range(len(tree.length)):
        if tree.cell[trial] != cell and terms.either.shape[2] == terms.scalars.shape[1]:
            longest_wait = _longest_wait(terms, tree.response_set[trial])
        cell, is_imposed = tree.cell[trial], tree.ending[trial] == IMPOSED
        for step in range(tree.shared[trial], tree.length[trial] + 1):
            _follow_path(tree, terms, room, trial, step)
            if not is_imposed:
                needs_side = tree.to_an_end[tree.start[trial] + trial + step] <= longest_wait
                _decide(tree, terms, room, cell, step, needs_side)
        if is_imposed:
            chance = _on_demand(tree, terms, room, trial)
        elif terms.rating.shape[1]:
            chance = _with_rating(tree, terms, room, trial, longest_wait)
        else:
            chance = _weighed(tree, terms, room, trial, longest_wait)
        store(found, (trial,), chance)


@inlined
def _longest_wait(terms: Terms, own: int) -> int:
    for wait in range(terms.either.shape[1] - 1, 0, -1):
        weight = load(terms.either, (UNANSWERED, wait, own)) + load(
            terms.chosen, (CHOSEN, wait, own)
        )
        if largest(weight) > _LEAST_WEIGHT:
            return wait
    return 0


@inlined
def _follow_path(tree: Tree, terms: Terms, room: Room, trial: int, step: int) -> None:
    """The sum's mean and, for noise of 1, its variance. What follows from that is often known."""
    steps, cell = room.steps, tree.cell[trial]
    mean, variance, correlation = filled(tree.head_start[trial]), filled(0), filled(0)
    if step:
        kind, before = tree.kind[tree.start[trial] + step - 1], load(steps, (step - 1, _VARIANCE))
        kept = load(terms.kept, (kind,))
        mean = kept * load(steps, (step - 1, _MEAN)) + load(terms.added, (kind,))
        variance = clipped(kept * kept * before + 1, 1, _LARGEST)
        correlation = clipped(kept * root(before / variance), -1, 1)
    store(steps, (step, _MEAN), clipped(mean, -_LARGEST, _LARGEST))
    changes = size(correlation - load(steps, (step, _CORRELATION)))
    if largest(changes + size(variance - load(steps, (step, _VARIANCE)))) > 0:
        room.cell[step] = room.band[step] = -1
    store(steps, (step, _VARIANCE), variance)
    store(steps, (step, _CORRELATION), correlation)
    if tree.ending[trial] == IMPOSED:
        return
    if room.band[step] < 0 and step:
        _prepare_moves(room, step, correlation)
    if room.cell[step] != cell:
        _prepare_gains(tree, terms, room, cell, step)


@inlined
def _prepare_moves(room: Room, step: int, correlation: Row) -> None:
    """From each point of the last step to this one's, as `grids.noise_moves` has them."""
    moves, variance = room.moves, at_least(1 - correlation * correlation, 1e-6)
    reach = largest(3 * root(variance) + 2 * (1 - correlation))
    room.band[step] = band = min(int(1 + reach / _GAP), NOISE_POINTS - 1)
    in_cells, steepness = variance * (1 / _GAP**2), -0.5 / variance
    narrow = if_above(correlation, 0, clipped((NARROW_BELOW - in_cells) / NARROW_OVER, 0, 1), 0)
    for origin in range(NOISE_POINTS // 2):  # the other half is its mirror image
        near, total = range(max(origin - band, 0), min(origin + band + 1, NOISE_POINTS)), filled(0)
        for to in near:
            miss = correlation * _POINTS[origin] - _POINTS[to]
            density = exp(miss * miss * steepness)
            store(moves, (step, to, origin), density)
            total += density
        drift, share = (correlation - 1) * (_POINTS[origin] / _GAP), (1 - narrow) / total
        up = narrow * at_least(in_cells + drift * drift + drift, 0) * 0.5
        down = narrow * at_least(in_cells + drift * drift - drift, 0) * (0.5 if origin else 0)
        for to in near:
            chance = load(moves, (step, to, origin)) * share
            if to == origin:
                chance += at_least(narrow - up - down, 0)
            elif abs(to - origin) == 1:
                chance += up if to > origin else down
            store(moves, (step, to, origin), chance)
            store(moves, (step, NOISE_POINTS - 1 - to, NOISE_POINTS - 1 - origin), chance)


@inlined
def _fourth(row: Row) -> Row:
    return (row * row) * (row * row)


@inlined
def _prepare_gains(tree: Tree, terms: Terms, room: Room, cell: int, step: int) -> None:
    """A rule that is sharper than the grids is softened, or the likelihood would be a stair."""
    room.cell[step], scalars, steps = cell, terms.scalars, room.steps
    sd = load(scalars, (NOISE, cell)) * root(load(steps, (step, _VARIANCE)))
    width, steepness = sd * tree.cell_width[step], load(scalars, (STOP_STEEPNESS, cell))
    by_offset = steepness * load(scalars, (BOUND_SD, cell))
    gain = 1 / root(root(1 + _fourth(steepness * width) + _fourth(by_offset * tree.offset_width)))
    store(steps, (step, _STOP_GAIN), gain)
    of_side = _fourth(load(scalars, (SIDE_STEEPNESS, cell)) * width)
    store(steps, (step, _SIDE_GAIN), 1 / root(root(1 + of_side)))
    for node in range(tree.offsets.shape[1]):
        store(steps, (step, _ODDS + node), exp(gain * by_offset * tree.offsets[0, node]))


@inlined
def _lead_and_sd(tree: Tree, terms: Terms, room: Room, cell: int, step: int) -> tuple[Row, Row]:
    lead = load(room.steps, (step, _MEAN)) + load(terms.scalars, (BIAS, cell)) - tree.centre[step]
    return lead, load(terms.scalars, (NOISE, cell)) * root(load(room.steps, (step, _VARIANCE)))


@inlined
def _read_tables(terms: Terms, room: Room, cell: int, step: int, lead: Row, sd: Row) -> None:
    stop, side, logits = terms.stop, terms.side, room.logits
    of_side = min(step, side.shape[2] - 1)
    for point in range(NOISE_POINTS):
        store(logits, (0, point), (lead + sd * _POINTS[point] - terms.first_lead) / terms.lead_gap)
        for lane in range(LANES):
            position = logits[0, point, lane]
            knot = int(min(max(position, 0), stop.shape[3] - 2))
            low, high = stop[cell, lane, step, knot], stop[cell, lane, step, knot + 1]
            logits[0, point, lane] = low + (position - knot) * (high - low)
            low, high = side[cell, lane, of_side, knot], side[cell, lane, of_side, knot + 1]
            logits[1, point, lane] = low + (position - knot) * (high - low)


@inlined
def _arriving(
    tree: Tree, room: Room, step: int, point: int, node: int
) -> tuple[Row, Row, Row, Row]:
    """The undecided mass at a point, for four offsets, which share each reading of the moves."""
    if step == 0:
        chance, of = filled(_CHANCES[point]), tree.offsets[1]
        return (
            chance * of[node],
            chance * of[node + 1],
            chance * of[node + 2],
            chance * of[node + 3],
        )
    first = second = third = fourth = filled(0)
    before, band = room.going_on, room.band[step]
    for origin in range(max(point - band, 0), min(point + band + 1, NOISE_POINTS)):
        move = load(room.moves, (step, point, origin))
        first += move * load(before, (step - 1, origin, node))
        second += move * load(before, (step - 1, origin, node + 1))
        third += move * load(before, (step - 1, origin, node + 2))
        fourth += move * load(before, (step - 1, origin, node + 3))
    return first, second, third, fourth


@inlined
def _decide(tree: Tree, terms: Terms, room: Room, cell: int, step: int, needs_side: bool) -> None:
    steps, is_bound = room.steps, len(terms.stop) == 0
    lead, sd = _lead_and_sd(tree, terms, room, cell, step)
    stop_gain, side_gain = load(steps, (step, _STOP_GAIN)), load(steps, (step, _SIDE_GAIN))
    acting, height = (
        load(terms.scalars, (SHARE_OF_STOPS, cell)) * int(step >= tree.first_free),
        lead,
    )
    if is_bound:
        height = load(terms.height, (cell, step))
        stop_gain *= load(terms.scalars, (STOP_STEEPNESS, cell))
        side_gain *= 2 * load(terms.scalars, (SIDE_STEEPNESS, cell))
    else:
        _read_tables(terms, room, cell, step, lead, sd)
    is_forced = step == tree.deadline
    if is_forced:
        acting = filled(1)
    all_stopped = all_for_b = left = filled(0)
    for point in range(NOISE_POINTS):
        here = lead + sd * _POINTS[point]
        against = height - size(here) if is_bound else 0 - load(room.logits, (0, point))
        odds, stopped = filled(0) if is_forced else exp(against * stop_gain), filled(0)
        for node in range(0, tree.offsets.shape[1], 4):
            arriving = _arriving(tree, room, step, point, node)
            for index in range(4):
                own = odds * load(steps, (step, _ODDS + node + index))
                calls = arriving[index] / (1 + own)
                goes_on = at_least(calls * (own + (1 - acting)), _LEAST_MASS)
                store(room.going_on, (step, point, node + index), goes_on)
                stopped += calls
                left += goes_on
        stopped *= acting
        all_stopped += stopped
        if needs_side:
            logit = here if is_bound else load(room.logits, (1, point))
            for_b = stopped / (1 + exp(0 - logit * side_gain))
            store(room.stopped, (step, point, 0), stopped)
            store(room.stopped, (step, point, 1), for_b)
            all_for_b += for_b
    store(steps, (step, _STOPPED), all_stopped)
    store(steps, (step, _FOR_B), all_for_b)
    store(steps, (step, _LEFT), left)


@inlined
def _answered(tree: Tree, terms: Terms, trial: int, wait: int, stopped: Row, for_b: Row) -> Row:
    """The part of what was decided so many samples before the end that leads to this ending."""
    at = tree.ending[trial], wait, tree.response_set[trial]
    agrees = for_b if tree.choice[trial] else at_least(stopped - for_b, 1e-7 * stopped)
    return stopped * load(terms.either, at) + agrees * load(terms.chosen, at)


@inlined
def _weighed(tree: Tree, terms: Terms, room: Room, trial: int, longest_wait: int) -> Row:
    last, steps = tree.length[trial], room.steps
    undecided = load(terms.undecided, (tree.ending[trial], tree.response_set[trial]))
    chance = load(steps, (last, _LEFT)) * undecided
    for wait in range(min(last, longest_wait) + 1):
        decided = load(steps, (last - wait, _STOPPED)), load(steps, (last - wait, _FOR_B))
        chance += _answered(tree, terms, trial, wait, decided[0], decided[1])
    return chance


@inlined
def _chance_of_rating(tree: Tree, terms: Terms, trial: int, lead: Row, sd: Row) -> Row:
    """At one point of the grid, which cannot show detail below half a cell."""
    if not terms.rating.shape[1]:
        return filled(1)
    noise = root(root(_fourth(load(terms.rating, (2, trial))) + _fourth(sd * (_GAP / 2))))
    felt = lead * (2 * tree.choice[trial] - 1)
    below = (load(terms.rating, (0, trial)) - felt) / noise
    above = (load(terms.rating, (1, trial)) - felt) / noise
    # From the nearer tail, where a difference of two chances keeps its digits.
    flip = if_above(below, 0, -1, 1)
    return at_least(flip * (normal_cdf(flip * above) - normal_cdf(flip * below)), 1e-10)


@inlined
def _with_rating(tree: Tree, terms: Terms, room: Room, trial: int, longest_wait: int) -> Row:
    """A rating is of the lead at the answer, so what has decided is carried on to there."""
    last, held = tree.length[trial], room.held
    first = max(last - longest_wait, 0)
    for step in range(first, last + 1):
        band = room.band[step] if step > first else -1
        for point in range(NOISE_POINTS):
            decided = load(room.stopped, (step, point, 0)), load(room.stopped, (step, point, 1))
            mass = _answered(tree, terms, trial, last - step, decided[0], decided[1])
            for origin in range(max(point - band, 0), min(point + band + 1, NOISE_POINTS)):
                mass += load(room.moves, (step, point, origin)) * load(held, (1 - step % 2, origin))
            store(held, (step % 2, point), at_least(mass, _LEAST_MASS))
    undecided = load(terms.undecided, (tree.ending[trial], tree.response_set[trial]))
    lead, sd = _lead_and_sd(tree, terms, room, tree.cell[trial], last)
    chance = filled(0)
    for point in range(NOISE_POINTS):
        mass = load(held, (last % 2, point))
        for node in range(tree.offsets.shape[1]):
            mass += undecided * load(room.going_on, (last, point, node))
        chance += mass * _chance_of_rating(tree, terms, trial, lead + sd * _POINTS[point], sd)
    return chance


@inlined
def _on_demand(tree: Tree, terms: Terms, room: Room, trial: int) -> Row:
    """The experimenter ended the trial, so only the side of the sum counts, and any rating."""
    lead, sd = _lead_and_sd(tree, terms, room, tree.cell[trial], tree.length[trial])
    sign, at = 2 * tree.choice[trial] - 1, (IMPOSED, 0, tree.response_set[trial])
    either, chosen = load(terms.either, at), load(terms.chosen, at)
    if not terms.rating.shape[1]:
        return either + chosen * normal_cdf(sign * lead / root(sd * sd + 1e-6))
    # Each point has a rating of its own, so the noise is the grid's and a little around each point.
    around, chance = root(sd * sd * (1 - SHARE_ON_GRID**2) + 1e-6), filled(0)
    for point in range(NOISE_POINTS):
        agrees = normal_cdf(sign * (lead + sd * (SHARE_ON_GRID * _POINTS[point])) / around)
        rated = _chance_of_rating(tree, terms, trial, lead + sd * _POINTS[point], sd)
        chance += _CHANCES[point] * rated * (either + chosen * agrees)
    return chance
