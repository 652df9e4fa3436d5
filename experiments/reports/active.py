"""The report on an active task, for networks, any other agent, or subjects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.experiments import analyses, figures
from hetevidence_gym.experiments.analyses.active import has_items, has_sure_option
from hetevidence_gym.experiments.core.evaluate import evaluate
from hetevidence_gym.experiments.core.intervals import across_seeds
from hetevidence_gym.experiments.core.kinds_of_trials import ActiveTrials, as_active_trials
from hetevidence_gym.experiments.core.results import Result
from hetevidence_gym.experiments.core.scoring import solution_of
from hetevidence_gym.experiments.reports.layout import (
    MOST_CONDITIONS_TOLD,
    OPTIMUM,
    SCORES,
    STOPPING,
    Job,
    Layout,
    told,
)
from hetevidence_gym.experiments.reports.measures import ConditionTables
from hetevidence_gym.experiments.reports.page import (
    Exhibit,
    Page,
    table_exhibit,
)
from hetevidence_gym.experiments.reports.panels import Panels, panel_exhibits
from hetevidence_gym.experiments.reports.task_words import active_task_sentences

_NO_REGRET = 1e-6  # as a share of the stake
_BY = {
    "wrong source": "asking the wrong source",
    "wrong choice": "choosing wrongly for what was seen",
}
_OPTIMAL_TRIALS = 50_000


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


@dataclass(frozen=True)
class ActiveCondition:
    """A *unit* is a seed's run, or a subject. Intervals are across units, if there are several."""

    name: str
    task: ActiveTask
    table: pd.DataFrame  # with a column `unit`

    @classmethod
    def of(cls, name: str, results: list[Result]) -> "ActiveCondition":
        task, tables = results[0].task, [each.trial_table() for each in results]
        if results[0].is_of_people:
            return cls(name, task, tables[0].assign(unit=tables[0]["subject"]))
        return cls(name, task, pd.concat(t.assign(unit=i) for i, t in enumerate(tables)))

    @cached_property
    def trials(self) -> ActiveTrials:
        return as_active_trials(self.table, self.task)

    @cached_property
    def optimal(self) -> ActiveTrials:
        played = evaluate(solution_of(self.task).policy, self.task, _OPTIMAL_TRIALS)
        return as_active_trials(played.trials, self.task)

    def across_units(self, analysis: Callable[..., pd.DataFrame], key: str, value: str) -> Any:
        units = self.table.groupby("unit", sort=False).indices.values()
        tables = [analysis(self.trials.select(rows), self.task) for rows in units]
        tables = [each for each in tables if len(each)] or tables[:1]
        if len(tables) == 1:
            return tables[0]
        if self.table["unit"].dtype.kind != "i":  # a subject's own interval is no floor for a group
            tables = [each.assign(low=np.nan, high=np.nan) for each in tables]
        return across_seeds(tables, [key], value).assign(low=lambda each: each["low"].clip(0))

    @cached_property
    def causes(self) -> pd.DataFrame:
        def of_scored(trials: ActiveTrials, task: ActiveTask) -> pd.DataFrame:
            scored = trials if self.table["unit"].dtype.kind == "i" else trials.finished()
            return analyses.regret_by_cause(scored, task) if len(scored) else pd.DataFrame()

        return self.across_units(of_scored, "cause", "regret")

    @cached_property
    def ranks(self) -> pd.DataFrame:
        return self.across_units(analyses.looks_by_rank, "rank", "share")

    @cached_property
    def references(self) -> pd.DataFrame:
        return analyses.active_references(self.task)


class ActiveLayout(Layout):
    regret_caption = (
        f"{Layout.regret_caption} Accuracy is the share of trials whose choice paid as much as any "
        "could have, so a sure option usually counts against it."
    )

    @cached_property
    def _played(self) -> list[ActiveCondition]:
        return [ActiveCondition.of(name, each) for name, each in self.grouped.items()]

    def exhibits(self, conditions: list[ConditionTables]) -> list[tuple[str, Job]]:
        (scores, *panels), played = super().exhibits(conditions), self._played
        jobs: list[tuple[str, Job]] = [scores, (SCORES, partial(_causes, played))]
        jobs += [(STOPPING, partial(each, played)) for each in (_regions, _sure)]
        jobs += [("Where it looks", partial(each, played)) for each in (_sources, _ranks)]
        return jobs + panels + [(OPTIMUM, partial(each, played)) for each in (_references, _tasks)]

    def words(self, page: Page, conditions: list[ConditionTables]) -> None:
        page.findings = findings(self._played, self.who)
        super().words(page, conditions)
        page.task = " ".join(told(conditions, lambda each: active_task_sentences(each.task)))
        page.summary = opening(self.summary, self._played, self.who)
        page.findings[:0] = page.summary * (self.fit is not None)


