"""The bound of a decider that can be asked what it would do, so that no model need be fitted."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from gymnasium.spaces import Discrete
from scipy.optimize import isotonic_regression
from scipy.special import logit

from hetevidence_gym.actions import CHOOSE_A, CHOOSE_B, SAMPLE, SAMPLE_CAP
from hetevidence_gym.checks import InputError, flag, seed_value, whole
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.analyses.bounds import as_summed_evidence, is_lopsided
from hetevidence_gym.experiments.core.intervals import binned
from hetevidence_gym.experiments.core.networks import normaliser_of, require_same_spaces
from hetevidence_gym.experiments.core.play import seeded
from hetevidence_gym.experiments.people.fitting.bound import EITHER, SIDES
from hetevidence_gym.normative import Belief
from hetevidence_gym.task import Task, require_task

_RESAMPLES, _FEWEST_NEARBY, _SURE = 100, 10, 0.01
_Ask = Callable[[Any, Any], tuple[Floats, Any]]  # observations and states, to chances and states


def policy_bound(
    agent: Any,
    task: Task,
    last_step: int | None = None,
    sequences: int = 6_000,
    seed: int = 0,
    by_side: bool = False,
) -> pd.DataFrame:
    """Returns the summed evidence at which `agent` chooses the leading side half the time.

    There is a row for each number of samples, as from `policy_bound(model, Task(deadline=10))`.
    `bound_log10` is NaN where no sum is strong enough, as after one weak sample. `low` and `high`
    are 95% limits, or the two nearest sums if the policy jumps between them (`bracketed`).

    The agent is shown sequences, and its stops are noted but not obeyed. Obeying them would keep
    only the trials whose noise happened to be small. A sequence is replaced once its true sum has
    passed the bound, since a network was never trained on what follows.

    Args:
        agent: A network, or a decider whose `predict` has a state with a row a trial.
        last_step: By default the last before the deadline, or 12 if there is none.
        by_side: Give A's and B's apart, as `bounds_by_side` does. Without it, if the sides pay
            differently, the bound is half the distance between the two.
    """
    require_task(task)
    most = (task.deadline or SAMPLE_CAP) - 1
    usual = most if task.deadline else 12
    last = min(whole("last_step", usual if last_step is None else last_step, 0, SAMPLE_CAP), most)
    count, rng = (
        whole("sequences", sequences, 100, 10**6),
        np.random.default_rng([seed_value(seed), 5]),
    )
    dynamics, belief, ask = task.dynamics(), Belief(task), _asking(agent, task)
    hidden, origin = dynamics.start(rng, count), np.arange(count)
    sums: Any = np.zeros(count)
    # Row 0 is the data. The others resample the first sequences, each with all its copies.
    weights = np.vstack(
        [np.ones(count, np.int8), rng.poisson(1, (_RESAMPLES, count)).astype(np.int8)]
    )
    rows, had_stopped = [], np.zeros(count, bool)
    sides = SIDES if flag("by_side", by_side) or is_lopsided(task) else (EITHER,)
    with seeded(agent, seed):
        _, states = ask(task.observe(0 * hidden, hidden < 0), None)
        for step in range(1, last + 1):
            moved = dynamics.step(rng, hidden, step - 1, np.full(count, SAMPLE))
            chances, states = ask(task.observe(moved.stimulus, moved.shown), states)
            if had_stopped.sum() > 100 and not chances[had_stopped, SAMPLE].any():
                raise InputError(
                    "this decider never goes on once it has stopped; use bound_by_step"
                )
            sums = task.source.advance(sums, moved.stimulus, step - 1)
            lead = sums - belief.indifference(step)
            stops, size = (
                np.where(lead > 0, chances[:, CHOOSE_B], chances[:, CHOOSE_A]),
                np.abs(lead),
            )
            kept, bound = np.arange(count), np.full(count, np.inf)
            for side in sides * (step >= task.min_samples):
                own = side * lead >= 0
                level = pd.factorize(binned(size[own], task), sort=True)[0]
                found = _estimate(level, size[own], stops[own], weights[:, origin[own]])
                rows.append({"step": step, "side": side} | found)
                bound[own] = found.get("bound_log10", np.inf)
            passed = size > np.maximum(bound, np.quantile(size, 0.02))
            kept[passed] = rng.choice(kept[~passed], passed.sum())
            hidden, sums, origin, states = (x[kept] for x in (moved.hidden, sums, origin, states))
            had_stopped = (chances[kept, SAMPLE] == 0) & (chances.dtype == bool)
    table = pd.DataFrame(rows, columns=["step", "side", "bound_log10", "low", "high", "bracketed"])
    apart = [table[table["side"] == side].drop(columns="side") for side in sides]
    if by_side:
        return as_summed_evidence(apart, task)
    mean: Any = sum(each.set_index("step") for each in apart) / len(apart)
    return mean.astype({"bracketed": bool}).reset_index()


def _asking(agent: Any, task: Task) -> _Ask:
    require_same_spaces(agent, task.observation_space(), Discrete(task.actions.count))
    if hasattr(getattr(agent, "policy", None), "lstm_actor"):
        from hetevidence_gym.agents import Cell

        cell = Cell(agent, noisy=True)
        normalised = normaliser_of(agent, np.zeros((1, *task.observation_space().shape)))

        def of_network(observations: Any, states: Any) -> tuple[Floats, Any]:
            states = np.zeros((len(observations), cell.state_size)) if states is None else states
            output, states = cell.step_with_output(states, normalised(observations))
            return cell.probabilities(output), states

        return of_network
    if not hasattr(agent, "predict"):
        raise InputError(f"agent must be a network, or have a predict method; got {agent!r}")

    def of_any_decider(observations: Any, states: Any) -> tuple[Floats, Any]:
        starts = np.full(len(observations), states is None)
        actions, states = agent.predict(observations, state=states, episode_start=starts)
        if not isinstance(states, np.ndarray) or len(states) != len(observations):
            raise InputError("the agent's predict must return a state with a row a trial")
        return actions[:, None] == np.arange(task.actions.count), states

    return of_any_decider


def _estimate(level: Ints, lead: Floats, stops: Floats, weights: Floats) -> dict[str, Any]:
    if len(level) < _FEWEST_NEARBY:
        return {"bracketed": False}
    sums = np.bincount(level, lead) / np.bincount(level)
    (bound, below, above), *others = (_halfway(sums, level, stops, each) for each in weights)
    if np.isnan(bound):
        return {"bracketed": False}
    low, high = np.nanpercentile([bound] + [each[0] for each in others], (2.5, 97.5))
    if bracketed := not np.isnan(below):
        low, high = min(low, below), max(high, above)
    return {"bound_log10": bound, "low": low, "high": high, "bracketed": bracketed}


def _halfway(sums: Floats, level: Ints, stops: Floats, weights: Floats) -> tuple[float, ...]:
    """Where the chance of stopping passes a half; and the sums on each side, if it jumps there."""
    counts = np.bincount(level, weights)
    stopped, seen = np.bincount(level, weights * stops), counts > 0
    sums, counts = sums[seen], counts[seen]
    chance = isotonic_regression(stopped[seen] / counts, weights=counts).x
    first = int(np.searchsorted(chance, 0.5))
    if first == 0:  # it stops at the weakest sum that there is
        return sums[0] / 2, 0.0, sums[0]
    if min(counts[:first].sum(), counts[first:].sum()) < _FEWEST_NEARBY:
        return np.nan, np.nan, np.nan
    around = slice(first - 1, first + 1)
    bound = float(np.interp(0, logit(chance[around].clip(1e-4, 1 - 1e-4)), sums[around]))
    jumps = chance[first - 1] < _SURE and chance[first] > 1 - _SURE
    return (bound, *sums[around]) if jumps else (bound, np.nan, np.nan)
