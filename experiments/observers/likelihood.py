"""From a model's parts and some trials to each trial's log likelihood, for 16 sets of values.

The parts are plain NumPy. What they give is handed to the compiled `kernel`.
"""

from typing import Any

import numpy as np

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.core.trials import positions_within
from hetevidence_gym.experiments.observers import grids, kernel
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.observers.parts import Bound, Samples, Values
from hetevidence_gym.experiments.observers.rows import LANES, Rows, empty_rows
from hetevidence_gym.experiments.observers.sequences import IMPOSED, Sequences
from hetevidence_gym.experiments.observers.stages import Confidence, Lag, Weights

_LEAST_CHANCE = np.float32(1e-30)


def _single(values: Any) -> Rows:
    return np.ascontiguousarray(values, np.float32)


class Likelihood:
    """Of some trials, each in a *cell* whose trials share their values.

    Trials that are alike are worked out once. `which` gives each trial's row in what comes back.

    Args:
        offsets: A grid of `grids`, for a bound that varies between trials.
    """

    def __init__(self, model: Model, seen: Sequences, cell: Ints, offsets: grids.Offsets) -> None:
        self._model, task = model, model.stopping.context.task
        codes = np.unique(seen.samples.stimulus, return_inverse=True)[1]
        sequences = (each.tobytes() for each in np.split(codes.astype(">u4"), seen.start[1:]))
        roots = np.column_stack([cell, seen.ending == IMPOSED, seen.head_start])
        ends = np.column_stack([seen.ending, seen.choice, seen.overruns, *seen.responses.values()])
        keys = list(zip(map(tuple, roots.tolist()), sequences, map(bytes, ends), strict=True))
        in_order = {key: row for row, key in enumerate(sorted(set(keys)))}
        self.which = np.array([in_order[key] for key in keys])
        distinct = np.unique(self.which, return_index=True)[1]
        self._seen, self.cell = seen.take(distinct), cell[distinct]
        seen = self._seen

        # What the accumulator does is worked out once for each kind of sample in each cell.
        keys_of_kind = self.cell[seen.trial], seen.samples.step, seen.samples.stimulus
        by_sample = np.column_stack([*keys_of_kind, seen.fading_slope, seen.fading_intercept])
        _, first, kind = np.unique(by_sample, axis=0, return_index=True, return_inverse=True)
        weight, *others = (each[first] for each in seen.samples)
        self._kinds = Samples._make([_single(weight), *others])
        self._cell_of_kind = self.cell[seen.trial[first]]
        self._scales = _single([seen.strength, seen.fading_slope, seen.fading_intercept])[:, first]
        # With response times, each trial has weights of its own.
        self._is_timed = any(isinstance(each, Lag) for each in model.responses)
        shared = _steps_shared(seen, roots[distinct])
        self.cost = int((seen.length + 1 - shared).sum())
        self._tree = kernel.Tree(
            seen.start,
            seen.length,
            shared,
            seen.ending,
            seen.choice.clip(0).astype(np.intp),
            self.cell,
            np.arange(len(distinct)) if self._is_timed else self.cell,
            _single(seen.head_start),
            kind.ravel(),
            _samples_to_an_end(seen.length, shared),
            _single(seen.centre),
            _single(grids.cell_widths(len(seen.centre))),
            task.min_samples,
            -1 if task.deadline is None else task.deadline,
            _single(offsets.grid),
            offsets.width,
        )
        self._room, self._found = kernel.Room.of(self._tree), empty_rows(len(distinct))

    def __call__(self, values: Values) -> Rows:
        """(rows, lanes), from an array of (cells, lanes) for each parameter."""
        model, seen = self._model, self._seen
        flat = {name: each.ravel() for name, each in values.items()}
        share = np.ones_like(flat["lapse"])
        log_factor: Any = np.float32(0)
        for stage in model.all_stages:
            share *= stage.share_of_stops(flat)
            own = {p.name: values[p.name].take(self.cell, axis=0).T for p in stage.parameters}
            log_factor = log_factor + stage.log_factor(own, seen)
        rule, steepnesses = self._stopping(values, flat)
        of_sum = [flat[name] for name in ("bias_log10", "noise_log10", "bound_sd_log10")]
        scalars = _single([*of_sum, share, *steepnesses]).reshape(6, -1, LANES)
        terms = *self._sums(values), scalars, *rule, *self._weights(values), self._ratings(values)
        kernel.chances_of_endings(self._tree, kernel.Terms._make(terms), self._room, self._found)
        found = np.log(self._found + _LEAST_CHANCE) + np.atleast_2d(log_factor).T
        found[~seen.informative] = 0
        if np.isnan(found).any():
            raise InputError(f"model {model.name}: a response stage gave NaN or infinity")
        return found

    def _sums(self, values: Values) -> list[Rows]:
        accumulator, (strength, slope, intercept) = self._model.accumulator, self._scales
        own = {
            p.name: values[p.name].take(self._cell_of_kind, axis=0).T
            for p in accumulator.parameters
        }
        kept, weight = accumulator.kept(own, self._kinds), accumulator.weight(own, self._kinds)
        terms = kept * slope, weight * strength + kept * intercept
        if not np.isfinite(terms[0].sum() + terms[1].sum()):
            raise InputError(f"model {self._model.name}: its accumulator gave NaN or infinity")
        return [
            np.array(np.broadcast_to(x, (LANES, len(slope))).T, np.float32, order="C")
            for x in terms
        ]

    def _stopping(
        self, values: Values, flat: Values
    ) -> tuple[tuple[Any, ...], tuple[Floats, Floats]]:
        """A bound's heights, or else any rule's tables; and how steep its two log odds are."""
        stopping, steps, cells = self._model.stopping, len(self._seen.centre), len(values["lapse"])
        heights, no_table = (
            np.empty((cells, steps, LANES), np.float32),
            np.empty((0, 0, 0, 0), np.float32),
        )
        if isinstance(stopping, Bound) and type(stopping).table is Bound.table:
            own = {name: each[:, None] for name, each in values.items()}
            np.maximum(stopping.height(own, np.arange(steps)[:, None]), stopping.floor, out=heights)
            if not np.isfinite(heights.sum()):
                raise InputError(
                    f"model {self._model.name}: its stopping rule gave NaN or infinity"
                )
            steepness = 1 / flat["softness_log10"]
            return (heights, no_table, no_table, 0.0, 1.0), (steepness, steepness)
        table = self._model.table(flat, steps)
        tables = (
            np.array(x, np.float32, order="C").reshape(cells, LANES, *x.shape[1:])
            for x in table[1:3]
        )
        rule = heights, *tables, float(table.leads[0]), float(table.leads[1] - table.leads[0])
        return rule, (table.steepness, table.side_steepness)

    def _weights(self, values: Values) -> list[Rows]:
        if self._is_timed:
            values = {name: each[self.cell] for name, each in values.items()}
            values |= {name: each.repeat(LANES) for name, each in self._seen.responses.items()}
        weights = weights_of(self._model, {k: x.ravel() for k, x in values.items()}, self._seen)
        sets_last = (_single(np.moveaxis(each, 0, -1)) for each in weights)
        return [each.reshape(*each.shape[:-1], -1, LANES) for each in sets_last]

    def _ratings(self, values: Values) -> Rows:
        for stage in self._model.responses:
            if isinstance(stage, Confidence):
                level = self._seen.responses[stage.column]
                return _single(stage.limits(values, self.cell, level))
        return np.empty((3, 0, LANES), np.float32)


