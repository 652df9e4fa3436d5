"""The scores in a folder, as tables, a figure and a verdict."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from hetevidence_gym.checks import InputError, path_value
from hetevidence_gym.describing import in_words, notebook_html
from hetevidence_gym.experiments.core.intervals import Z95, across_seeds
from hetevidence_gym.experiments.core.spreadsheet import unescaped
from hetevidence_gym.experiments.figures.suite import score_by_size
from hetevidence_gym.experiments.training.suite.entrants import FOIL
from hetevidence_gym.experiments.training.suite.runs import AgentFolder
from hetevidence_gym.suite import ENVS

FAILURES, STORED, STRONG = "failures.csv", " (stored)", 0.75
_MEANS = ["regret", "unfinished", "seconds", "budget", "steps", "longer"]
_RUN_COLUMNS = ["agent", "env", "seed", "score", "score_se", *_MEANS]


def _by_env(runs: pd.DataFrame) -> pd.DataFrame:
    rows, half = [], Z95 * runs["score_se"]
    runs = runs.assign(low=runs["score"] - half, high=runs["score"] + half)
    for _, own in runs.groupby(["agent", "env"], sort=False):
        seeds = [own[k : k + 1] for k in range(len(own))]
        rows.append(across_seeds(seeds, ["agent", "env"], "score").assign(**own[_MEANS].mean()))
    columns = ["agent", "env", "score", "low", "high", "seeds", *_MEANS]
    table = pd.concat(rows, ignore_index=True)[columns] if rows else pd.DataFrame(columns=columns)
    table = table.astype(dict.fromkeys(("score", "low", "high", *_MEANS), float))
    return table.assign(high=table["high"].clip(upper=table["score"].clip(lower=1)))


def with_sizes(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of envs that have a size, in order, with the columns `ability` and `size`."""
    sizes = [(env.name, env.ability, env.size) for env in ENVS.values()]
    return pd.DataFrame(sizes, columns=["env", "ability", "size"]).merge(table)


def _errors_in(path: Path) -> dict[str, str]:
    """By run. The file only words the failures, so it may be missing or empty."""
    try:
        told = pd.read_csv(path, dtype=str, keep_default_na=False)
        return dict(zip(told["run"], unescaped(told["error"]), strict=True))
    except (FileNotFoundError, KeyError, ValueError):
        return {}


def stored_baselines() -> pd.DataFrame:
    """A row a run. benchmarks/baselines.py made them."""
    return pd.read_csv(Path(__file__).with_name("baselines.csv"))


