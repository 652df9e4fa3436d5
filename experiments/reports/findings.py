"""The report's opening sentences, computed from its tables."""

from dataclasses import dataclass

import pandas as pd

from hetevidence_gym.experiments.analyses.effects import (
    APPARENT,
    BOUND,
    COLLAPSE,
    CONSTANT,
    EARLY,
    EXACT,
)
from hetevidence_gym.experiments.fitting.bound.calls import (
    FOUND,
    NOT_IDENTIFIED,
    REVERSED,
    SMALLEST_EFFECT_LOG10,
)
from hetevidence_gym.experiments.reports.catalogue import (
    BOUNDS,
    CALLS,
    EFFECTS,
    REFERENCES,
)
from hetevidence_gym.experiments.reports.measures import OPTIMAL_BOUND, ConditionTables, stacked
from hetevidence_gym.experiments.reports.wording import span, written
from hetevidence_gym.formats import Record

_LARGE_EFFECT_LOG10 = 0.25  # an interval that reaches past this is no ground for a plain no


def constant_bound_regrets(conditions: list[ConditionTables]) -> pd.Series:
    references = stacked(conditions, REFERENCES).set_index("condition")
    return references["regret"][references["decider"] == "best constant bound"]


def score_findings(summary: pd.DataFrame, conditions: list[ConditionTables]) -> list[str]:
    constant = constant_bound_regrets(conditions) if conditions[0].has(REFERENCES) else None
    return [written("findings", "scores", summary=summary, constant_bound_regrets=constant)]


@dataclass(frozen=True)
class _Wording:
    question: str
    when: str
    moves: str
    opposite: str


_WORDINGS = {
    EARLY: _Wording(
        "Is there early commitment?", "from the start of the trial to its middle", "rises", "falls"
    ),
    COLLAPSE: _Wording(
        "Does the bound collapse?", "from the middle of the trial to its end", "falls", "rises"
    ),
}


def answer(effect: str, calls: pd.DataFrame, noun: str = "runs") -> str:
    """The question and its plain answer, from a row a run with its `condition` and `finding`."""
    may_be_large = "high" in calls and calls["high"].min() > _LARGE_EFFECT_LOG10
    return written(
        "findings",
        "answer",
        words=_WORDINGS[effect],
        noun=noun,
        total=len(calls),
        found=calls[calls["finding"] == FOUND],
        opposite=calls[calls["finding"] == REVERSED],
        unknown=(calls["finding"] == NOT_IDENTIFIED).sum(),
        not_ruled_out=calls["high"].min() if may_be_large else None,
        names_conditions=calls["condition"].nunique() > 1,
    )


def effect_findings(conditions: list[ConditionTables], noun: str) -> list[str]:
    calls, findings = stacked(conditions, CALLS), []
    in_bound = calls[calls["measure"] == BOUND]
    fell_early = (in_bound["finding"][in_bound["effect"] == EARLY] == REVERSED).any()
    for effect, words in _WORDINGS.items():
        size = dict(list(calls[calls["effect"] == effect].groupby("measure")["size_log10"]))
        rows = in_bound[in_bound["effect"] == effect]
        details = written(
            "findings",
            "sizes",
            move=words.moves.removesuffix("s"),
            fell_earlier=effect == COLLAPSE and fell_early and (rows["finding"] != FOUND).any(),
            known=rows[rows["finding"] != NOT_IDENTIFIED],
            in_bound=size[BOUND],
            exact=size[EXACT],
            apparent=size[APPARENT],
            constant=size[CONSTANT],
        )
        findings.append(f"{answer(effect, rows, noun)} {details}".strip())
    return findings + _by_cost_and_deadline(conditions, calls)


