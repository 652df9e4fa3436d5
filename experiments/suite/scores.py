"""The scores in a folder, as tables and a figure."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from hetevidence_gym.checks import InputError, path_value
from hetevidence_gym.describing import notebook_html
from hetevidence_gym.experiments.analyses.intervals import across_seeds
from hetevidence_gym.experiments.figures.suite import profile_figure
from hetevidence_gym.experiments.suite.runs import AgentFolder
from hetevidence_gym.experiments.trials.intervals import Z95
from hetevidence_gym.experiments.trials.spreadsheet import unescaped
from hetevidence_gym.suite import ENVS

FAILURES = "failures.csv"
_RUN_COLUMNS = ["agent", "env", "seed", "score", "score_se", "regret", "unfinished", "seconds"]


def _by_env(runs: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for _, own in runs.groupby(["agent", "env"], sort=False):
        half = Z95 * own["score_se"]
        own = own.assign(low=own["score"] - half, high=own["score"] + half)
        rows.append(
            across_seeds([own[k : k + 1] for k in range(len(own))], ["agent", "env"], "score")
        )
    columns = ["agent", "env", "score", "low", "high", "seeds", "regret", "unfinished", "seconds"]
    table = pd.concat(rows, ignore_index=True)[columns] if rows else pd.DataFrame(columns=columns)
    table = table.astype(dict.fromkeys(("score", "low", "high", "regret", "seconds"), float))
    return table.assign(high=table["high"].clip(upper=table["score"].clip(lower=1)))


def _errors_in(path: Path) -> dict[str, str]:
    """By run. The file only words the failures, so it may be missing or empty."""
    try:
        told = pd.read_csv(path, dtype=str, keep_default_na=False)
        return dict(zip(told["run"], unescaped(told["error"]), strict=True))
    except (FileNotFoundError, KeyError, ValueError):
        return {}


def stored_baselines() -> pd.DataFrame:
    """A row a run. docs/suite.md has the command that made them."""
    return pd.read_csv(Path(__file__).with_name("baselines.csv"))


@dataclass(frozen=True)
class Scores:
    """Of every agent that was scored into one folder.

    Attributes:
        runs: A row for each agent, env and seed.
        failures: The same for each run that has no score, with its `error`.
        notes: What a score assumes, and any sign that it does not hold.
    """

    runs: pd.DataFrame
    failures: pd.DataFrame
    notes: list[str]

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
        return cls(
            pd.DataFrame(runs, columns=_RUN_COLUMNS),
            pd.DataFrame(failures, columns=["agent", "env", "seed", "error"]),
            notes,
        )

    @property
    def table(self) -> pd.DataFrame:
        """A row for each agent and env: the mean over seeds, with its 95% interval."""
        return _by_env(self.runs)

    @property
    def baselines(self) -> pd.DataFrame:
        """The same for the stored baselines, on the envs that were tried here."""
        stored, tried = stored_baselines(), {*self.runs["env"], *self.failures["env"]}
        return _by_env(
            stored[stored["env"].isin(tried)].assign(agent=stored["agent"] + " (stored)")
        )

    @property
    def overall(self) -> pd.DataFrame:
        """Each agent's mean over the `envs` that it has a score on, and how many it `failed`."""
        table = pd.concat([self.table, self.baselines])
        means = table.groupby("agent", sort=False).agg(
            score=("score", "mean"), envs=("env", "size"), seconds=("seconds", "mean")
        )
        failed = self.failures.groupby("agent")["env"].nunique()
        return means.assign(failed=failed.reindex(means.index, fill_value=0)).reset_index()

    def figure(self) -> Figure:
        """The profile: each agent's score by ability, beside the stored baselines."""
        table = pd.concat([self.table.assign(stored=False), self.baselines.assign(stored=True)])
        envs = table["env"].map(ENVS)
        levels, abilities = [each.level for each in envs], [each.ability for each in envs]
        return profile_figure(table.assign(level=levels, ability=abilities))

    def by_agent(self) -> pd.DataFrame:
        """`table` and `baselines` as text for a reader, with a column an agent."""
        table = pd.concat([self.table, self.baselines])
        cells = {
            (row.env, row.agent): f"{row.score:z.3f} ({row.low:z.2f} to {row.high:z.2f})"
            for row in table.itertuples()
        }
        for row in self.failures.itertuples():
            cells.setdefault((row.env, row.agent), "failed")
        agents = list(
            dict.fromkeys([*self.runs["agent"], *self.failures["agent"], *table["agent"]])
        )
        envs = [name for name in ENVS if any((name, agent) in cells for agent in agents)]
        columns = {agent: [cells.get((env, agent), "") for env in envs] for agent in agents}
        return pd.DataFrame(columns, pd.Index(envs, name="env")).reset_index(allow_duplicates=True)

    def _repr_html_(self) -> str:
        overall = dict(zip(self.overall["agent"], self.overall["score"], strict=True))
        return notebook_html("Mean score", overall, self.notes) + self.by_agent().to_html(
            index=False
        )
