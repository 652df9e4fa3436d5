"""The report on blocks of trials, for networks or any other agent."""

from functools import partial

import numpy as np
import pandas as pd

from hetevidence_gym.experiments import analyses, figures
from hetevidence_gym.experiments.core.evaluate import evaluate
from hetevidence_gym.experiments.core.scoring import solution_of
from hetevidence_gym.experiments.reports.layout import SCORES, Job, Layout, told
from hetevidence_gym.experiments.reports.measures import (
    ConditionTables,
    MeanOverSeeds,
    Measure,
    StoredRun,
    each_seed,
    of_network,
    of_optimal_trials,
    of_trials,
    stacked,
)
from hetevidence_gym.experiments.reports.network_panels import NETWORK
from hetevidence_gym.experiments.reports.page import Page, table_exhibit
from hetevidence_gym.experiments.reports.panels import Panel
from hetevidence_gym.experiments.reports.task_words import block_task_sentences
from hetevidence_gym.experiments.reports.wording import span

_LEARNING, _TRIALS_PLAYED = "Learning within a block", 20_000


def _gains(run: StoredRun) -> pd.DataFrame:
    score = run.result.headline
    regrets = {"share_of_gain": score["regret"]}
    if run.result.has_agent:
        wipe, greedy = analyses.wiped_between_trials(run.agent), score.get("actions") == "greedy"
        wiped = evaluate(run.agent, run.task, _TRIALS_PLAYED, greedy=greedy, intervene=wipe)
        regrets["with_its_state_wiped"] = wiped.regret
    return pd.DataFrame([regrets]).map(solution_of(run.task).share_of_gain)


def _starts(run: StoredRun) -> pd.DataFrame:
    return analyses.starting_points(run.steps)


def _untrained_starts(run: StoredRun) -> pd.DataFrame:
    return _starts(run.untrained)


def _slopes(run: StoredRun) -> pd.DataFrame:
    def slope(table: pd.DataFrame) -> float:
        if len(table) < 2:
            return np.nan
        weights = np.sqrt(table["count"])
        return float(np.polyfit(table["prior_log10"], table["lean_log10"], 1, w=weights)[0])

    own, control = run.table(_starts), run.table(_untrained_starts)
    return pd.DataFrame([{"trained": slope(own), "untrained": slope(control)}])


_GAINS, _SLOPES = (
    Measure("gains", _gains, each_seed),
    Measure("slopes", _slopes, each_seed, of_network),
)
_BY_PRIOR = MeanOverSeeds(["prior_log10"], "lean_log10")
_PANELS = [
    Panel(
        "regret_by_position",
        _LEARNING,
        "Regret through the block",
        "The dashed line is what an otherwise perfect agent loses by ignoring past trials.",
        figures.draw_regret_by_position,
        (
            of_trials(analyses.regret_by_position, MeanOverSeeds(["position"], "regret")),
            Measure("ideal_learning", lambda run: analyses.ideal_learning(run.task)),
        ),
    ),
    Panel(
        "regret_since_switch",
        _LEARNING,
        "Regret after a switch",
        "The first trial under a new prior is 0. The ideal learner is not told of a switch either, "
        "so regret rises only if the agent adapts faster or more slowly than it should.",
        figures.draw_regret_since_switch,
        (
            of_trials(
                analyses.regret_since_switch, MeanOverSeeds(["trials_since_switch"], "regret")
            ),
        ),
    ),
    Panel(
        "choices_by_prior",
        _LEARNING,
        "Sampling, by the prior",
        "The more that past targets favour one side, the less a sample is worth.",
        figures.draw_choices_by_prior,
        (
            of_trials(analyses.choices_by_prior, MeanOverSeeds(["prior_log10"], "samples")),
            of_optimal_trials(analyses.choices_by_prior),
        ),
    ),
    Panel(
        "starting_points",
        NETWORK,
        "Where a trial starts",
        "The policy's odds of B against A, before a trial's first sample. Nothing is fitted. A "
        "policy is sharper than a belief, so the slope need not be 1. Bands hold the middle 95% of "
        "trials, and are widened to the interval across seeds.",
        figures.draw_starting_points,
        (
            Measure("starting_points", _starts, _BY_PRIOR, of_network),
            Measure("untrained", _untrained_starts, _BY_PRIOR, of_network),
        ),
    ),
]


class BlockLayout(Layout):
    panels = (*_PANELS, *Layout.panels)
    regret_caption = (
        "Regret is the expected return that a trial's actions gave up against the ideal learner, "
        "who knows the task and remembers each past target, but is not told the hidden prior."
    )

    def measures(self) -> list[Measure]:
        return [_GAINS, _SLOPES, *super().measures()]

    def exhibits(self, conditions: list[ConditionTables]) -> list[tuple[str, Job]]:
        caption = (
            "A share of 1 is the ideal learner, and 0 the best agent that treats every trial as "
            "the first. A network whose state is wiped starts each trial as it starts a block."
        )
        table = stacked(conditions, _GAINS)
        gains = partial(table_exhibit, "gains", "The gain from learning", caption, table)
        return [*super().exhibits(conditions), (SCORES, gains)]

    def words(self, page: Page, conditions: list[ConditionTables]) -> None:
        for say in (_without_memory, _lean, _never_sampling):
            page.findings += told(conditions, say)
        super().words(page, conditions)
        page.task = " ".join(told(conditions, lambda each: block_task_sentences(each.task)))
        page.summary = told(conditions, partial(_gain_taken, self.who))


def _percent(shares: pd.Series) -> str:
    return f"{span(100 * shares, 0)}%"


def _gain_taken(who: str, condition: ConditionTables) -> str:
    ideal, shares = solution_of(condition.task), condition[_GAINS]["share_of_gain"]
    if shares.isna().any():
        return (
            f"nothing can be gained from past trials. The optimum earns {ideal.value:.4g} a trial."
        )
    return (
        f"an ideal learner earns {ideal.value:.4g} a trial, and the best agent that ignores past "
        f"trials earns {ideal.value_ignoring_the_past:.4g}. Of that gain, {who} took "
        f"{_percent(shares)}."
    )


def _never_sampling(condition: ConditionTables) -> str:
    value = solution_of(condition.task).value_never_sampling
    return f"an ideal learner who never sampled would earn {value:.4g}."


def _without_memory(condition: ConditionTables) -> str | None:
    wiped = condition[_GAINS].get("with_its_state_wiped")
    if wiped is None or wiped.isna().any():
        return None
    return f"with the state wiped between trials, the share of the gain is {_percent(wiped)}."


def _lean(condition: ConditionTables) -> str | None:
    if not condition.has(_SLOPES):
        return None
    slopes = condition[_SLOPES]
    follows = slopes["trained"].min() > slopes["untrained"].abs().max() + 0.1
    return (
        f"before a trial's first sample, the policy's log odds of B rise by "
        f"{span(slopes['trained'])} for each unit of the ideal prior's, against "
        f"{span(slopes['untrained'])} untrained. So its starting point "
        f"{'follows' if follows else 'is not shown to follow'} the prior."
    )
