"""`compare`: which of some deciders is most like the subjects, on the subjects' own sequences?

A subject takes each action with the chance softmax(the decider's scores / temperature), but for
lapses. Its temperature and lapse have a flat prior on a grid, so leaving one trial out is exact.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import sparse
from scipy.special import logsumexp, softmax

from hetevidence_gym.actions import SAMPLE
from hetevidence_gym.checks import InputError, known_keys, path_value, warn
from hetevidence_gym.describing import in_words
from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.core.dataset import Dataset
from hetevidence_gym.experiments.core.kinds_of_trials import Trials
from hetevidence_gym.experiments.core.replay import replay
from hetevidence_gym.experiments.core.scoring import solution_of
from hetevidence_gym.experiments.core.spreadsheet import csv_bytes
from hetevidence_gym.experiments.figures.fits import draw_stopping
from hetevidence_gym.experiments.figures.layout import panel_grid
from hetevidence_gym.experiments.figures.style import encoded
from hetevidence_gym.experiments.people.fitting.held_out import difference, ties_with_the_top
from hetevidence_gym.experiments.people.fitting.result import Fit
from hetevidence_gym.experiments.people.loading import read_aloud
from hetevidence_gym.experiments.people.reading.layouts import Source
from hetevidence_gym.files import write_folder
from hetevidence_gym.normative import Belief, Rule
from hetevidence_gym.normative.solution import OptimalRule
from hetevidence_gym.task import require_task

SUBJECTS, OPTIMUM = "subjects", "optimum"
# A temperature is in units of the decider's usual gap between its two best actions.
_TEMPERATURES, _LAPSES = np.geomspace(1e-2, 30, 24), np.geomspace(1e-3, 0.6, 7)
_OF_THE_EVIDENCE = "evidence", "strength", "difficulty", "hazard"
_MOST_LEVELS = 12


@dataclass(frozen=True)
class Comparison:
    """Attributes:
    ranking: A row a decider, best first. `gap` is how far its held-out `log_likelihood` is behind.
    stopping: By condition and evidence: how often the subjects stopped, and each decider would.
    """

    ranking: pd.DataFrame
    stopping: pd.DataFrame

    @property
    def answer(self) -> str:
        tied = [row["decider"] for row in self.ranking.to_dict("records") if ties_with_the_top(row)]
        best, *others = (f"“{name}”" for name in tied)
        doubt = f", but the data cannot tell it from {in_words(others)}" if others else ""
        return f"The most like the subjects is {best}{doubt}."

    def figure(self) -> Figure:
        """The subjects, the optimum, and the best of the other deciders."""
        drawn = set(self.stopping["who"]) - {OPTIMUM}
        best = [name for name in self.ranking["decider"] if name in drawn][:1]
        shown = self.stopping[self.stopping["who"].isin([SUBJECTS, OPTIMUM, *best])]
        groups = shown.groupby("condition", sort=False)
        return panel_grid({str(k): partial(draw_stopping, table=rows) for k, rows in groups})

    def save(self, folder: str | Path) -> None:
        files = {f"{name}.csv": csv_bytes(table) for name, table in vars(self).items()}
        files |= {f"stopping.{kind}": encoded(self.figure(), kind) for kind in ("png", "pdf")}
        write_folder(path_value("folder", folder), files)


def compare(data: Source, task: Any, deciders: Mapping[str, Any], **reading: Any) -> Comparison:
    """Rank deciders by how well each predicts a subject's trial from that subject's others.

    Returns a `Comparison`, as in `compare(trials, task, {"mine": model, "rule": rule}).ranking`.

    Args:
        data: As for `fit`.
        task: A Task, or a dict of them by condition.
        deciders: By name: a network or a `Rule`, or a dict of those by condition. Each must be made
            for the same evidence, but may have other costs. A `Fit` of the same trials shows how
            well they can be predicted.
        reading: `fit`'s arguments for a file, such as `columns` and `choice_labels`.
    """
    if not isinstance(deciders, Mapping) or not deciders or SUBJECTS in deciders:
        raise InputError(f"deciders must be a dict of one or more, with none called {SUBJECTS}")
    return comparison_on(read_aloud(data, task, reading), deciders)


def comparison_on(dataset: Dataset, deciders: Mapping[str, Any]) -> Comparison:
    require_task(next(iter(dataset.tasks.values())))
    held_out = {}
    stops = {
        SUBJECTS: np.concatenate([t.decisions.action != SAMPLE for _, t in dataset.parts.values()])
    }
    for name, decider in deciders.items():
        if isinstance(decider, Fit):
            require_comparable(name, decider, dataset)
            held_out[name] = decider.held_out().to_numpy()
            continue
        parts = [_scores(name, decider, key, each) for key, (_, each) in dataset.parts.items()]
        scores, chances = map(np.concatenate, zip(*parts, strict=True))
        held_out[name], stops[name] = _held_out(dataset, scores), 1 - chances[:, SAMPLE]
    scored, subject = pd.DataFrame(held_out).dropna(), dataset.subjects[0]
    if left_out := len(dataset.subjects[1]) - len(set(subject[scored.index])):
        warn(f"the ranking leaves out {left_out} subjects whom the fit took for careless")
    gaps = scored.rsub(scored[scored.sum().idxmax()], axis=0)
    rows = [
        (name, scored[name].sum(), *difference(gaps[name].to_numpy(), subject[scored.index]))
        for name in scored
    ]
    ranking = pd.DataFrame(rows, columns=["decider", "log_likelihood", "gap", "gap_se"])
    ranking = ranking.sort_values("gap", kind="stable", ignore_index=True)
    return Comparison(ranking, _by_evidence(dataset, pd.DataFrame(stops, dtype=float)))


def require_comparable(name: str, fit: Fit, data: Dataset) -> None:
    own, columns = fit.trials.reset_index(drop=True), ["subject", "samples", "choice"]
    if not own[columns].astype(str).equals(data.labels[columns].astype(str)):
        raise InputError(f"{name} was fitted to other trials than these")
    if fit.method.get("responses"):
        raise InputError(f"{name} explains further responses, which the other deciders do not")


def _scores(name: str, decider: Any, condition: str, trials: Trials) -> tuple[Floats, Floats]:
    """At each decision: the decider's scores for the three actions, and its chances of them."""
    if isinstance(decider, Mapping):
        known_keys(f"condition for {name}", [condition], decider)
        decider = decider[condition]
    elif getattr(decider, "cues", None) is not None:
        decider = decider.for_condition(condition)
    made, task = trials.decisions, trials.task
    own = getattr(decider, "task", None) or task
    for part in _OF_THE_EVIDENCE:
        if getattr(own, part, None) != getattr(task, part):
            raise InputError(f"{name} was made for another task: its {part} differs")
    if isinstance(decider, Rule):
        chances = decider.probabilities(made.evidence_log10, made.step)
        if isinstance(decider, OptimalRule):  # its chances are 0 or 1, but its values are graded
            return solution_of(decider.task).action_values(made.evidence_log10, made.step), chances
    elif trials.head_start.any():
        raise InputError(f"{name} cannot be shown the head start, start_log10")
    else:
        tables = (replay(decider, each, task, hidden=False) for each in trials.chunks(200_000))
        chances = np.concatenate([each[["p_a", "p_b", "p_sample"]] for each in tables])
    if np.isnan(chances).any():
        raise InputError(f"{name} gives no chances of its actions; it must be a network or a Rule")
    return np.log(np.maximum(chances.astype(float), 1e-30)), chances