def _by_cost_and_deadline(conditions: list[ConditionTables], calls: pd.DataFrame) -> list[str]:
    """The study's claims, tested where conditions differ in cost and deadline alone."""
    tasks = pd.DataFrame([each.task.to_dict() | {"condition": each.name} for each in conditions])
    others = tasks.drop(columns=["cost", "deadline", "condition"]).astype(str)
    if len(others.drop_duplicates()) > 1 or tasks["cost"].dtype != float:
        return []
    tasks["timed"] = tasks["deadline"].notna()
    table, findings = stacked(conditions, EFFECTS).merge(tasks, on="condition"), []
    calls = calls[calls["measure"] == BOUND].merge(tasks, on="condition")
    if tasks["cost"].nunique() > 1:
        mean = table[table["effect"] == EARLY].groupby(["measure", "cost"])["size_log10"].mean()
        low, high = tasks["cost"].min(), tasks["cost"].max()
        at_high, at_low = (
            calls[(calls["effect"] == EARLY) & (calls["cost"] == c)] for c in (high, low)
        )
        findings.append(
            "Does cost drive early commitment? "
            f"{_drives(at_high, at_low, f'at cost {high:g}', f'at {low:g}')} "
            f"From cost {low:g} to {high:g} the apparent effect "
            f"goes from {span([mean[APPARENT, low]])} to {span([mean[APPARENT, high]])}, and the "
            f"effect in the bound from {span([mean[BOUND, low]])} to {span([mean[BOUND, high]])}."
        )
    if table["timed"].nunique() > 1:
        mean = table[table["measure"] == BOUND].groupby(["effect", "timed"])["size_log10"].mean()
        timed, free = (
            calls[(calls["effect"] == COLLAPSE) & (calls["timed"] == t)] for t in (True, False)
        )
        findings.append(
            "Does the deadline drive the collapse? "
            f"{_drives(timed, free, 'with a deadline', 'without')} "
            f"The mean collapse in the bound is {span([mean[COLLAPSE, True]])} with a deadline and "
            f"{span([mean[COLLAPSE, False]])} without one."
        )
    return findings


def _drives(treated: pd.DataFrame, control: pd.DataFrame, where: str, elsewhere: str) -> str:
    """Yes needs the effect in most treated runs, and their mean clear of the control runs'."""
    treated, control = (each[each["finding"] != NOT_IDENTIFIED] for each in (treated, control))
    if treated.empty or control.empty:
        return "These data cannot say."
    found, found_anyway = (int((each["finding"] == FOUND).sum()) for each in (treated, control))
    clear = treated["low"].mean() > control["high"].mean()
    plain = "No" if not found else "Yes" if clear and found > len(treated) / 2 else "Not clearly"
    return (
        f"{plain}: it is found in {found} of {len(treated)} {where}, and in {found_anyway} of "
        f"{len(control)} {elsewhere}."
    )


def optimum_findings(conditions: list[ConditionTables]) -> list[str]:
    """Where the optimal bound rises, and whether the decider's follows it at the same steps."""
    findings = []
    for each in conditions:
        optimal = each[OPTIMAL_BOUND].set_index("step")["bound_log10"].dropna()
        # On a lattice the bound zigzags between odd and even steps, which is no rise.
        level = optimal.rolling(2, min_periods=1).max()
        rise = (level - level.cummin()).max()
        if not rise >= SMALLEST_EFFECT_LOG10:
            continue
        own = each[BOUNDS].set_index("step")["bound_log10"].dropna()
        own = own[own.index <= optimal.round(6).idxmax()]
        facts = {"name": each.name, "rise": rise, "optimal": optimal, "own": own}
        findings.append(written("findings", "optimal_rise", **facts))
    where = "in any of these conditions" if len(conditions) > 1 else "on this task"
    return findings[:12] or [f"The optimal bound does not rise {where}."]


def about_training(records: list[Record]) -> list[str]:
    """A difference between conditions is then not of their tasks alone."""
    runs = [each["run"] for each in records if "run" in each]
    settings = pd.DataFrame(run["settings"] | {"steps": run["steps"]} for run in runs)
    varied = [name for name, column in settings.items() if column.nunique(dropna=False) > 1]
    return [written("findings", "training", varied=varied)] if varied else []
