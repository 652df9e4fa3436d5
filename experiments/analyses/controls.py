"""Any analysis of a network, over several seeds, beside controls that differ in one thing each."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.checks import InputError, is_list, known_keys, seed_value, whole
from hetevidence_gym.env import HetEvidenceEnv
from hetevidence_gym.experiments.analyses.blocks import starting_points
from hetevidence_gym.experiments.analyses.dynamics import slow_points, stimulus_moves
from hetevidence_gym.experiments.analyses.interventions import (
    causal_push,
    random_turns,
    unit_lesions,
)
from hetevidence_gym.experiments.analyses.states import (
    aligned_to_decision,
    critic_values,
    linear_readout,
    states_in,
)
from hetevidence_gym.experiments.core.evaluate import evaluate
from hetevidence_gym.experiments.core.intervals import means
from hetevidence_gym.experiments.core.networks import is_our_network
from hetevidence_gym.experiments.core.replay import replay
from hetevidence_gym.experiments.core.runs import networks_in
from hetevidence_gym.protocol import AnyTask

TRAINED, UNTRAINED, SHUFFLED = "trained", "untrained", "shuffled labels"
RANDOM, RANDOM_AS_STATES_VARY = "random directions", "random, as the state varies"
_OFFERED = ("agent", "network", "task", "trials", "steps", "points", "turn")
_LABELS = "^(step|evidence_log10|log10_odds|ideal_prior_b|belief_.*|condition|optimal_value)$"
# The columns that identify a row of each built-in analysis, and the one that is compared.
_COLUMNS: dict[Callable[..., Any], tuple[list[str], str]] = {
    linear_readout: (["quantity"], "r2"),
    critic_values: (["evidence_log10"], "value"),
    aligned_to_decision: (["trials", "sample"], "sd"),
    causal_push: (["axis", "push"], "change_in_p_stop"),
    slow_points: (["point"], "eigenvalue"),
    stimulus_moves: (["stimulus", "true_log10"], "move_log10"),
    unit_lesions: (["units"], "added_regret"),
    starting_points: (["prior_log10"], "lean_log10"),
}


def untrained_like(agent: Any, seed: int | None = None, task: AnyTask | None = None) -> Any:
    """The same architecture with new weights: by default, those that its training began from."""
    env = HetEvidenceEnv(task=task or agent.task)
    seed = (agent.seed or 0) if seed is None else seed
    if is_our_network(agent):
        return type(agent)(agent.policy_class, env, seed=seed, **asdict(agent.settings))
    return type(agent)(agent.policy_class, env, seed=seed, policy_kwargs=agent.policy_kwargs)


@dataclass(frozen=True)
class _Case:
    """What an analysis may ask for. Each part is made on first use."""

    agent: Any
    task: Any
    trials: pd.DataFrame
    recorded: pd.DataFrame | None  # its steps, if it played these trials itself

    @property
    def network(self) -> Any:
        return self.agent

    @cached_property
    def steps(self) -> pd.DataFrame:
        if self.recorded is not None:
            return self.recorded
        return replay(self.agent, self.trials, self.task)

    @cached_property
    def points(self) -> pd.DataFrame:
        return slow_points(self.agent, self.steps, self.task)


def _shuffled(steps: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    order = rng.permutation(len(steps))
    return steps.assign(
        **{name: steps[name].to_numpy()[order] for name in steps.filter(regex=_LABELS)}
    )


def _controls(
    case: _Case, wanted: Sequence[str], draws: int, rng: np.random.Generator
) -> Iterator[tuple[str, _Case, dict[str, Any]]]:
    """Each one's name, its case, and the arguments that it replaces."""
    for _ in range(draws):
        fresh = untrained_like(case.agent, int(rng.integers(2**31)), case.task)
        yield UNTRAINED, replace(case, agent=fresh, recorded=None), {}
        if "steps" in wanted:
            yield SHUFFLED, case, {"steps": _shuffled(case.steps, rng)}
        if "turn" in wanted:
            states = states_in(case.steps, memory="points" in wanted)
            for name in (RANDOM, RANDOM_AS_STATES_VARY):
                (turn,) = random_turns(states, rng, 1, name == RANDOM_AS_STATES_VARY)
                yield name, case, {"turn": turn}


def _networks_in(folder: Path, condition: str | None) -> list[Any]:
    from hetevidence_gym.agents import load_agent

    places = networks_in(folder)
    names = list(dict.fromkeys(entry.condition for entry in places))
    if condition is None and len(names) > 1:
        raise InputError(f"{folder} has several conditions; name one of {', '.join(names)}")
    known_keys("condition", [wanted := condition or names[0]], names)
    return [load_agent(place) for entry, place in places.items() if entry.condition == wanted]


