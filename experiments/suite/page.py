"""The page of a folder of scores."""

from pathlib import Path

import pandas as pd

from hetevidence_gym.experiments.reports.page import Page, figure_exhibit, table_exhibit
from hetevidence_gym.experiments.reports.wording import listed
from hetevidence_gym.experiments.suite.scale import ends_of_the_scale
from hetevidence_gym.experiments.suite.scores import Scores
from hetevidence_gym.suite import ENVS, VERSION


def failure_lines(scores: Scores) -> list[str]:
    """One for each agent, env and error."""
    groups = scores.failures.groupby(["agent", "env", "error"], sort=False)["seed"]
    return [
        f"{agent} has no score on {env} with seed {', '.join(map(str, seeds))}: {error}"
        for (agent, env, error), seeds in groups
    ]


def _findings(scores: Scores) -> list[str]:
    sentences = []
    for agent, own in scores.table.groupby("agent", sort=False):
        best, worst = own.loc[own["score"].idxmax()], own.loc[own["score"].idxmin()]
        if best["score"] - worst["score"] > 0.01:
            sentences.append(
                f"{agent} did best on {best['env']} ({best['score']:z.2f}), and worst on "
                f"{worst['env']} ({worst['score']:z.2f})."
            )
        if len(blind := own["env"][own["low"] < 0.001]):
            sentences.append(
                f"{agent} is not shown to beat never sampling on: {listed(blind, 18)}."
            )
        if len(endless := own["env"][own["unfinished"] > 0]):
            sentences.append(
                f"{agent} had to be cut off in some trials, so its true score is lower on: "
                f"{listed(endless, 18)}."
            )
        if own["seeds"].min() == 1:
            sentences.append(
                f"With one seed, an interval of {agent} leaves out how training varies."
            )
    return sentences


def _envs(names: pd.Series) -> pd.DataFrame:
    rows = [
        (ENVS[name].id, *ends_of_the_scale(ENVS[name].task), ENVS[name].task.described())
        for name in names
    ]
    return pd.DataFrame(rows, columns=["env", "never sampling earns", "the optimum earns", "task"])


def write_page(scores: Scores, folder: Path) -> Path:
    page = Page(f"Scores on the HetEvidence suite, version {VERSION}")
    shown, overall = scores.by_agent(), scores.overall
    means = "; ".join(
        f"{row.agent} {row.score:z.2f} on {row.envs}"
        + (f", with failures on {row.failed}" if row.failed else "")
        for row in overall.itertuples()
    )
    page.summary = [
        "A score of 1 is the exact optimum, and 0 is the best policy that never samples. Each "
        f"agent's mean, and on how many of the {len(ENVS)} envs: {means}."
    ]
    if scores.table.groupby("agent")["env"].agg(frozenset).nunique() > 1:
        page.summary.append("The agents played different envs, so compare them env by env.")
    page.notices, page.findings, page.notes = failure_lines(scores), _findings(scores), scores.notes
    table = pd.concat([scores.table, scores.baselines])
    profile = (
        "Lines are 95% intervals across seeds. Open markers are the stored baselines. A score "
        "below the axis is drawn at its end."
    )
    mean = (
        "A mean is over the envs that the agent has a score on. Seconds are "
        "one run's training. The stored baselines were timed on another machine."
    )
    earned = "What is earned is a trial's return or, in the rate envs, reward a second."
    figure = figure_exhibit("profile", "The profile", profile, scores.figure(), table)
    page.sections = {
        "Scores": [
            figure,
            table_exhibit("overall", "Over all envs", mean, overall),
            table_exhibit("scores", "Each env", "With 95% intervals.", table, shown),
        ],
        "The envs": [
            table_exhibit("envs", "The ends of the scale", earned, _envs(shown.iloc[:, 0]))
        ],
    }
    return page.write(folder)
