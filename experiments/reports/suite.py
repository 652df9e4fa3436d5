"""The page of a folder of scores."""

from pathlib import Path

import pandas as pd

from hetevidence_gym.experiments.figures.suite import score_by_size, score_by_steps
from hetevidence_gym.experiments.reports.page import (
    HEADLINE,
    Exhibit,
    Page,
    figure_exhibit,
    table_exhibit,
)
from hetevidence_gym.experiments.reports.wording import listed
from hetevidence_gym.experiments.training.suite.entrants import FOIL
from hetevidence_gym.experiments.training.suite.runs import ends_of_the_scale
from hetevidence_gym.experiments.training.suite.scores import STORED, Scores, with_sizes
from hetevidence_gym.suite import ABILITIES, ENVS, EXTRA_ENVS

_MOST_OVERRUN = 1.1  # of the budget, since a learner finishes its batch


def failure_lines(scores: Scores) -> list[str]:
    """One for each agent, env and error."""
    groups = scores.failures.groupby(["agent", "env", "error"], sort=False)["seed"]
    return [
        f"{agent} has no score on {env} with seed {', '.join(map(str, seeds))}: {error}"
        for (agent, env, error), seeds in groups
    ]


def _cautions(scores: Scores) -> list[str]:
    sentences = []
    for agent, own in scores.table.groupby("agent", sort=False):
        if (spent := (own["steps"] / own["budget"]).max()) > _MOST_OVERRUN:
            sentences.append(f"{agent} took up to {spent:.1f} times its budget of steps.")
        if not own["steps"].any():
            sentences.append(
                f"No steps of {agent} were counted. It did not train, or did so in other processes."
            )
        if len(endless := own["env"][own["unfinished"] > 0]):
            sentences.append(
                f"{agent} had to be cut off in some trials, so its true score is lower on: "
                f"{listed(endless, len(ENVS))}."
            )
        if own["seeds"].min() == 1:
            sentences.append(
                f"With one seed, an interval of {agent} leaves out how training varies."
            )
    return sentences


def _envs(names: pd.Series) -> pd.DataFrame:
    rows = [
        (env.id, ABILITIES[env.ability].foil, *ends_of_the_scale(env.task), env.task.described())
        for name, env in (ENVS | EXTRA_ENVS).items()
        if name in set(names)
    ]
    return pd.DataFrame(rows, columns=["env", "its foil", "blind", "optimum", "task"])


def _figures(scores: Scores, table: pd.DataFrame) -> list[Exhibit]:
    by_size = (
        "Each point is an agent that was trained at that size. Bars are 95% intervals. Here and "
        "below, a score under the axis is drawn on it. The foil is the best simple policy that "
        "lacks the ability. The baselines see only the stimuli and share one learner; of them, "
        "only ours has aids to exploring."
    )
    when_longer = (
        "Each point is an agent that was trained at the size before. Tracking is left out, since "
        "its actions differ with its size."
    )
    learning = "The mean over an ability's sizes and seeds, exploring included."
    table = with_sizes(table)
    longer = table.dropna(subset="longer")
    longer = longer[longer["agent"] != FOIL + STORED]
    sizes = [ENVS[name].longer.size for name in longer["env"]]  # type: ignore[union-attr]
    longer = longer[["agent", "ability"]].assign(size=sizes, score=longer["longer"])
    curves = with_sizes(scores.curves.merge(scores.runs[["agent", "env", "seed", "budget"]]))
    point = (curves["steps"] / curves["budget"] * 10 - 0.75).round().rename("point")
    curves = curves.groupby(["agent", "ability", point], sort=False)[["steps", "score"]].mean()
    curves = curves.reset_index().sort_values("point", kind="stable").drop(columns="point")
    drawn = (
        ("profile", "Score against size", by_size, score_by_size, table),
        ("longer", "Longer than it was trained on", when_longer, score_by_size, longer),
        ("learning", "While it trained", learning, score_by_steps, curves),
    )
    return [
        figure_exhibit(name, title, caption, draw(rows), rows)
        for name, title, caption, draw, rows in drawn
        if len(rows)
    ]


def write_page(scores: Scores, folder: Path) -> Path:
    page, table = (
        Page("Scores on the HetEvidence suite"),
        pd.concat([scores.table, scores.baselines]),
    )
    page.summary = [
        "A score of 1 is the exact optimum, and 0 is the best policy that sees nothing.",
        *scores.verdict,
    ]
    if scores.table.groupby("agent")["env"].agg(frozenset).nunique() > 1:
        page.summary.append("The agents played different envs, so compare them env by env.")
    page.notices, page.notes = failure_lines(scores), _cautions(scores) + scores.notes
    mean = (
        "A mean is over the envs that the agent has a score on. Steps and seconds are one run's "
        "training. The stored baselines were timed on another machine."
    )
    earned = "What a trial earns at the two ends of the scale."
    figures, shown = _figures(scores, table), scores.by_agent()
    page.sections = {
        HEADLINE: figures[:1],
        "Scores": [
            table_exhibit("overall", "Over all envs", mean, scores.overall),
            *figures[1:],
            table_exhibit("scores", "Each env", "With 95% intervals.", table, shown),
        ],
        "The envs": [table_exhibit("envs", "The tasks", earned, _envs(shown.iloc[:, 0]))],
    }
    return page.write(folder)
