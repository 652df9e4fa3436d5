"""What was going on inside a subject at each decision, as far as its behaviour shows.

It is the kernel's filter for one set of values, and then a smoother. Arrays have a row a trial,
and are padded to the longest.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.observers import grids
from hetevidence_gym.experiments.observers.likelihood import weights_of
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.observers.parts import Values
from hetevidence_gym.experiments.observers.sequences import IMPOSED, UNANSWERED, Sequences
from hetevidence_gym.experiments.observers.stages import Confidence

_POINTS, _CHANCES = grids.NOISE_GRID


def _paths(model: Model, seen: Sequences, values: Values) -> tuple[Floats, Floats, Floats]:
    """By step: the lead's mean and SD were it never to stop, and its correlation with the last."""
    own = {name: each[seen.trial] for name, each in values.items()}
    of_sum = model.accumulator.kept(own, seen.samples)
    kept, added, mean, variance = np.zeros((4, len(seen.length), len(seen.centre)))
    at = seen.trial, seen.samples.step + 1
    kept[at] = of_sum * seen.fading_slope
    added[at] = model.accumulator.weight(own, seen.samples) * seen.strength
    added[at] += of_sum * seen.fading_intercept
    mean[:, 0] = seen.head_start
    for step in range(1, mean.shape[1]):
        mean[:, step] = np.clip(kept[:, step] * mean[:, step - 1] + added[:, step], -1e6, 1e6)
        variance[:, step] = np.minimum(kept[:, step] ** 2 * variance[:, step - 1] + 1, 1e6)
    correlation = kept * np.sqrt(np.roll(variance, 1, axis=1) / np.maximum(variance, 1))
    lead = mean + values["bias_log10"][:, None] - seen.centre
    return lead, values["noise_log10"][:, None] * np.sqrt(variance), correlation.clip(-1, 1)


def _chances_of_deciding(
    model: Model, seen: Sequences, values: Values, leads: Floats, sd: Floats
) -> tuple[Floats, Floats]:
    """Of a stop, (trials, steps, offsets, points), and of the chosen side then, without offsets."""
    task, steps = model.stopping.context.task, np.arange(len(seen.centre))
    rules, rule = model.distinct_rules(values)
    table = model.table(rules, len(steps))
    stop, side = table.at(rule[:, None, None], steps[:, None], leads)
    width, offsets = sd * grids.cell_widths(len(steps)), grids.MANY_OFFSETS
    by_offset = (table.steepness[rule] * values["bound_sd_log10"])[:, None]
    softening = (table.steepness[rule, None] * width) ** 4 + (by_offset * offsets.width) ** 4
    stop = stop[:, :, None] - (by_offset * offsets.grid[0])[:, None, :, None]
    share = np.prod([each.share_of_stops(values) + 0 * rule for each in model.all_stages], axis=0)
    acting = (share * (seen.ending != IMPOSED))[:, None] * (steps >= task.min_samples)
    stops = acting[..., None, None] * expit(stop / (1 + softening[..., None, None]) ** 0.25)
    stops[(seen.ending != IMPOSED)[:, None] & ~task.shows_at(steps)] = 1
    side = side / (1 + (table.side_steepness[rule, None] * width)[..., None] ** 4) ** 0.25
    return stops, expit(side * (2 * seen.choice - 1)[:, None, None])


