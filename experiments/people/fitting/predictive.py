"""What a fitted model predicts, whether the data agree, and where its regret comes from."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from hetevidence_gym.actions import NO_CHOICE
from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.core.dataset import Dataset
from hetevidence_gym.experiments.core.intervals import wilson
from hetevidence_gym.experiments.core.kinds_of_trials import Trials
from hetevidence_gym.experiments.core.scoring import trial_regrets
from hetevidence_gym.experiments.observers.model import FLAWS
from hetevidence_gym.experiments.observers.stages import Confidence, Response
from hetevidence_gym.experiments.people.fitting.simulation import FittedPart
from hetevidence_gym.normative import Belief

BOUND, OBSERVED = "bound", "observed"
_SIMULATED_SAMPLES = 200_000
_NOTABLE_DISTANCE = 0.06  # the share of trials that would have to move, beyond chance
_BINS, _TIME_BINS = 8, 24


def repeats_for(data: Dataset) -> int:
    samples = data.gathered(lambda trials: trials.samples + 1).sum()
    return int(np.clip(_SIMULATED_SAMPLES // samples, 1, 200))


def outcomes(trials: Trials) -> pd.DataFrame:
    """A row a trial. `evidence_log10` is for the chosen side, whether or not that was right."""
    lead = trials.final_evidence_log10 - Belief(trials.task).indifference(trials.samples)
    side = np.where(trials.choice == NO_CHOICE, np.nan, 2 * trials.choice - 1)
    return pd.DataFrame({"samples": trials.samples, "evidence_log10": (lead * side).round(7)})


def observed(data: Dataset, responses: Sequence[Response] = ()) -> pd.DataFrame:
    tables = (outcomes(trials).set_axis(rows) for rows, trials in data.parts.values())
    table = data.labels[["subject", "condition"]].join(pd.concat(tables))
    for stage in responses:
        numbers = stage.numbers(data.labels)
        if isinstance(stage, Confidence):
            level = np.nan_to_num(stage.observed(data.labels)).astype(np.intp)
            numbers = np.where(np.isnan(numbers), np.nan, np.take(stage.levels, level))
        else:
            is_free = data.gathered(lambda t: t.task.shows_at(t.samples) & ~t.imposed)
            numbers = np.where(is_free, numbers, np.nan)
        table[stage.column] = numbers
    return table


def predicted(data: Dataset, fitted: list[FittedPart], rng: np.random.Generator) -> pd.DataFrame:
    """Like `observed`, with each trial played several times."""
    repeats, labels = repeats_for(data), data.labels[["subject", "condition"]]
    tables = []
    for each in fitted:
        trials, responses = each.play_and_respond(rng, repeats)
        own = labels.iloc[np.tile(each.part.rows, repeats)].reset_index(drop=True)
        played = _cut_off_like(each.part.trials, outcomes(trials).assign(**responses), repeats)
        tables.append(own.join(played))
    return pd.concat(tables, ignore_index=True)


def _cut_off_like(real: Trials, played: pd.DataFrame, repeats: int) -> pd.DataFrame:
    """Where a real trial's record ends with no choice, nothing later is seen of its replays."""
    last_seen = np.tile(real.samples, repeats)
    is_cut = np.tile(real.unfinished, repeats) & (played["samples"] >= last_seen)
    samples = np.where(is_cut, last_seen, played["samples"])
    return played.mask(is_cut, axis=0).assign(samples=samples)


def curves(seen: pd.DataFrame, expected: pd.DataFrame, model: str) -> pd.DataFrame:
    """By condition and samples taken: the share of trials, and the mean evidence for the choice."""
    both = pd.concat({OBSERVED: seen, model: expected}, names=["model", None])
    groups = both.groupby(["model", "condition", "samples"], sort=False)["evidence_log10"]
    found = groups.agg(count="size", evidence_log10="mean", evidence_se="sem")
    share = found["count"] / found.groupby(["model", "condition"])["count"].transform("sum")
    return found.assign(share=share).reset_index().sort_values("samples", kind="stable")


def response_shares(seen: pd.DataFrame, expected: pd.DataFrame, column: str) -> pd.DataFrame:
    """The share of trials with each response, after weaker and after stronger evidence."""
    seen, expected = (each.dropna(subset=column) for each in (seen, expected))
    split, values = seen["evidence_log10"].median(), np.unique(seen[column])
    if column == "rt":
        edges = np.linspace(values[0], np.quantile(seen[column], 0.98), _TIME_BINS + 1)
        values = (edges[1:] + edges[:-1]) / 2
    else:
        edges = np.append(values - 1e-9, np.inf)
    tables = []
    for name, is_stronger in {"weaker": False, "stronger": True}.items():
        ours, theirs = (
            each[column][(each["evidence_log10"] > split) == is_stronger]
            for each in (seen, expected)
        )
        if len(ours) and len(theirs):
            counts = np.histogram(ours, edges)[0]
            low, high = wilson(counts, len(ours))
            shares = {"observed": counts / len(ours), "low": low, "high": high}
            shares["fitted"] = np.histogram(theirs, edges)[0] / len(theirs)
            tables.append(pd.DataFrame({"evidence": name, "value": values, **shares}))
    return pd.concat(tables).assign(response=column)