def _held_out(data: Dataset, scores: Floats) -> Floats:
    """Each trial's log likelihood. Where stopping was not free, only the side counts."""
    parts = [
        (rows[t.decisions.trial], t.decisions.action, t.decisions.free)
        for rows, t in data.parts.values()
    ]
    trial, action, is_free = map(np.concatenate, zip(*parts, strict=True))
    gaps = np.diff(np.sort(scores), axis=1)[:, -1]
    scores = scores / (np.median(gaps[gaps > 0]) if gaps.any() else 1)
    scores[~is_free, SAMPLE] = -np.inf
    used, at_random = is_free | (action != SAMPLE), np.where(is_free, 1 / 3, 1 / 2)[:, None]
    to_trials = sparse.csr_array(
        (1.0 * used, (trial, np.arange(len(trial)))), (len(data), len(trial))
    )
    on_grid = []
    for temperature in _TEMPERATURES:
        taken = np.take_along_axis(softmax(scores / temperature, axis=1), action[:, None], 1)
        on_grid.append(to_trials @ np.log(taken + _LAPSES * (at_random - taken)))
    by_trial = np.hstack(on_grid)
    whole = pd.DataFrame(by_trial).groupby(data.subjects[0]).transform("sum").to_numpy()
    return np.asarray(logsumexp(whole, axis=1) - logsumexp(whole - by_trial, axis=1))


def _by_evidence(data: Dataset, stops: pd.DataFrame) -> pd.DataFrame:
    tables, first = [], 0
    for condition, (_, trials) in data.parts.items():
        made = trials.decisions
        size = np.abs(made.evidence_log10 - Belief(trials.task).indifference(made.step)).round(6)
        own = stops[first : (first := first + len(size))].assign(evidence_log10=size)[made.free]
        if (level := own["evidence_log10"]).nunique() > _MOST_LEVELS:
            level = pd.qcut(level, _MOST_LEVELS, labels=False, duplicates="drop")
        groups = own.groupby(level.to_numpy())
        means = groups.mean().assign(decisions=groups.size(), condition=condition)
        keys = ["condition", "evidence_log10", "decisions"]
        tables.append(means.melt(keys, var_name="who", value_name="p_stop"))
    return pd.concat(tables, ignore_index=True)
