"""The tables of a report that have a row or more for each condition."""

import pandas as pd

from hetevidence_gym.experiments.analyses.effects import BOUND
from hetevidence_gym.experiments.reports.catalogue import (
    CALLS,
    FITTED_FLAWS,
    REFERENCES,
)
from hetevidence_gym.experiments.reports.measures import ConditionTables, stacked
from hetevidence_gym.experiments.reports.page import Exhibit, table_exhibit
from hetevidence_gym.experiments.reports.wording import written
from hetevidence_gym.experiments.training.sweep import shown_scores


def scores(summary: pd.DataFrame, conditions: list[ConditionTables]) -> Exhibit:
    caption = written(
        "captions",
        "scores",
        has_seeds=summary["seeds"].max() > 1,
        has_greedy=summary["greedy_regret"].notna().any(),
    )
    if not conditions[0].has(REFERENCES):
        return table_exhibit(
            "scores", "Against the optimum", caption, summary, shown_scores(summary)
        )
    rules = stacked(conditions, REFERENCES).set_index("condition")
    loss = summary["condition"].map(rules["regret"][rules["decider"] == "best constant bound"])
    shown = shown_scores(summary).assign(**{"best constant bound loses": loss.map("{:.4f}".format)})
    table = summary.assign(best_constant_bound_regret=loss)
    return table_exhibit("scores", "Against the optimum", caption, table, shown)


def calls(conditions: list[ConditionTables]) -> Exhibit:
    calls = stacked(conditions, CALLS)

    def tally(each: pd.Series) -> str:
        counts = each.value_counts().items()
        return ", ".join(
            f"{call} ({n} of {len(each)})" if len(each) > 1 else call for call, n in counts
        )

    keys = ["condition", "change"]
    sizes = calls.groupby([*keys, "measure"], sort=False)["estimate"].mean().round(2)
    shown = sizes.unstack(sort=False).map(
        lambda size: "" if pd.isna(size) else f"{size + 0.0:+.2f}"
    )
    shown["verdict on the bound"] = (
        calls[calls["measure"] == BOUND].groupby(keys)["call"].agg(tally)
    )
    caption = (
        "Sizes are in log₁₀ units. An effect is called if its interval excludes 0 and it is at "
        "least 0.05, or 0.1 in a bound that was read from a policy. “Not found” does not rule "
        "out an effect within the interval."
    )
    return table_exhibit("verdict", "The verdict", caption, calls, shown.reset_index())


def flaws(conditions: list[ConditionTables]) -> Exhibit:
    table = stacked(conditions, FITTED_FLAWS)
    cells = table.apply(lambda r: f"{r.estimate:.3f} ({r.low:.3f} to {r.high:.3f})", axis=1)
    shown = cells.set_axis(pd.MultiIndex.from_frame(table[["condition", "parameter"]]))
    caption = (
        "The decider is fitted as a person would be, with a free bound at each step, so these can "
        "be set beside the estimates of hetevidence fit. With no flaw the weight power is 1 and "
        "the rest are 0. Intervals are 95%."
    )
    return table_exhibit(
        "fitted_flaws", "As a subject", caption, table, shown.unstack(sort=False).reset_index()
    )


def references(conditions: list[ConditionTables]) -> Exhibit:
    table = stacked(conditions, REFERENCES)
    shown = table.rename(
        columns={"decider": "strategy", "p_b_given_a": "P(B | A)", "p_a_given_b": "P(A | B)"}
    )
    caption = (
        "Exact, with no simulation. Wald's nominal error rates and mean ignore overshoot and the "
        "deadline; the other columns are the true ones."
    )
    return table_exhibit("references", "Simpler strategies", caption, table, shown)