def _distance(seen: Floats, expected: Floats) -> float:
    """Between two samples, less what chance gives; 0 unless the difference is also clear."""
    from scipy import stats  # loads slowly

    seen, expected = seen[~np.isnan(seen)], expected[~np.isnan(expected)]
    if not len(seen) or not len(expected):
        return 0.0
    levels = np.concatenate(
        [
            np.quantile(each, np.linspace(0, 1, _BINS + 1)[:-1], method="lower")
            for each in (seen, expected)
        ]
    )
    edges = np.unique(np.append(levels, -1e-6)) + 1e-7
    counts = np.array(
        [
            np.bincount(np.searchsorted(edges, each), minlength=len(edges) + 1)
            for each in (seen, expected)
        ]
    )
    counts = counts[:, counts.any(axis=0)]
    if counts.shape[1] < 2 or stats.chi2_contingency(counts).pvalue > 1e-3:
        return 0.0
    ours, theirs = counts / counts.sum(axis=1, keepdims=True)
    by_chance = np.sqrt(2 / np.pi * theirs * (1 / len(seen) + 1 / len(expected))).sum()
    return float(np.abs(ours - theirs).sum() - by_chance) / 2


def misfit(seen: pd.DataFrame, expected: pd.DataFrame, name: str) -> list[str]:
    """From the tables of `observed` and `predicted`."""
    conditions, problems, notes = seen["condition"].unique(), [], []
    aspects = {
        "samples": "how many samples were taken",
        "evidence_log10": "the evidence at the choice",
        "confidence": "the ratings of confidence",
        "rt": "the response times",
    }
    aspects = {column: aspect for column, aspect in aspects.items() if column in expected}
    for condition, (column, aspect) in itertools.product(conditions, aspects.items()):
        ours, theirs = (
            t[column][t["condition"] == condition].to_numpy(float) for t in (seen, expected)
        )
        if (distance := _distance(ours, theirs)) > _NOTABLE_DISTANCE:
            where = f" in {condition}" if len(conditions) > 1 else ""
            problems.append(f"{aspect}{where} ({distance:.0%} of trials would have to move)")
    if problems:
        notes.append(
            f"the {name} model fails to reproduce {'; '.join(problems[:6])}. Its "
            "estimates, and any verdict, may be describing something that it lacks"
        )
    fewest = int(seen["samples"].min())
    sooner = float((expected["samples"] < fewest).mean())
    if sooner > 0.01 and sooner * len(seen) > 10:
        notes.append(
            f"every trial has {fewest} or more samples, but the model expects {sooner:.0%} to "
            f"have fewer. If they were shown unasked, give --min-samples {fewest}"
        )
    return notes


def regret_sources(data: Dataset, fitted: list[FittedPart], seed: int) -> pd.DataFrame:
    """A row a subject: the regret of its fitted model, split among the bound and the flaws.

    `bound` is what its way of stopping would lose with no flaw. A flaw's share is what it adds,
    averaged over taking the flaws in order and in reverse, so the shares sum to the whole.
    """
    subject, names = data.subjects
    repeats, model = repeats_for(data), fitted[0].model
    present = [each.flaw for each in model.every_parameter if each.flaw and model.has(each)]
    flaws = [each for each in dict.fromkeys([*FLAWS, *present]) if each in present]
    known: dict[frozenset[str], Floats] = {}

    def regret(kept: list[str]) -> Floats:
        if (key := frozenset(kept)) not in known:
            total = np.zeros(len(names))
            for each in fitted:
                absent = {
                    p.name: np.full_like(each.values[p.name], p.absent)
                    for p in each.model.every_parameter
                    if p.flaw not in (None, *kept)
                }
                played = replace(each, values={**each.values, **absent}).play(
                    np.random.default_rng(seed), repeats, fresh=True
                )
                total += np.bincount(
                    np.tile(subject[each.part.rows], repeats), trial_regrets(played), len(names)
                )
            known[key] = total / (repeats * np.bincount(subject))
        return known[key]

    shares = {BOUND: regret([])}
    for index, flaw in enumerate(flaws):
        forwards = regret(flaws[: index + 1]) - regret(flaws[:index])
        shares[flaw] = (forwards + regret(flaws[index:]) - regret(flaws[index + 1 :])) / 2
    return pd.DataFrame({"subject": names, **shares, "total": regret(flaws)})