@dataclass(frozen=True)
class Scores:
    """Of every agent that was scored into one folder.

    Attributes:
        runs: A row for each agent, env and seed. `steps` were counted in training, against a
            `budget`. `longer` is the score at the next size, which it was not trained on.
        failures: The same for each run that has no score, with its `error`.
        notes: What a score assumes, and any sign that it does not hold.
        curves: What each run earned while it trained, as a `score` after so many `steps`.
    """

    runs: pd.DataFrame
    failures: pd.DataFrame
    notes: list[str]
    curves: pd.DataFrame

    @classmethod
    def load(cls, folder: str | Path, first: str | None = None) -> "Scores":
        """Returns the scores in `folder`, with the agent named `first` in the first rows."""
        if not (agents := AgentFolder.all_in(path_value("folder", folder))):
            raise InputError(f"{folder} holds no scores")
        runs, failures, notes = [], [], []
        for agent in sorted(agents, key=lambda each: each.title != first):
            (finished, lacking), errors = agent.survey(), _errors_in(agent.path / FAILURES)
            runs += [stored.record | {"agent": agent.title} for _, stored in finished]
            failures += [
                (agent.title, entry.condition, entry.seed, errors.get(str(entry), problem))
                for entry, problem in lacking.items()
            ]
            if len({stored.record["code"] for _, stored in finished}) > 1:
                notes.append(f"the code of {agent.title} changed between its runs")
        notes += dict.fromkeys(f"{run['agent']}: {note}" for run in runs for note in run["notes"])
        points = [(r["agent"], r["env"], r["seed"], *point) for r in runs for point in r["curve"]]
        return cls(
            pd.DataFrame(runs, columns=_RUN_COLUMNS).astype({"budget": float, "steps": float}),
            pd.DataFrame(failures, columns=["agent", "env", "seed", "error"]),
            notes,
            pd.DataFrame(points, columns=["agent", "env", "seed", "steps", "score"]),
        )

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each agent and env: the mean over seeds, with its 95% interval."""
        return _by_env(self.runs)

    @cached_property
    def baselines(self) -> pd.DataFrame:
        """The same for the foil and the stored baselines, on the envs that were tried here.

        They have the stored budget that is nearest to the first agent's.
        """
        stored, tried = stored_baselines(), {*self.runs["env"], *self.failures["env"]}
        budgets = stored["budget"].dropna().unique()
        own = next(iter(self.runs["budget"].dropna()), budgets.max())
        nearest = min(budgets, key=lambda each: max(each / own, own / each))
        is_shown = stored["env"].isin(tried) & (stored["budget"].fillna(nearest) == nearest)
        return _by_env(stored[is_shown].assign(agent=lambda each: each["agent"] + STORED))

    @property
    def overall(self) -> pd.DataFrame:
        """Each agent's mean over the `envs` that it has a score on, and how many it `failed`."""
        table = pd.concat([self.table, self.baselines])
        means = table.groupby("agent", sort=False).agg(
            score=("score", "mean"),
            envs=("env", "size"),
            steps=("steps", "mean"),
            seconds=("seconds", "mean"),
        )
        failed = self.failures.groupby("agent")["env"].nunique()
        means = means.assign(failed=failed.reindex(means.index, fill_value=0))
        return means.round({"steps": 0}).astype({"steps": "Int64"}).reset_index()

    @property
    def verdict(self) -> list[str]:
        """Sentences on the first agent: its rank, and where it is strong and weak."""
        table, stored = with_sizes(self.table), self.baselines
        if table.empty or (agent := self.runs["agent"].iloc[0]) not in set(table["agent"]):
            return []
        own, stored = table[table["agent"] == agent], stored[stored["env"].isin(ENVS)]
        by_agent = stored.pivot(index="env", columns="agent", values="score").reindex(own["env"])
        foil, mean = by_agent.pop(FOIL + STORED).to_numpy(), own["score"].mean()
        rivals = by_agent.mean().sort_values(ascending=False).rename(lambda x: x[: -len(STORED)])
        listed = ", ".join(f"{name} {each:z.2f}" for name, each in rivals.items())
        strong = own[own["score"] >= STRONG].groupby("ability", sort=False)["size"].max()
        is_weak = (own["score"] < STRONG) & (own["score"] <= foil + 0.05)
        weak = own[is_weak].groupby("ability", sort=False)["size"].min()

        def places(sizes: pd.Series, word: str) -> str:
            named = [f"{ability} ({word} {size})" for ability, size in sizes.items()]
            return f"on {in_words(named)}" if named else "nowhere"

        return [
            f"{agent} ranks {1 + (rivals > mean).sum()} of {1 + len(rivals)}, with a mean of "
            f"{mean:z.2f} on {len(own)} of the {len(ENVS)} envs. On those, with "
            f"{stored['budget'].max():,.0f} steps, the baselines have: {listed}.",
            f"It is strong, with a score of {STRONG} or more, {places(strong, 'up to size')}.",
            f"It is weak, and below or hardly above the foil, {places(weak, 'first at size')}.",
        ]

    def figure(self) -> Figure:
        """Score against size for each ability, beside the foil and the stored baselines."""
        return score_by_size(with_sizes(pd.concat([self.table, self.baselines])))

    def by_agent(self) -> pd.DataFrame:
        """`table` and `baselines` as text for a reader, with a column an agent."""
        cells = {
            (row.env, row.agent): f"{row.score:z.3f} ({row.low:z.2f} to {row.high:z.2f})"
            for row in self.table.itertuples()
        }
        for row in self.failures.itertuples():
            cells.setdefault((row.env, row.agent), "failed")
        cells |= {(row.env, row.agent): f"{row.score:z.2f}" for row in self.baselines.itertuples()}
        played, agents = ({key[part]: None for key in cells} for part in (0, 1))
        envs = [name for name in ENVS | played if name in played]
        columns = {agent: [cells.get((env, agent), "") for env in envs] for agent in agents}
        return pd.DataFrame(columns, pd.Index(envs, name="env")).reset_index(allow_duplicates=True)

    def _repr_html_(self) -> str:
        overall = dict(zip(self.overall["agent"], self.overall["score"], strict=True))
        summary = notebook_html("Mean score", overall, self.verdict + self.notes)
        return summary + self.by_agent().to_html(index=False)
