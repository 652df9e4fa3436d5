"""The first screen of a report: the task and what was found, for a reader who knows neither."""

import pandas as pd

from hetevidence_gym.experiments.analyses.effects import (
    BOUND,
    COLLAPSE,
    EARLY,
)
from hetevidence_gym.experiments.fitting.bound.calls import FOUND, NOT_IDENTIFIED, REVERSED
from hetevidence_gym.experiments.fitting.cautions import in_words
from hetevidence_gym.experiments.reports.catalogue import CALLS
from hetevidence_gym.experiments.reports.measures import ConditionTables, stacked
from hetevidence_gym.experiments.reports.subjects import FitReport
from hetevidence_gym.experiments.reports.wording import span, written

_MOVES = {
    (EARLY, FOUND): "rises early in a trial",
    (EARLY, REVERSED): "falls early in a trial",
    (COLLAPSE, FOUND): "falls late in a trial",
    (COLLAPSE, REVERSED): "rises late in a trial",
}


def task_in_words(conditions: list[ConditionTables]) -> str:
    is_timed = any(each.task.timing for each in conditions)
    can_switch = any(each.task.hazard for each in conditions)
    return written("findings", "any_task", is_timed=is_timed, can_switch=can_switch)


def _bound(conditions: list[ConditionTables]) -> str:
    calls = stacked(conditions, CALLS)
    calls = calls[calls["measure"] == BOUND]
    total, moves = len(calls) // 2, []
    for (effect, finding), words in _MOVES.items():
        if count := int(((calls["effect"] == effect) & (calls["finding"] == finding)).sum()):
            moves.append(f"{words} in {count} of {total} cases" if total > 1 else words)
    opening = "How much evidence it waits for is called its bound. "
    if (calls["finding"] == NOT_IDENTIFIED).all():
        return f"{opening}These trials do not show whether that changes within a trial."
    if not moves:
        return f"{opening}No change in it within a trial is found."
    return f"{opening}That {in_words(moves)}."


def sentences(
    conditions: list[ConditionTables],
    scores: pd.DataFrame,
    stopping: bool,
    of_fit: FitReport | None,
) -> list[str]:
    if of_fit is not None and of_fit.method.get("data_in_doubt"):
        return [
            task_in_words(conditions),
            "Nothing is concluded, because the choices do not follow the evidence.",
        ]
    greedy = scores["greedy_regret"].notna().all()
    regret = scores["greedy_regret" if greedy else "regret"]
    lost = 100 * regret / [each.task.stake for each in conditions]
    loss = span(lost) if lost.min() >= 0.005 else f"at most {max(lost.max(), 0.01):.2f}"
    when = ", if it takes its likeliest actions" if greedy else ""
    found = [
        f"{'The average subject' if of_fit else 'The decider'} takes "
        f"{span(scores['mean_samples'], 1)} samples a trial. Against the best strategy it loses "
        f"{loss}% of what a right answer is worth{when}; that loss is called regret."
    ]
    found.append(
        _bound(conditions)
        if stopping
        else "The experimenter ended every trial, so nothing is said of stopping."
    )
    if of_fit is not None and (description := of_fit.fit["models"][of_fit.best].get("description")):
        found.append(f"The model that fits best {description}.")
    return [task_in_words(conditions), " ".join(found)]