def step_table(model: Model, seen: Sequences, values: Values) -> pd.DataFrame:
    """A row for each step of each trial. `values` has an entry a trial, and `row` says which."""
    trials, steps = np.arange(len(seen.length)), np.arange(len(seen.centre))
    lead, sd, correlation = _paths(model, seen, values)
    leads, wait = lead[..., None] + sd[..., None] * _POINTS, seen.length[:, None] - steps
    stops, agrees = _chances_of_deciding(model, seen, values, leads, sd)
    weights = weights_of(model, {**values, **seen.responses}, seen)
    is_weighed = (wait >= 0) & (wait < weights.either.shape[-1])
    at = trials[:, None], seen.ending[:, None], wait * is_weighed
    answers = weights.either[at][..., None] + weights.chosen[at][..., None] * agrees
    answers *= is_weighed[..., None]

    # Forward: the mass that is undecided, and that has decided and will end as the trial did.
    undecided, held = np.zeros(stops.shape), np.zeros(leads.shape)
    undecided[:, 0] = np.outer(grids.MANY_OFFSETS.grid[1], _CHANCES)
    for step in steps[:-1]:
        moves, deciding = (
            grids.noise_moves(correlation[:, step + 1]),
            undecided[:, step] * stops[:, step],
        )
        undecided[:, step + 1] = (undecided[:, step] - deciding) @ moves
        carried = held[:, step] + deciding.sum(axis=1) * answers[:, step]
        held[:, step + 1] = (carried[:, None] @ moves)[:, 0]

    # Back: the chance of the rest of the trial from each point, once decided and if not yet.
    last, last_sd = leads[trials, seen.length], sd[trials, seen.length, None]
    rated, for_choice = np.ones(last.shape), last * (2 * seen.choice - 1)[:, None]
    for stage in (each for each in model.responses if isinstance(each, Confidence)):
        below, above, noise = stage.limits(values, trials, seen.responses[stage.column])[..., None]
        noise = np.hypot(noise**2, (last_sd * np.diff(_POINTS)[0] / 2) ** 2) ** 0.5
        rated = ndtr((above - for_choice) / noise) - ndtr((below - for_choice) / noise)
    on_demand = ndtr(for_choice / np.sqrt((1 - grids.SHARE_ON_GRID**2) * last_sd**2 + 1e-6))
    on_demand = weights.either[:, IMPOSED, :1] + weights.chosen[:, IMPOSED, :1] * on_demand
    is_imposed = (seen.ending == IMPOSED)[:, None]
    left = rated * np.where(is_imposed, on_demand, weights.undecided[trials, seen.ending, None])
    if_decided, if_not, smoothed = rated, left[:, None], np.zeros(leads.shape)
    for step in steps[::-1]:
        ends = (seen.length == step)[:, None]
        if_decided = np.where(ends, rated, if_decided)
        if_not = np.where(ends[..., None], left[:, None], if_not)
        if_not = if_not + stops[:, step] * ((answers[:, step] * if_decided)[:, None] - if_not)
        smoothed[:, step] = (undecided[:, step] * if_not).sum(axis=1) + held[:, step] * if_decided
        back = grids.noise_moves(correlation[:, step]).mT
        if_decided, if_not = (if_decided[:, None] @ back)[:, 0], if_not @ back

    smoothed = smoothed.clip(0) + 1e-300 * _CHANCES  # a trial that is ruled out gets the prior
    smoothed /= smoothed.sum(axis=-1, keepdims=True)
    mean = (smoothed * leads).sum(axis=-1)
    spread = np.sqrt((smoothed * (leads - mean[..., None]) ** 2).sum(axis=-1))
    rules, rule = model.distinct_rules(values)
    bounds = _bounds(*model.table(rules, len(steps))[:2])[rule]
    mass = undecided.sum(axis=(2, 3)), (undecided * stops).sum(axis=(2, 3))
    p_stop = _chance_of_answering(model, seen, values, *mass, weights.either[:, UNANSWERED])
    task = model.stopping.context.task
    p_stop = np.where(task.shows_at(steps), p_stop, 1 - values["overrun"][:, None])
    bound = np.where(mean < 0, bounds[..., 0], bounds[..., 1])
    columns = {
        "row": trials[:, None] + 0 * steps,
        "step": steps + 0 * wait,
        "lead_mean_log10": mean,
        "lead_sd_log10": spread,
        "bound_log10": np.where(task.is_free_at(steps) & ~is_imposed, bound, np.nan),
        "p_stop": np.where(is_imposed, np.nan, p_stop),
    }
    return pd.DataFrame({name: each[wait >= 0] for name, each in columns.items()})


def _bounds(leads: Floats, table: Floats) -> Floats:
    """(rules, steps, A or B): how large a lead makes stopping as likely as not, if any does."""
    found = []
    for side in (-1, 1):
        outward = np.flatnonzero(side * leads > -1e-9)[::side]
        if len(outward) < 2:
            return np.full((*table.shape[:2], 2), np.nan)
        distance, stop = np.abs(leads[outward]), table[..., outward]
        passed = stop > 0
        upper = np.where(passed.any(axis=-1), passed.argmax(axis=-1), len(outward) - 1).clip(1)
        low, high = (np.take_along_axis(stop, upper[..., None] - k, -1)[..., 0] for k in (1, 0))
        with np.errstate(divide="ignore", invalid="ignore"):
            crossing = distance[upper - 1] - low / (high - low) * (leads[1] - leads[0])
        found.append(np.where(passed[..., 0], 0, np.where(high > low, crossing, np.nan)))
    return np.stack(found, axis=-1)


def _chance_of_answering(
    model: Model, seen: Sequences, values: Values, here: Floats, decides: Floats, waiting: Floats
) -> Floats:
    """At each step, given the stimuli so far and that the trial has got that far."""
    steps: Ints = np.arange(here.shape[1])
    later = here - decides
    for wait in range(1, waiting.shape[1]):
        here = here + waiting[:, wait, None] * np.roll(decides, wait, 1) * (steps >= wait)
        later += waiting[:, wait, None] * np.roll(decides, wait - 1, 1) * (steps >= wait - 1)
    own, zeros = {name: each[:, None] for name, each in values.items()}, 0 * steps
    unanswered = replace(
        seen,
        ending=zeros + UNANSWERED,
        overruns=zeros,
        chose_at_deadline=zeros,
        responses=dict.fromkeys(seen.responses, np.full(len(steps), np.nan)),
    )
    for stage in model.all_stages:
        before, after = (
            stage.log_factor(own, replace(unanswered, length=steps + k)) for k in (0, 1)
        )
        later *= np.exp(after - before)
    return np.asarray(1 - later / np.maximum(here, 1e-300)).clip(0, 1)