def _as_table(found: Any, by: list[str], value: str) -> pd.DataFrame:
    if isinstance(found, dict):
        found = pd.DataFrame({by[0]: list(found), value: list(found.values())})
    elif not isinstance(found, pd.DataFrame):
        found = pd.DataFrame({by[0]: [value], value: [float(found)]})
    known_keys("column", [*by, value], list(found))
    return found[[*by, value]]


def _summary(rows: pd.DataFrame, by: list[str], value: str) -> pd.DataFrame:
    """`rows` has one for each seed, draw and row of the analysis."""
    trained = rows[rows["network"] == TRAINED].drop(columns="network")
    rows = rows.merge(trained.rename(columns={value: "trained"}), how="left", on=[*by, "seed"])
    is_control = (rows["network"] != TRAINED) & rows["trained"].notna() & rows[value].notna()
    as_large = rows[value] * np.sign(rows["trained"]) >= rows["trained"].abs()
    rows["share_as_large"] = as_large.astype(float).where(is_control)
    keys = ["network", *by]
    by_seed = rows.groupby([*keys, "seed"], sort=False).mean().reset_index()
    table = means({key: by_seed[key] for key in keys}, by_seed[value], value)
    shares = by_seed.groupby(keys, sort=False)["share_as_large"].mean().reset_index()
    table = shares.merge(table).rename(columns={"count": "seeds"})
    return table[[*keys, value, "low", "high", "seeds", "share_as_large"]]


def with_controls(
    analysis: Callable[..., Any],
    networks: str | Path | Sequence[Any],
    *,
    condition: str | None = None,
    task: AnyTask | None = None,
    by: Sequence[str] | None = None,
    value: str | None = None,
    trials: int = 2_000,
    draws: int = 5,
    seed: int = 0,
) -> pd.DataFrame:
    """Run an analysis on each network, and on matched controls for each.

    The column `network` says which: trained; untrained, on the same trials; shuffled labels, if the
    analysis takes `steps`; and two kinds of random directions, if it takes `turn`. `low` and `high`
    are 95% across seeds. `share_as_large` is how often a control went as far as its own trained
    network, in the same direction.

    For example, `with_controls(linear_readout, models)`.

    Args:
        analysis: Gets whichever of `agent`, `task`, `trials`, `steps`, `points` and `turn` it
            names. It returns a table, a dict of numbers, or a number.
        networks: A sweep's folder, with `condition` if it has several, or a list of agents.
        task: By default, each network's own.
        by: For a table of your own, the columns that identify a row.
        value: And the column to compare.
        trials: How many each trained network plays.
        draws: Of each control, for each network.
    """
    if isinstance(networks, str | Path):
        networks = _networks_in(Path(networks), condition)
    if not is_list(networks) or not len(networks):
        raise InputError("networks must be a sweep's folder, or a list of trained agents")
    usual_by, usual_value = _COLUMNS.get(analysis, (["measure"], "value"))
    by, value = [by] if isinstance(by, str) else list(by or usual_by), value or usual_value
    parameters = inspect.signature(analysis).parameters.values()
    # `trials` with a default is a count, as in `unit_lesions`.
    wanted = [p.name for p in parameters if p.default is p.empty or p.name == "turn"]
    known_keys("argument of the analysis", wanted, _OFFERED)
    draws, rng, tables = (
        whole("draws", draws, 1, 1_000),
        np.random.default_rng(seed_value(seed)),
        [],
    )
    for index, agent in enumerate(networks):
        if (own_task := task or getattr(agent, "task", None)) is None:
            raise InputError("this agent does not know its task, so give task=")
        played = evaluate(agent, own_task, trials, seed, record=is_our_network(agent))
        trained = _Case(agent, own_task, played.trials, played.steps)
        controls = _controls(trained, wanted, draws, rng)
        for name, case, changed in itertools.chain([(TRAINED, trained, {})], controls):
            arguments = {key: getattr(case, key) for key in wanted if key != "turn"}
            if "turn" in wanted:
                arguments["turn"] = lambda moves: moves
            found = analysis(**arguments | changed)
            if analysis is critic_values and by == usual_by:
                by = [found.columns[0]]  # a kind of task that keeps no sum has confidence
            table = _as_table(found, by, value)
            tables.append(table.assign(network=name, seed=index))
    return _summary(pd.concat(tables, ignore_index=True), by, value)
