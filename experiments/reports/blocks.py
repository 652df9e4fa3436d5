"""The report on blocks of trials, for networks or any other agent."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.blocks.task import BlockTask
from hetevidence_gym.experiments import analyses, figures
from hetevidence_gym.experiments.analyses.controls import untrained_like
from hetevidence_gym.experiments.analyses.intervals import across_seeds
from hetevidence_gym.experiments.evaluation.evaluate import evaluate
from hetevidence_gym.experiments.evaluation.results import Result
from hetevidence_gym.experiments.evaluation.scoring import solution_of
from hetevidence_gym.experiments.reports.active_findings import by_condition, told, who_played
from hetevidence_gym.experiments.reports.page import Exhibit, Page, sentence, table_exhibit
from hetevidence_gym.experiments.reports.panels import Panels, panel_exhibits
from hetevidence_gym.experiments.reports.task_words import task_sentences
from hetevidence_gym.experiments.reports.wording import span
from hetevidence_gym.experiments.sweeps.summary import condition_table, run_table, shown_scores
from hetevidence_gym.experiments.trials.blocks import BlockTrials, as_block_trials

_TRIALS_PLAYED, _TRIALS_REPLAYED = 20_000, 5_000


@dataclass(frozen=True)
class BlockCondition:
    name: str
    task: BlockTask
    results: list[Result]  # one a seed

    @cached_property
    def _played(self) -> list[BlockTrials]:
        return [as_block_trials(each.trial_table(), self.task) for each in self.results]

    @cached_property
    def networks(self) -> list[Any]:
        if not all(each.has_agent for each in self.results):
            return []
        from hetevidence_gym.agents import load_agent

        return [load_agent(each.folder) for each in self.results]

    def over_seeds(self, analysis: Callable[..., pd.DataFrame], key: str, value: str) -> Any:
        tables = [analysis(each, self.task) for each in self._played]
        return across_seeds(tables, [key], value).sort_values(key)

    @cached_property
    def gains(self) -> pd.DataFrame:
        """A row a seed."""
        ideal = solution_of(self.task)
        regrets = {"share_of_gain": [each.headline["regret"] for each in self.results]}
        if self.networks:
            regrets["with_its_state_wiped"] = [
                evaluate(
                    each,
                    self.task,
                    _TRIALS_PLAYED,
                    greedy=self.results[0].headline.get("actions") == "greedy",
                    intervene=analyses.wiped_between_trials(each),
                ).regret
                for each in self.networks
            ]
        table = pd.DataFrame(regrets).map(ideal.share_of_gain)
        table.insert(0, "seed", [each.record["score"].get("seed") for each in self.results])
        return table

    @cached_property
    def starting_points(self) -> dict[str, list[pd.DataFrame]]:
        """Of each network, and of an untrained one that is shown the same trials."""
        found = defaultdict(list)
        for network, played in zip(self.networks, self._played, strict=True):
            some = played.select(np.arange(min(len(played), _TRIALS_REPLAYED)))
            for name, agent in (("trained", network), ("untrained", untrained_like(network))):
                steps = analyses.replay(agent, some, self.task, hidden=False)
                found[name].append(analyses.starting_points(steps))
        return found


def blocks_page(title: str, results: list[tuple[str, Result]]) -> Page:
    grouped: dict[str, list[Any]] = defaultdict(list)
    for name, result in results:
        grouped[name].append(result)
    conditions = [BlockCondition(name, each[0].any_task, each) for name, each in grouped.items()]
    page = Page(title, by_condition(conditions, lambda each: task_sentences(each.task)))
    page.summary = told(conditions, partial(_gain_taken, who_played(results, None)))
    page.findings = told(conditions, _without_memory) + told(conditions, _lean)
    page.findings += told(conditions, _never_sampling)
    notes = (note for _, each in results for note in each.record["score"].get("notes", ()))
    page.notices += map(sentence, dict.fromkeys(notes))
    page.sections = {
        "Scores": [_scores(results), _gains(conditions)],
        "Learning within a block": [
            *_by_position(conditions),
            *_since_a_switch(conditions),
            *_by_prior(conditions),
        ],
        "Inside the network": _starting_points([each for each in conditions if each.networks]),
    }
    return page


def _percent(shares: pd.Series) -> str:
    return f"{span(100 * shares, 0)}%"


def _gain_taken(who: str, condition: BlockCondition) -> str:
    ideal, shares = solution_of(condition.task), condition.gains["share_of_gain"]
    if shares.isna().any():
        return (
            f"nothing can be gained from past trials. The optimum earns {ideal.value:.4g} a trial."
        )
    return (
        f"an ideal learner earns {ideal.value:.4g} a trial, and the best agent that ignores past "
        f"trials earns {ideal.value_ignoring_the_past:.4g}. Of that gain, {who} took "
        f"{_percent(shares)}."
    )


def _never_sampling(condition: BlockCondition) -> str:
    value = solution_of(condition.task).value_never_sampling
    return f"an ideal learner who never sampled would earn {value:.4g}."


def _without_memory(condition: BlockCondition) -> str | None:
    if not condition.networks or condition.gains["share_of_gain"].isna().any():
        return None
    return (
        "with the state wiped between trials, the share of the gain is "
        f"{_percent(condition.gains['with_its_state_wiped'])}."
    )


def _slope(table: pd.DataFrame) -> float:
    if len(table) < 2:
        return np.nan
    weights = np.sqrt(table["count"])
    return float(np.polyfit(table["prior_log10"], table["lean_log10"], 1, w=weights)[0])


def _lean(condition: BlockCondition) -> str | None:
    if not condition.networks:
        return None
    slopes = {
        name: np.array([*map(_slope, own)]) for name, own in condition.starting_points.items()
    }
    follows = slopes["trained"].min() > np.abs(slopes["untrained"]).max() + 0.1
    return (
        f"before a trial's first sample, the policy's log odds of B rise by "
        f"{span(slopes['trained'])} for each unit of the ideal prior's, against "
        f"{span(slopes['untrained'])} untrained. So its starting point "
        f"{'follows' if follows else 'is not shown to follow'} the prior."
    )


def _scores(results: list[tuple[str, Result]]) -> Exhibit:
    caption = (
        "Regret is the expected return that a trial's actions gave up against the ideal learner, "
        "who knows the task and remembers each past target, but is not told the hidden prior."
    )
    summary = condition_table(run_table(results))
    return table_exhibit("scores", "Against the optimum", caption, summary, shown_scores(summary))


def _gains(conditions: list[BlockCondition]) -> Exhibit:
    caption = (
        "A share of 1 is the ideal learner, and 0 the best agent that treats every trial as the "
        "first. A network whose state is wiped starts each trial as it starts a block."
    )
    tables = pd.concat({each.name: each.gains for each in conditions}, names=["condition"])
    return table_exhibit("gains", "The gain from learning", caption, tables.reset_index(level=0))


def _by_position(conditions: list[BlockCondition]) -> list[Exhibit]:
    caption = "The dashed line is what an otherwise perfect agent loses by ignoring past trials."
    panels: Panels = {}
    tables = {}
    for each in conditions:
        own = each.over_seeds(analyses.regret_by_position, "position", "regret")
        ideal = analyses.ideal_learning(each.task)
        panels[each.name] = partial(figures.draw_regret_by_position, table=own, ideal=ideal)
        tables[each.name] = own.merge(ideal[["position", "gain"]])
    return panel_exhibits("regret_by_position", "Regret through the block", caption, panels, tables)


def _since_a_switch(conditions: list[BlockCondition]) -> list[Exhibit]:
    caption = (
        "The first trial under a new prior is 0. The ideal learner is not told of a switch either, "
        "so regret rises only if the agent adapts faster or more slowly than it should."
    )
    tables = {
        each.name: each.over_seeds(analyses.regret_since_switch, "trials_since_switch", "regret")
        for each in conditions
    }
    panels: Panels = {
        name: partial(figures.draw_regret_since_switch, table=table)
        for name, table in tables.items()
        if len(table)
    }
    return panel_exhibits("regret_since_switch", "Regret after a switch", caption, panels, tables)


def _by_prior(conditions: list[BlockCondition]) -> list[Exhibit]:
    caption = "The more that past targets favour one side, the less a sample is worth."
    panels: Panels = {}
    tables = {}
    for each in conditions:
        own = each.over_seeds(analyses.choices_by_prior, "prior_log10", "samples")
        played = evaluate(solution_of(each.task).policy, each.task, _TRIALS_PLAYED)
        ideal = analyses.choices_by_prior(played.trials, each.task)
        panels[each.name] = partial(figures.draw_choices_by_prior, table=own, ideal=ideal)
        tables[each.name] = pd.concat([own.assign(series="agent"), ideal.assign(series="ideal")])
    return panel_exhibits("choices_by_prior", "Sampling, by the prior", caption, panels, tables)


def _starting_points(conditions: list[BlockCondition]) -> list[Exhibit]:
    caption = (
        "The policy's odds of B against A, before a trial's first sample. Nothing is fitted. A "
        "policy is sharper than a belief, so the slope need not be 1. Bands hold the middle 95% of "
        "trials, and are widened to the interval across seeds."
    )
    panels: Panels = {}
    tables = {}
    for each in conditions:
        means = {
            name: across_seeds(own, ["prior_log10"], "lean_log10")
            for name, own in each.starting_points.items()
        }
        panels[each.name] = partial(
            figures.draw_starting_points, table=means["trained"], untrained=means["untrained"]
        )
        tables[each.name] = pd.concat(means, names=["network"]).reset_index(level=0)
    return panel_exhibits("starting_points", "Where a trial starts", caption, panels, tables)