def weights_of(model: Model, values: Values, seen: Sequences) -> Weights:
    """Through all the stages."""
    weights = Weights.of_answering_at_once(len(values["lapse"]), len(seen.centre))
    for stage in model.all_stages:
        weights = stage.weigh(values, weights)
    return weights


def _steps_shared(seen: Sequences, roots: Floats) -> Ints:
    """With the trial before. Step 0 counts, so it is 0 only if they start from different roots."""
    common = np.append(0, np.minimum(seen.length[1:], seen.length[:-1]))
    trial, step = np.repeat(np.arange(len(common)), common), positions_within(common)
    stimulus = seen.samples.stimulus
    differs = stimulus[seen.start[trial] + step] != stimulus[seen.start[trial - 1] + step]
    np.minimum.at(common, trial[differs], step[differs])
    return np.asarray((common + 1) * np.append(False, (roots[1:] == roots[:-1]).all(axis=1)))


def _samples_to_an_end(length: Ints, shared: Ints) -> Ints:
    shortest, found = np.full(length.max() + 1, length.max()), []
    for last, own_from in zip(length[::-1].tolist(), shared[::-1].tolist(), strict=True):
        np.minimum(shortest[: last + 1], last, out=shortest[: last + 1])
        found.append(shortest[: last + 1].copy())
        shortest[own_from:] = len(shortest)
    return np.concatenate(found[::-1]) - positions_within(length + 1)


def log_likelihoods(model: Model, seen: Sequences, values: Values, cell: Ints) -> Floats:
    """Returns each trial's. `values` has an entry a cell for each parameter."""
    likelihood = Likelihood(model, seen, cell, grids.MANY_OFFSETS)
    lanes = {name: _single(np.tile(each[:, None], LANES)) for name, each in values.items()}
    return likelihood(lanes)[likelihood.which, 0].astype(float)
