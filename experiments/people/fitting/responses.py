"""From `responses=["confidence", "rt"]` and the trials to the stages that explain those columns."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from hetevidence_gym.checks import InputError, is_list, one_of
from hetevidence_gym.experiments.core.dataset import Dataset
from hetevidence_gym.experiments.observers.stages import Confidence, Response, ResponseTime
from hetevidence_gym.experiments.observers.stages.response_time import LONGEST_DELAY_SAMPLES
from hetevidence_gym.experiments.observers.stages.stage import numbers_in
from hetevidence_gym.experiments.people.fitting.predictive import observed

_KINDS: dict[str, Any] = {"confidence": Confidence, "rt": ResponseTime}
_MOST_LEVELS, _BINS = 7, 5
_USUAL_DELAY_SECONDS = 0.3
_MOST_MISTIMED = 0.1  # the share of trials whose rt may fall outside their last sample


def checked_responses(responses: Any) -> list[str]:
    if not is_list(responses):
        raise InputError(f'responses must be a list, such as ["confidence"]; got {responses!r}')
    return sorted({one_of("each of responses", each, _KINDS) for each in responses})


def stages_for(
    names: list[str], data: Dataset, sample_seconds: float | None
) -> tuple[list[Response], list[str]]:
    stages, notes = [], []
    for name in names:
        numbers, answered = numbers_in(data.labels, name), data.gathered(lambda t: t.choice >= 0)
        if np.isnan(numbers).all():
            raise InputError(f"{name} is empty in every trial, so it cannot be in responses")
        if lacking := int((np.isnan(numbers) & answered).sum()):
            notes.append(f"{lacking:,} answered trials have no {name}, and are fitted without one")
        stage, more = _confidence(data) if name == "confidence" else _timing(data, sample_seconds)
        stages.append(stage)
        notes += more
    return stages, notes


def _confidence(data: Dataset) -> tuple[Response, list[str]]:
    every = numbers_in(data.labels, "confidence")
    ratings, notes = every[~np.isnan(every)], []
    if len(levels := np.unique(ratings)) < 2:
        raise InputError(f"confidence is {levels[0]:g} in every trial, so there is nothing to fit")
    evidence = observed(data)["evidence_log10"].to_numpy()[~np.isnan(every)]
    if evidence.std() and np.corrcoef(evidence, ratings)[0, 1] * len(ratings) ** 0.5 < -4:
        raise InputError(
            "confidence is lower where the evidence for the choice is stronger. A higher number "
            "must mean surer; reverse your scale"
        )
    edges = levels[1:]
    if len(levels) > _MOST_LEVELS:
        cuts = np.quantile(ratings, np.arange(1, _BINS) / _BINS, method="higher")
        edges = np.unique(np.maximum(cuts, levels[1]))
        level = np.searchsorted(edges, ratings, "right")
        levels = np.array(
            [np.quantile(ratings[level == k], 0.5, method="lower") for k in range(len(edges) + 1)]
        )
        notes.append(
            f"confidence has over {_MOST_LEVELS} values, so it is fitted in {len(levels)} bins, "
            f"which begin at {', '.join(f'{each:g}' for each in (ratings.min(), *edges))}"
        )
    return Confidence(levels.tolist(), edges.tolist()), notes


def _timing(data: Dataset, seconds: float | None) -> tuple[Response, list[str]]:
    if seconds is None:
        paces = {(task.timing or {}).get("sample", 0) for task in data.tasks.values()}
        if len(paces) > 1 or not (seconds := paces.pop()):
            raise InputError(
                "rt is modelled only in a paced task, with one pace: give --sample-seconds, or "
                "the task's timing"
            )
    if seconds * LONGEST_DELAY_SAMPLES < _USUAL_DELAY_SECONDS or seconds > 30:
        raise InputError(
            f"to model rt, it must be in seconds, and a sample must last from "
            f"{_USUAL_DELAY_SECONDS / LONGEST_DELAY_SAMPLES:g} to 30 of them; got {seconds:g}"
        )
    is_free = data.gathered(lambda t: t.task.shows_at(t.samples) & ~t.imposed)
    into = ResponseTime(seconds).seconds_into_last_step(data.labels)[is_free]
    if not len(into := into[~np.isnan(into)]):
        raise InputError("no trial with an rt was ended by its subject before the deadline")
    at_once = int(np.median(into) < 0)  # a lab may count the sample that is still on the screen
    mistimed = np.abs(into / seconds + at_once - 0.5) > 0.5 + 1e-6
    if mistimed.mean() > _MOST_MISTIMED:
        raise InputError(
            f"in {mistimed.mean():.0%} of trials rt does not fall within the last sample, at "
            f"{seconds:g} s each. Is it in seconds, and counted from the first sample?"
        )
    notes = []
    if mistimed.any():
        notes.append(
            f"in {mistimed.sum():,} trials rt lies outside the last sample, and is moved to its "
            "edge"
        )
    if not is_free.all():
        notes.append("rt is not modelled in trials that reached the deadline or were imposed")
    return ResponseTime(float(seconds), at_once), notes


def described(stage: Any) -> dict[str, Any]:
    return {"column": stage.column, **asdict(stage)}


def from_description(description: Mapping[str, Any]) -> Response:
    arguments = dict(description)
    return _KINDS[arguments.pop("column")](**arguments)
