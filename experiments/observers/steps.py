"""What was going on inside a subject at each decision, as far as its behaviour shows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.observers import arrays
from hetevidence_gym.experiments.observers.likelihood import Worked, worked_out
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.observers.parts import Values
from hetevidence_gym.experiments.observers.sequences import Sequences
from hetevidence_gym.experiments.trials.base import positions_within


def step_table(model: Model, seen: Sequences, values: Values, cell: Ints) -> pd.DataFrame:
    """A row for each step of each trial, up to its last. `row` is the trial's position."""
    worked = worked_out(model, seen, values, cell, traced=True)
    trial = np.repeat(np.arange(len(cell)), seen.length + 1)
    step, lead = positions_within(seen.length + 1), worked.trace[:, arrays.LEAD_MEAN]
    rules, rule = model.distinct_rules(values)
    bounds = _bounds(*model.table(rules, len(seen.centre))[:2])[rule[cell[trial]], step]
    task, is_imposed = model.stopping.context.task, seen.ending[trial] == arrays.IMPOSED
    p_stop = _chance_of_answering(model, seen, values, cell, worked)
    p_stop = np.where(task.shows_at(step), p_stop, 1 - values["overrun"][cell[trial]])
    bound = np.where(lead < 0, bounds[:, 0], bounds[:, 1])
    return pd.DataFrame(
        {
            "row": trial,
            "step": step,
            "lead_mean_log10": lead,
            "lead_sd_log10": worked.trace[:, arrays.LEAD_SD],
            "bound_log10": np.where(task.is_free_at(step) & ~is_imposed, bound, np.nan),
            "p_stop": np.where(is_imposed, np.nan, p_stop),
        }
    )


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
    model: Model, seen: Sequences, values: Values, cell: Ints, worked: Worked
) -> Floats:
    """At each step, given the stimuli so far and that the trial has got that far."""
    trial = np.repeat(np.arange(len(cell)), seen.length + 1)
    step, decides = positions_within(seen.length + 1), worked.trace[:, arrays.DECIDES]
    here = worked.trace[:, arrays.UNDECIDED].copy()
    later = here - decides
    for wait in range(1, worked.still_waiting.shape[1]):
        waiting = worked.still_waiting[trial, wait]
        here += waiting * np.roll(decides, wait) * (step >= wait)
        later += waiting * np.roll(decides, wait - 1) * (step >= wait - 1)

    own = {name: each[cell[trial]] for name, each in values.items()}
    zeros, none = np.zeros(len(step), np.intp), np.full(len(step), np.nan)
    unanswered = replace(
        seen,
        ending=zeros + arrays.UNANSWERED,
        overruns=zeros,
        chose_at_deadline=zeros,
        responses=dict.fromkeys(seen.responses, none),
    )
    for stage in model.all_stages:
        before, after = (
            stage.log_factor(own, replace(unanswered, length=step + k)) for k in (0, 1)
        )
        later *= np.exp(after - before)
    return np.asarray(1 - later / np.maximum(here, 1e-300)).clip(0, 1)
