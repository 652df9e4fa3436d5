"""The sentences of the report on an active task."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.experiments import analyses
from hetevidence_gym.experiments.analyses.active import has_items, has_sure_option
from hetevidence_gym.experiments.evaluation.scoring import solution_of
from hetevidence_gym.experiments.reports.layout import MOST_CONDITIONS_TOLD, told

_NO_REGRET = 1e-6  # as a share of the stake
_BY = {
    "wrong source": "asking the wrong source",
    "wrong choice": "choosing wrongly for what was seen",
}


def opening(summary: pd.DataFrame, conditions: Sequence[Any], who: str) -> list[str]:
    scores = summary.set_index("condition")

    def say(condition: Any) -> str:
        score, optimum = scores.loc[condition.name], solution_of(condition.task)
        if (regret := score["regret"]) < _NO_REGRET * condition.task.stake:
            return (
                f"{who} lost nothing against the optimum, which earns {optimum.value:.4g} a trial."
            )
        worst = condition.causes.loc[condition.causes["regret"].idxmax()]
        share = worst["regret"] / condition.causes["regret"].sum()
        greedy = score["greedy_regret"]
        lost = f"{regret:.2g} a trial"
        if not pd.isna(greedy):
            lost = f"{greedy:.2g} a trial with greedy actions ({regret:.2g} with sampled ones)"
            regret = greedy
        return (
            f"{who} lost {lost} against the optimum, which earns "
            f"{optimum.value:.4g}. That is {regret / condition.task.stake:.2%} of the range of "
            f"payoffs. The largest part, {share:.0%}, came from "
            f"{_BY.get(worst['cause'], worst['cause'])}. A trial had {score['mean_samples']:.1f} "
            f"samples, where the optimum takes {optimum.mean_samples:.1f}."
        )

    sentences = told(conditions, say)
    if len(conditions) > MOST_CONDITIONS_TOLD:
        sentences.append("The other conditions are in the tables and figures.")
    return sentences


def findings(conditions: Sequence[Any], who: str) -> list[str]:
    def rules(condition: Any) -> str:
        others = condition.references.iloc[1:].itertuples()
        losses = "; ".join(f"{each.regret:.2g} by {each.decider}" for each in others)
        return f"simpler rules would lose {losses}."

    def sources(condition: Any) -> str | None:
        task, trials = condition.task, condition.trials
        if len(task.sources) == 1:
            return None
        best = solution_of(task).policy.behaviour.looks
        own = np.bincount(trials.sources, minlength=len(best)) / len(trials)
        looks = ", ".join(
            f"{count:.2f} from {name} (optimum {best[name]:.2f})"
            for name, count in zip(task.actions.sources, own, strict=True)
        )
        return f"a trial's samples were {looks}."

    def sure(condition: Any) -> str | None:
        if not has_sure_option(condition.task):
            return None
        table = analyses.sure_option_outcomes(condition.trials, condition.task)
        table = table.set_index("sure_option")
        if len(table) < 2:
            return f"{who} {'always' if 'taken' in table.index else 'never'} took the sure option."
        taken, waived = table["leader_right"][["taken", "waived"]]
        return (
            f"{who} took the sure option in {table['count']['taken'] / table['count'].sum():.0%} "
            f"of choices. The leading risky choice would have been right in {taken:.0%} of those, "
            f"against {waived:.0%} where it was waived."
        )

    def ranks(condition: Any) -> str | None:
        if not has_items(condition.task) or len(condition.ranks) < 3:
            return None
        best = analyses.looks_by_rank(condition.optimal, condition.task)["share"][:2].sum()
        return (
            f"{condition.ranks['share'][:2].sum():.0%} of looks went to the two leading items, "
            f"against {best:.0%} of the optimum's, and {2 / len(condition.ranks):.0%} at random."
        )

    return [text for say in (sources, sure, ranks, rules) for text in told(conditions, say)]
