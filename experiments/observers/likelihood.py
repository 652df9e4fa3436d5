"""From a model's parts and some trials to each trial's log likelihood and its derivatives."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.observers import arrays
from hetevidence_gym.experiments.observers.lag import lag_distribution
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.observers.parts import Parameter, Samples, Values, fading
from hetevidence_gym.experiments.trials.table import Trials, positions_within
from hetevidence_gym.normative import Belief
from hetevidence_gym.task import NO_CHOICE

_NUDGE = 1e-7  # of a parameter's range, for a part's own derivatives
_SHARED = ("bias_log10", "noise_log10", "bound_sd_log10", "lapse")  # in the kernel's order


class Sequences:
    """Trials as the likelihood sees them. They end at the deadline, past which nothing is shown."""

    def __init__(self, trials: Trials) -> None:
        self.trials, task = trials, trials.task
        step = positions_within(trials.samples)
        shown = task.shows_at(step)
        stimuli = trials.stimuli[shown]
        self.samples = Samples(task.source.weight_log10(stimuli), stimuli, step[shown])
        self.strength = task.strength_at(self.samples.step)
        self.fading = fading(task, trials.evidence_before_log10[shown], self.samples.step)
        self.length = np.minimum(
            trials.samples, np.inf if task.deadline is None else task.deadline
        ).astype(np.intp)
        self.start = self.length.cumsum() - self.length
        self.trial = np.repeat(np.arange(len(trials)), self.length)
        self.centre = Belief(task).indifference(np.arange(self.length.max() + 1))
        answered = trials.choice != NO_CHOICE
        self.ending = np.select(
            [~answered, trials.imposed, ~task.shows_at(trials.samples)],
            [arrays.UNANSWERED, arrays.IMPOSED, arrays.AT_DEADLINE],
            arrays.CHOSEN,
        )
        self.informative = answered | ~trials.imposed

    @cached_property
    def first_alike(self) -> Ints:
        """For each trial, the first with the same samples and the same end."""
        seen = (each.tobytes() for each in np.split(self.samples.stimulus, self.start[1:]))
        ends = zip(
            seen,
            self.ending.tolist(),
            self.trials.choice.tolist(),
            self.informative.tolist(),
            strict=True,
        )
        first: dict[Any, int] = {}
        return np.array([first.setdefault(each, index) for index, each in enumerate(ends)])

    @cached_property
    def overruns(self) -> tuple[Ints, Ints]:
        """By trial: the samples asked for from the deadline on, and the choices made there."""
        trials = self.trials
        reached = ~trials.task.shows_at(trials.samples) & ~trials.imposed
        asked = trials.samples - self.length + trials.timed_out
        return asked * reached, reached * (trials.choice != NO_CHOICE)


def _terms(model: Model, seen: Sequences, values: Values) -> Floats:
    terms = np.empty((2, len(seen.strength)))
    terms[0] = model.accumulator.kept(values, seen.samples)
    terms[1] = model.accumulator.weight(values, seen.samples) * seen.strength
    slope, intercept = seen.fading
    terms[1] += terms[0] * intercept
    terms[0] *= slope
    if not np.isfinite(terms).all():
        raise InputError(f"model {model.name}: its accumulator gave NaN or infinity")
    return terms


def _nudged(values: Values, parameter: Parameter) -> tuple[dict[str, Any], float]:
    nudge = _NUDGE * min(parameter.high - parameter.low, 1)
    return {**values, parameter.name: values[parameter.name] + nudge}, nudge


def paths(model: Model, seen: Sequences, values: Values, cell: Ints) -> tuple[Floats, Floats]:
    """The mean and SD of the observer's lead after each sample, were it never to stop."""
    own = {name: each[cell[seen.trial]] for name, each in values.items()}
    kept, mean = _terms(model, seen, own)
    variance = np.ones(len(mean))
    for step in range(1, seen.length.max()):
        at = seen.start[seen.length > step] + step
        mean[at] = np.clip(mean[at] + kept[at] * mean[at - 1], -1e6, 1e6)
        variance[at] = np.minimum(1 + kept[at] ** 2 * variance[at - 1], 1e6)
    lead = mean + own["bias_log10"] - seen.centre[seen.samples.step + 1]
    return lead, own["noise_log10"] * np.sqrt(variance)


