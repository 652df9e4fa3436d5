"""From a model's parts and some trials to each trial's log likelihood and its derivatives.

The kernel gives exact derivatives by its own inputs. A part is plain NumPy, so the derivatives of
those inputs by its parameters are taken by nudging each one.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.observers import arrays, grids
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.observers.parameter import Parameter
from hetevidence_gym.experiments.observers.parts import Values
from hetevidence_gym.experiments.observers.sequences import Sequences
from hetevidence_gym.experiments.observers.stages import Confidence, Lag, Weights

_NUDGE = 1e-6  # of a parameter's size
_KERNELS_OWN = {
    "bias_log10": arrays.BIAS,
    "noise_log10": arrays.NOISE,
    "bound_sd_log10": arrays.BOUND_SD,
}


def _nudge_for(parameter: Parameter, values: Values) -> float:
    """Never 0, and small beside a value that is itself small, such as a rate of lapses."""
    size = np.abs(values[parameter.name]).min(initial=1)
    return float(_NUDGE * max(size, min(parameter.high - parameter.low, 1) / 100))


def _slopes(
    function: Callable[[Values], Sequence[Any]],
    values: Values,
    found: Sequence[Any],
    parameters: Sequence[Parameter],
    wanted: Collection[str],
) -> Iterator[tuple[str, list[Any]]]:
    """For each wanted parameter, the derivative of each array that `function` has `found`."""
    for each in parameters:
        if each.name in wanted:
            nudge = _nudge_for(each, values)
            moved = function({**values, each.name: values[each.name] + nudge})
            yield each.name, [(new - old) / nudge for new, old in zip(moved, found, strict=True)]


def _sum_terms(model: Model, seen: Sequences, values: Values) -> tuple[Floats, Floats]:
    """At each sample, the sum becomes the first times the sum, plus the second."""
    kept = model.accumulator.kept(values, seen.samples)
    added = model.accumulator.weight(values, seen.samples) * seen.strength
    kept, added = kept * seen.fading_slope, added + kept * seen.fading_intercept
    if not np.isfinite(kept + added).all():
        raise InputError(f"model {model.name}: its accumulator gave NaN or infinity")
    return kept, added


class _StoppingTerms:
    """The tables of the stopping rules, and their slopes by each of the `wanted` parameters.

    Along the first axis of each array are its own values, and then each of those slopes.
    """

    def __init__(self, model: Model, rules: Values, steps: int, wanted: Collection[str]) -> None:
        varied = [each for each in model.stopping_parameters if each.name in wanted]
        self.names = [each.name for each in varied]
        # All the nudged copies go in one call, which costs little more than the first does.
        copies = {name: np.tile(each, (1 + len(varied), 1)) for name, each in rules.items()}
        nudges = np.array([_nudge_for(each, rules) for each in varied])
        for index, name in enumerate(self.names):
            copies[name][1 + index] += nudges[index]
        table = model.table({name: each.ravel() for name, each in copies.items()}, steps)

        def with_slopes(found: Floats) -> Floats:
            found = np.array(found, float, order="C").reshape(1 + len(varied), -1, *found.shape[1:])
            found[1:] -= found[0]
            found[1:] /= nudges.reshape(-1, *[1] * (found.ndim - 1))
            return found

        self.first_lead, self.lead_gap = table.leads[0], table.leads[1] - table.leads[0]
        middle = int(np.clip(np.searchsorted(table.leads, 0), 1, len(table.leads) - 1))
        rise_of_side = table.side[:, 0, middle] - table.side[:, 0, middle - 1]
        self.stop, self.side = with_slopes(table.stop), with_slopes(table.side)
        self.stop_steepness = with_slopes(table.steepness)
        self.side_steepness = with_slopes(rise_of_side / self.lead_gap / 2)


class _StageTerms:
    """The weights, the share of stops and each trial's log factor, through all the stages."""

    def __init__(self, model: Model, seen: Sequences, values: Values, cell: Ints) -> None:
        if any(isinstance(each, Lag) for each in model.responses):
            # Each trial has a time of its own, and so weights of its own.
            values = {name: each[cell] for name, each in values.items()} | dict(seen.responses)
            cell = np.arange(len(cell))
        self.stages, self.seen, self.values, self.cell = model.all_stages, seen, values, cell
        self.weights = [Weights.of_answering_at_once(len(values["lapse"]))]
        self.share, self.log_factor = np.ones(len(values["lapse"])), np.zeros(len(cell))
        for index, stage in enumerate(self.stages):
            self.weights.append(stage.weigh(values, self.weights[-1]))
            self.share = self.share * stage.share_of_stops(values)
            self.log_factor += self._log_factor(index, values)
        self.packed = self._packed(self.weights[-1])
        if not np.isfinite(self.packed).all() or np.isnan(self.log_factor).any():
            raise InputError(f"model {model.name}: a response stage gave NaN or infinity")

    def _packed(self, weights: Weights) -> Floats:
        waits = slice(len(self.seen.centre))
        parts = weights.either[..., waits], weights.chosen[..., waits], weights.undecided[..., None]
        return np.concatenate(parts, axis=-1)

    def _log_factor(self, index: int, values: Values) -> Floats | float:
        stage = self.stages[index]
        own = {each.name: values[each.name][self.cell] for each in stage.parameters}
        return stage.log_factor(own, self.seen)

    @property
    def longest_wait(self) -> Ints:
        last = self.weights[-1]
        matters = (last.either + last.chosen).max(axis=1) > 1e-12
        # One more, since a weight of about 0 can still have a slope.
        longest = matters.shape[1] - matters[:, ::-1].argmax(axis=1)
        return np.minimum(longest, self.packed.shape[-1] // 2 - 1)

    def scores(self, out: arrays.Outputs, wanted: Collection[str]) -> Iterator[tuple[str, Floats]]:
        for index, stage in enumerate(self.stages):
            if isinstance(stage, Confidence):
                continue

            def terms(values: Values, index: int = index) -> list[Any]:
                weights = self.stages[index].weigh(values, self.weights[index])
                if weights is self.weights[index + 1]:  # this stage leaves them as they are
                    return [self.packed, *self._own_terms(index, values)]
                for later in self.stages[index + 1 :]:
                    weights = later.weigh(values, weights)
                return [self._packed(weights), *self._own_terms(index, values)]

            found = [self.packed, *self._own_terms(index, self.values)]
            for name, slopes in _slopes(terms, self.values, found, stage.parameters, wanted):
                weights, log_share, log_factor = slopes
                score = np.einsum("tw,tw->t", weights[self.cell, self.seen.ending], out.weights)
                score += out.scalars[:, arrays.SHARE_OF_STOPS] * (log_share * self.share)[self.cell]
                yield name, score + log_factor

    def _own_terms(self, index: int, values: Values) -> list[Any]:
        return [np.log(self.stages[index].share_of_stops(values)), self._log_factor(index, values)]


def paths(model: Model, seen: Sequences, values: Values, cell: Ints) -> tuple[Floats, Floats]:
    """The mean and SD of the observer's lead after each sample, were it never to stop."""
    own = {name: each[cell[seen.trial]] for name, each in values.items()}
    kept, mean = _sum_terms(model, seen, own)
    variance, begun = np.ones(len(mean)), seen.length > 0
    mean[seen.start[begun]] += kept[seen.start[begun]] * seen.head_start[begun]
    for step in range(1, seen.length.max()):
        at = seen.start[seen.length > step] + step
        mean[at] = np.clip(mean[at] + kept[at] * mean[at - 1], -1e6, 1e6)
        variance[at] = np.minimum(1 + kept[at] ** 2 * variance[at - 1], 1e6)
    lead = mean + own["bias_log10"] - seen.centre[seen.samples.step + 1]
    return lead, own["noise_log10"] * np.sqrt(variance)


class _RatingTerms:
    """The chance of each trial's rating, at each point of the grid of its lead at the answer."""

    def __init__(self, model: Model, seen: Sequences, values: Values, cell: Ints) -> None:
        self.stage = next((each for each in model.all_stages if isinstance(each, Confidence)), None)
        self.packed = np.empty((0, 3, grids.NOISE_POINTS))
        if self.stage is None:
            return
        self.seen, self.points = seen, grids.NOISE_GRID[0]
        self.values = {name: each[cell] for name, each in values.items()}
        self.lead = seen.head_start + self.values["bias_log10"] - seen.centre[0]
        self.sd, begun = np.zeros(len(cell)), seen.length > 0
        last = (seen.start + seen.length - 1)[begun]
        self.lead[begun], self.sd[begun] = (each[last] for each in paths(model, seen, values, cell))
        (chance,) = self._chance(self.values)
        moved = (self._chance(self.values, *by)[0] for by in ((_NUDGE, 0), (0, _NUDGE)))
        self.packed = np.stack([chance, *((each - chance) / _NUDGE for each in moved)], axis=1)

    def _chance(self, values: Values, lead_by: float = 0, sd_by: float = 0) -> list[Floats]:
        assert self.stage is not None
        sd, level = self.sd + sd_by, self.seen.responses[self.stage.column]
        leads = (self.lead + lead_by)[:, None] + sd[:, None] * self.points
        finest = sd * np.diff(self.points).max() / 2
        return [
            self.stage.chance(values, level, (2 * self.seen.choice[:, None] - 1) * leads, finest)
        ]

    def scores(self, out: arrays.Outputs, wanted: Collection[str]) -> Iterator[tuple[str, Floats]]:
        if self.stage is not None:
            found, own = [self.packed[:, arrays.CHANCE]], self.stage.parameters
            for name, (slope,) in _slopes(self._chance, self.values, found, own, wanted):
                yield name, (slope * out.rating).sum(axis=1)


class Worked(NamedTuple):
    total: Floats
    scores: dict[str, Floats]
    trace: Floats  # as in `arrays.Outputs`
    still_waiting: Floats  # (trials, waits): the chance of no answer yet, so long after a decision


def log_likelihoods(
    model: Model, seen: Sequences, values: Values, cell: Ints, wanted: Collection[str] = ()
) -> tuple[Floats, dict[str, Floats]]:
    """Each trial's log likelihood, and its derivative by each `wanted` parameter.

    `values` has an array for each parameter, and a trial's `cell` picks its entry. It is quickest
    if the trials of a cell are together.
    """
    return worked_out(model, seen, values, cell, wanted)[:2]


def worked_out(
    model: Model,
    seen: Sequences,
    values: Values,
    cell: Ints,
    wanted: Collection[str] = (),
    traced: bool = False,
) -> Worked:
    from hetevidence_gym.experiments.observers.kernel import run  # numba loads slowly

    def sum_terms(own: Values) -> tuple[Floats, Floats]:
        return _sum_terms(model, seen, own)

    rules, rule = model.distinct_rules(values)
    stopping = _StoppingTerms(model, rules, len(seen.centre), wanted)
    stop_steepness, side_steepness = stopping.stop_steepness, stopping.side_steepness
    of_sum = model.accumulator.parameters
    by_sample = {each.name: values[each.name][cell[seen.trial]] for each in of_sum}
    kept, added = sum_terms(by_sample)
    stages = _StageTerms(model, seen, values, cell)
    rating = _RatingTerms(model, seen, values, cell)
    share = np.ones(len(rule))
    share[cell] = stages.share[stages.cell]
    scalars = [*(values[name] for name in _KERNELS_OWN), share]
    given = arrays.Inputs(
        seen.start,
        seen.length,
        seen.ending,
        seen.choice,
        np.require(seen.head_start, float, ["C", "W"]),  # or the kernel would compile anew
        cell,
        stages.cell,
        rating.packed,
        kept,
        added,
        scalars=np.column_stack([*scalars, stop_steepness[0, rule], side_steepness[0, rule]]),
        weights=stages.packed,
        longest_wait=stages.longest_wait,
        rule=rule,
        stop=stopping.stop[0],
        side=stopping.side[0],
        stop_slopes=stopping.stop[1:],
        side_slopes=stopping.side[1:],
        first_lead=float(stopping.first_lead),
        lead_gap=float(stopping.lead_gap),
        centre=seen.centre,
        first_free=model.stopping.context.task.min_samples,
        noise_grid=grids.NOISE_GRID,
        bound_grid=grids.ONE_POINT,
        moves=grids.noise_moves(),
    )
    count = len(cell)
    out = arrays.Outputs(
        log_likelihood=np.zeros(count),
        kept=np.zeros(len(kept)),
        added=np.zeros(len(kept)),
        scalars=np.zeros((count, arrays.SCALARS)),
        weights=np.zeros((count, stages.packed.shape[-1])),
        table=np.zeros((count, len(stopping.names))),
        rating=np.zeros((len(rating.packed), grids.NOISE_POINTS)),
        trace=np.zeros((count + len(kept) if traced else 0, arrays.TRACED)),
    )
    with np.errstate(divide="ignore"):
        total_softness = np.hypot(values["noise_log10"], 1 / stop_steepness[0, rule])
    for grid, used in grids.bound_grids(values["bound_sd_log10"], total_softness):
        if used[cell].any():
            trials = np.flatnonzero(used[cell])
            run(given._replace(bound_grid=grid), out, trials, traced or bool(wanted))

    scores: dict[str, Any] = defaultdict(float)
    for name, column in _KERNELS_OWN.items():
        scores[name] = out.scalars[:, column]
    for index, name in enumerate(stopping.names):
        scores[name] = (
            out.table[:, index]
            + out.scalars[:, arrays.STOP_STEEPNESS] * stop_steepness[1 + index, rule[cell]]
            + out.scalars[:, arrays.SIDE_STEEPNESS] * side_steepness[1 + index, rule[cell]]
        )
    for name, slopes in _slopes(sum_terms, by_sample, (kept, added), of_sum, wanted):
        scores[name] = np.bincount(seen.trial, slopes[0] * out.kept + slopes[1] * out.added, count)
    scores.update(stages.scores(out, wanted) if wanted else ())
    scores.update(rating.scores(out, wanted))
    total = np.where(seen.informative, out.log_likelihood + stages.log_factor, 0)
    scores = {name: scores[name] * seen.informative for name in wanted}
    waiting = stages.weights[-1].either[:, arrays.UNANSWERED]
    return Worked(total, scores, out.trace, waiting[stages.cell] if traced else waiting[:0])
