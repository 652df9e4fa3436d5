"""Subjects' usual numbers beside the optimum's, with no model."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.actions import CHOOSE_B, NO_CHOICE, SAMPLE, SAMPLE_CAP
from hetevidence_gym.checks import InputError, seed_value, warn
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.core.dataset import Dataset
from hetevidence_gym.experiments.core.kinds_of_trials import ActiveTrials, Trials
from hetevidence_gym.experiments.core.scoring import (
    TIMED,
    ReturnCheck,
    Tally,
    solution_of,
    trial_regrets,
)
from hetevidence_gym.experiments.core.trials import BaseTrials
from hetevidence_gym.experiments.people.fitting.simulation import planned_sequences
from hetevidence_gym.experiments.people.loading import read_aloud
from hetevidence_gym.experiments.people.reading.layouts import Source
from hetevidence_gym.normative import Belief
from hetevidence_gym.normative.optimum import actions_by

_PLAYS, _MOST_REPEATS = 200_000, 100  # of the optimum in a condition; and of one trial
_OF_FINISHED_TRIALS = ("regret", "regret_se", "mean_samples", *TIMED)


def describe(data: Source, task: Any = None, *, seed: int = 0, **reading: Any) -> pd.DataFrame:
    """Returns a row for each subject and condition, as from `describe("trials.csv", task)`.

    `answered` counts the trials that ended in a choice or a timeout, and the rest are means over
    those. `within_two` is the share that took at most two samples. The `optimal_` columns are the
    best strategy's on the same sequences. Nothing is fitted, and what was assumed is warned of.

    Args:
        data: As for `fit`.
        task: A task, or a dict of them by condition. In an active task, the optimum's n-th look at
            a source shows what the subject's did.
        seed: Fixes the samples that are drawn where the optimum goes on past a listed sequence.
        reading: `fit`'s arguments for a file, such as `columns` and `choice_labels`.
    """
    rng = np.random.default_rng(seed_value(seed))
    dataset, parts, drawn = read_aloud(data, task, reading), [], 0.0
    for condition, (rows, trials) in dataset.parts.items():
        labels = dataset.labels.iloc[rows]
        samples, within_two, accuracy, ran_out = _of_the_optimum(trials, labels, rng)
        is_known = trials.target != NO_CHOICE
        own = {
            "mean_samples": trials.samples,
            "within_two": trials.samples <= 2,
            "accuracy": np.where(is_known, trials.correct, np.nan),
            "regret": trial_regrets(trials),
            "optimal_samples": samples,
            "optimal_within_two": within_two,
            "optimal_accuracy": np.where(is_known, accuracy, np.nan),
        }
        scores = pd.DataFrame(own, dtype=float)
        scores[trials.unfinished] = np.nan
        groups = scores.groupby(labels["subject"].to_numpy(), sort=False)
        counts = {
            "condition": condition,
            "trials": groups.size(),
            "answered": groups["regret"].count(),
        }
        parts.append(pd.DataFrame(counts).join(groups.mean()))
        drawn += ran_out.sum() / len(dataset)
    if drawn:
        warn(
            f"in {drawn:.1%} of the trials the optimum goes on past the samples that are listed, "
            "so the rest were drawn as the task would draw them"
        )
    return pd.concat(parts).rename_axis("subject").reset_index()


def _of_the_optimum(trials: Any, labels: pd.DataFrame, rng: np.random.Generator) -> Floats:
    """By trial: its samples; and how often it takes at most two, is right, and runs out."""
    repeats = int(np.clip(_PLAYS // len(trials), 1, _MOST_REPEATS))
    origin = np.tile(np.arange(len(trials)), repeats)
    if isinstance(trials, ActiveTrials):
        samples, is_right, ran_out = _with_sources(trials, origin, rng)
    else:
        listed = planned_sequences(trials, labels) or trials
        samples, is_right, ran_out = _with_one_sequence(trials, listed, origin, rng)
    found = np.array([samples, samples <= 2, is_right, ran_out])
    return np.asarray(found.reshape(4, repeats, -1).mean(axis=1))


def _with_sources(trials: ActiveTrials, origin: Ints, rng: np.random.Generator) -> tuple[Any, ...]:
    task, policy, sources = trials.task, solution_of(trials.task).policy, len(trials.task.sources)
    counts = trials.final_counts
    is_known = trials.target != NO_CHOICE
    drawn = actions_by(task.beliefs(counts)[origin], rng)
    hidden = np.where(is_known[origin], trials.target[origin], drawn)
    # What the subject saw, by trial and then by source.
    stored = trials.outcomes[np.argsort(trials.owners * sources + trials.sources, kind="stable")]
    listed = task.looks_in(counts)
    first, stored = listed.cumsum().reshape(listed.shape) - listed, np.append(stored, 0)

    live, states = np.arange(len(origin)), np.zeros((len(origin), 1 + counts.shape[1]))
    is_right, ran_out = np.zeros((2, len(origin)), bool)
    for step in range(task.deadline + 1):
        action = actions_by(policy.chances_in(states[live]), rng)
        source, own = action - task.actions.first_source, origin[live]
        if step < task.given:
            has = step < trials.samples[own]
            source[has] = trials.sources[trials.starts[own[has]] + step]
        ends = source < 0
        is_right[live[ends]] = task.is_right(action[ends], hidden[live[ends]])
        live, source, own = live[~ends], source[~ends], own[~ends]
        looks = task.looks_in(states[live, 1:])[np.arange(len(live)), source].astype(np.intp)
        is_past = looks >= listed[own, source]
        fresh = actions_by(task.chances[hidden[live]] * (task.source_of == source[:, None]), rng)
        outcome = np.where(is_past, fresh, stored.take(first[own, source] + looks, mode="clip"))
        states[live, 0] += 1
        states[live, 1 + outcome] += 1
        ran_out[live] |= is_past
    return states[:, 0], is_right, ran_out


def _with_one_sequence(
    trials: Trials, listed: Trials, origin: Ints, rng: np.random.Generator
) -> tuple[Any, ...]:
    task, source, belief = trials.task, trials.task.source, Belief(trials.task)
    policy = solution_of(task).policy
    # The hidden state, given all that is listed and, unless it can switch, the target.
    chances = source.posterior(listed.final_evidence_log10, listed.samples) + 1e-300
    sides = np.arange(len(chances))[:, None] % 2
    chances *= (sides == trials.target) | (trials.target == NO_CHOICE) | bool(task.hazard)
    hidden, sums = actions_by(chances.T[origin], rng), trials.head_start[origin]
    stored = np.append(listed.stimuli, 0)

    live, (samples, is_right) = np.arange(len(origin)), np.zeros((2, len(origin)))
    for step in range(SAMPLE_CAP):
        own = origin[live]
        action = actions_by(policy.probabilities(sums[live], step), rng)
        best_side = sums[live] > belief.indifference(step)
        on_demand = np.where(trials.samples[own] == step, best_side, SAMPLE)
        action = np.where(trials.imposed[own], on_demand, action)
        samples[live], is_right[live] = step, action == trials.target[own]
        if task.hazard:  # the target is known only where the subject stopped
            p_b = belief.p_b(sums[live], step)
            is_right[live] = np.where(action == CHOOSE_B, p_b, 1 - p_b)
        if not len(live := live[action == SAMPLE]):
            break
        own = origin[live]
        stimuli = stored.take(listed.starts[own] + step, mode="clip")
        if (is_past := step >= listed.samples[own]).any():
            if not source.independent:
                raise InputError(
                    "with this evidence each sample depends on the others, so the stimuli column "
                    "must list whole sequences, and not only the samples that were seen"
                )
            stimuli[is_past], hidden[live[is_past]] = source.draw(rng, hidden[live[is_past]], step)
        sums[live] = source.advance(sums[live], stimuli, step)
    return samples, is_right, samples > listed.samples[origin]


def score_of(parts: Sequence[tuple[BaseTrials, Floats]]) -> dict[str, Any]:
    """From trials and their regrets. One with no answer is not a quick and faultless decision.

    So regret, samples and rates leave those out, and are None if no trial is left.
    """
    whole, finished = Tally(), Tally()
    for trials, regrets in parts:
        whole.add(trials, regrets)
        if not trials.unfinished.all():
            finished.add(trials.finished(), regrets[~trials.unfinished])
    own = asdict(finished.score()) if finished.trials else {}
    return asdict(whole.score()) | {name: own.get(name) for name in _OF_FINISHED_TRIALS}


def scores_of(
    data: Dataset,
) -> tuple[dict[str, Any], list[dict[str, Any]], list[dict[str, Any]], list[str]]:
    """Of all trials, of each subject and of each condition, and any doubts about regret."""
    subject, names = data.subjects
    of_subjects: list[list[tuple[BaseTrials, Floats]]] = [[] for _ in names]
    of_conditions, doubts = {}, []
    for name, (rows, trials) in data.parts.items():
        regrets = trial_regrets(trials)
        of_conditions[name] = trials, regrets
        if doubt := ReturnCheck(trials.task).add(trials, regrets).disagreement():
            doubts.append(f"in the condition {name}, {doubt}" if len(data.parts) > 1 else doubt)
        for index, own in pd.Series(rows).groupby(subject[rows]).indices.items():
            of_subjects[index].append((trials.select(own), regrets[own]))
    by_condition = [{"condition": name, **score_of([each])} for name, each in of_conditions.items()]
    for name in (each["condition"] for each in by_condition if each["regret"] is None):
        raise InputError(
            f"no trial{f' in the condition {name}' * (len(by_condition) > 1)} has a choice. Are "
            "the choices in another column? Otherwise leave these trials out with --where"
        )
    by_subject = [
        {"subject": name} | {k: v for k, v in score_of(parts).items() if k != "optimal_value"}
        for name, parts in zip(names, of_subjects, strict=True)
    ]
    return score_of(list(of_conditions.values())), by_subject, by_condition, doubts