def log_likelihoods(
    model: Model,
    seen: Sequences,
    values: Values,
    cell: Ints,
    wanted: Collection[str] = (),
    used: Any = True,
    threads: int = 1,
) -> tuple[Floats, dict[str, Floats]]:
    """Each trial's log likelihood, and its derivative by each `wanted` parameter.

    `values` has an array for each parameter, and a trial's `cell` picks its entry. Trials that are
    not `used` get 0. Whether to sample past the deadline is left out: see `Sequences.overruns`.
    """
    from hetevidence_gym.experiments.observers.kernel import run  # numba loads slowly

    steps, count = len(seen.centre), len(cell)
    rules, rule = model.distinct_rules(values)
    leads, table, steepness = model.table(rules, steps)
    of_stopping = [each for each in model.stopping.all_parameters if each.name in wanted]
    slopes, steepening = np.empty((*table.shape, len(of_stopping))), []
    for index, parameter in enumerate(of_stopping):
        moved, nudge = _nudged(rules, parameter)
        _, moved_table, moved_steepness = model.table(moved, steps)
        slopes[..., index] = (moved_table - table) / nudge
        steepening.append((moved_steepness - steepness)[rule] / nudge)
    by_sample = cell[seen.trial] if len(rule) > 1 else slice(None)
    own = {each.name: values[each.name][by_sample] for each in model.accumulator.parameters}
    terms = _terms(model, seen, own)
    lags = zip(values["lag_samples"].tolist(), values["lag_spread"].tolist(), strict=True)
    given = arrays.Inputs(
        seen.start,
        seen.length,
        seen.ending,
        seen.trials.choice,
        cell,
        terms[0],
        terms[1],
        shared=np.column_stack([*(values[name] for name in _SHARED), steepness[rule]]),
        lag=np.array([lag_distribution(*each) for each in lags]),
        rule=rule,
        table=table,
        table_slopes=slopes,
        first_lead=float(leads[0]),
        lead_gap=float(leads[1] - leads[0]),
        centre=seen.centre,
        first_free=seen.trials.task.min_samples,
        noise_grid=arrays.NOISE_GRID if values["noise_log10"].any() else arrays.ONE_POINT,
        bound_grid=arrays.BOUND_GRID if values["bound_sd_log10"].any() else arrays.ONE_POINT,
    )
    shapes = (
        count,
        terms.shape[1],
        terms.shape[1],
        (count, 5),
        (count, 2),
        (count, len(of_stopping)),
    )
    out = arrays.Outputs(*map(np.zeros, shapes))
    # Trials that are alike, and share their values, are worked out once.
    wanted_trials, twin = (
        seen.informative & used,
        seen.first_alike if len(rule) == 1 else np.arange(count),
    )
    trials = np.flatnonzero(np.bincount(twin, wanted_trials, count))
    trials = trials[np.argsort(cell[trials], kind="stable")]
    parts = [part for part in np.array_split(trials, threads) if len(part)]
    with ThreadPoolExecutor(threads) as pool:
        each = pool.map if threads > 1 else map
        list(each(lambda part: run(given, out, part, bool(wanted)), parts))

    scores = dict(
        zip((*_SHARED, "lag_samples", "lag_spread"), (*out.shared.T[:4], *out.lag.T), strict=True)
    )
    for index, parameter in enumerate(of_stopping):
        through_steepness = out.shared[:, arrays.STEEPNESS] * steepening[index][cell]
        scores[parameter.name] = out.table[:, index] + through_steepness
    for parameter in (each for each in model.accumulator.parameters if each.name in wanted):
        moved, nudge = _nudged(own, parameter)
        kept, added = (_terms(model, seen, moved) - terms) / nudge
        scores[parameter.name] = np.bincount(seen.trial, kept * out.kept + added * out.added, count)
    found = {name: scores[name][twin] * wanted_trials for name in wanted if name in scores}
    return out.log_likelihood[twin] * wanted_trials, found