def _beside(own: pd.DataFrame, optimal: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([own.assign(series="decider"), optimal.assign(series="optimal policy")])


def _stacked(conditions: list[ActiveCondition], of: Callable[..., pd.DataFrame]) -> pd.DataFrame:
    tables = pd.concat({each.name: of(each) for each in conditions}, names=["condition"])
    return tables.reset_index(level=0).reset_index(drop=True)


def _causes(conditions: list[ActiveCondition]) -> list[Exhibit]:
    caption = (
        "Stopping is too soon where the best source was worth more than the best choice, and too "
        "late where it was worth less. The rest is lost by taking another source or choice than "
        "the best. The bars sum to the regret. Intervals are 95%, across subjects or seeds if "
        "there are several."
    )
    tables = {each.name: each.causes for each in conditions}
    panels = {n: partial(figures.draw_regret_by_cause, table=t) for n, t in tables.items()}
    return panel_exhibits(
        "regret_by_cause", "Where the regret comes from", caption, dict(panels), tables
    )


def _regions(conditions: list[ActiveCondition]) -> list[Exhibit]:
    caption = (
        "A point in the triangle is a belief, and each corner is certainty of one hidden state. "
        "The optimum stops in the coloured regions, and samples in the white. Circles are the "
        "beliefs that the player reached after so many samples: larger if it came there more "
        "often, and darker the more often it stopped."
    )
    panels: Panels = {}
    tables = {}
    for each in (
        each for each in conditions if len(each.task.pay) == 3 and not len(each.task.limited)
    ):
        stops = analyses.stops_by_belief(each.trials, each.task)
        steps = np.quantile(each.trials.samples, [0.15, 0.5, 0.85], method="lower")
        for step in np.unique(np.minimum(steps, max(each.task.deadline - 1, 0))).tolist():
            title, regions = (
                f"{each.name}, after {step}",
                analyses.stopping_regions(each.task, step),
            )
            panels[title] = partial(figures.draw_stopping_regions, table=regions, stops=stops)
            tables[title] = stops[stops["step"] == step]
    return panel_exhibits("stopping_regions", "Where to stop", caption, panels, tables)


def _sure(conditions: list[ActiveCondition]) -> list[Exhibit]:
    caption = (
        "Among the trials that ended after so many samples, all pooled. A higher difficulty is a "
        "hidden state that the samples tell less well from its rivals. The player is not told it."
    )
    panels: Panels = {}
    tables = {}
    for each in (each for each in conditions if has_sure_option(each.task)):
        own, best = (analyses.sure_option_use(t, each.task) for t in (each.trials, each.optimal))
        panels[each.name] = partial(figures.draw_sure_option_use, table=own, optimal=best)
        tables[each.name] = _beside(own, best)
    return panel_exhibits("sure_option", "Use of the sure option", caption, panels, tables)


def _sources(conditions: list[ActiveCondition]) -> list[Exhibit]:
    caption = (
        "Each small bar is divided among the sources by how often each was asked. Confidence is "
        "the chance, given the samples so far, that the likeliest choice pays most. Cells with "
        "under 5 samples are left out. Where sources tie, the optimum takes them evenly."
    )
    exhibits = []
    # A figure a condition, since each has its own sources in the legend.
    for number, each in enumerate(c for c in conditions if len(c.task.sources) > 1):
        played = {each.name: each.trials, f"optimal policy ({each.name})": each.optimal}
        tables = {title: analyses.source_use(trials, each.task) for title, trials in played.items()}
        panels: Panels = {n: partial(figures.draw_source_use, table=t) for n, t in tables.items()}
        name = f"source_use_{number + 1}" if number else "source_use"
        exhibits += panel_exhibits(name, "Which source is asked", caption, panels, tables)
    return exhibits


def _ranks(conditions: list[ActiveCondition]) -> list[Exhibit]:
    caption = (
        "Rank 1 is the item with the highest expected pay just before the look. A look at one of "
        "several tied items is shared among their ranks."
    )
    panels: Panels = {}
    tables = {}
    for each in (each for each in conditions if has_items(each.task)):
        best = analyses.looks_by_rank(each.optimal, each.task)
        panels[each.name] = partial(figures.draw_looks_by_rank, table=each.ranks, optimal=best)
        tables[each.name] = _beside(each.ranks, best)
    return panel_exhibits("looks_by_rank", "Looks by an item's rank", caption, panels, tables)


def _references(conditions: list[ActiveCondition]) -> Exhibit:
    caption = (
        "Exact, with no simulation. The MSPRT stops once some choice is likely enough to be the "
        "best. The one-step rule samples only if one more sample would pay by itself. With several "
        "sources, looking in turn asks them in their listed order, and stops as well as it can."
    )
    table = _stacked(conditions, lambda each: each.references)
    return table_exhibit("references", "Simpler strategies", caption, table)


def _tasks(conditions: list[ActiveCondition]) -> Exhibit:
    def by_state(each: ActiveCondition) -> pd.DataFrame:
        task = each.task
        columns: dict[str, Any] = {"hidden state": task.state_names, "prior": task.hidden_priors}
        columns |= {f"{name} pays": task.pay[:, i] for i, name in enumerate(task.actions.choices)}
        for source in task.sources:
            rows = [" ".join(f"{chance:.3g}" for chance in row) for row in source["p"]]
            columns[f"{source['name']} shows"] = rows
        return pd.DataFrame(columns)

    caption = "A source's column lists the chance of each of its stimuli, from stimulus 0."
    return table_exhibit("task", "The hidden states", caption, _stacked(conditions, by_state))
