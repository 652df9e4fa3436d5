"""Running an agent for a fixed number of trials, each to its end."""

import inspect
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv

from hetevidence_gym.checks import InputError
from hetevidence_gym.dynamics import NO_CHOICE
from hetevidence_gym.env import HetEvidenceEnv
from hetevidence_gym.experiments.trials.table import Trials
from hetevidence_gym.normative import Rule
from hetevidence_gym.task import Task
from hetevidence_gym.vector import HetEvidenceVectorEnv
from hetevidence_gym.wrappers import vector_form_of

Wrappers = Sequence[Callable[..., Any]]
_NATIVE_SLOTS, _SYNC_SLOTS = 2_048, 128


@contextmanager
def seeded(agent: Any, seed: int) -> Iterator[None]:
    """Fix every random stream that an agent is likely to use, and put them back afterwards."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        if (torch := sys.modules.get("torch")) is not None:
            stack.enter_context(torch.random.fork_rng())
            torch.manual_seed(seed)
        if isinstance(agent, Rule):
            stack.callback(setattr, agent, "rng", agent.rng)
            agent.rng = np.random.default_rng([seed, 1])
        if isinstance(space := getattr(agent, "action_space", None), gym.Space):
            space.seed(seed)
        yield


def _scalar_env(task: Task, wrappers: Wrappers, cap: int) -> gym.Env:
    env: gym.Env = gym.wrappers.TimeLimit(HetEvidenceEnv(**task.to_dict()), cap)
    for wrapper in wrappers:
        if vector_form_of(wrapper) is wrapper:
            raise InputError(f"wrappers: use the scalar form of {wrapper.__name__} here")
        env = wrapper(env)
    return env


def _vector_env(task: Task, wrappers: Wrappers, cap: int, trials: int) -> VectorEnv:
    forms = [form for wrapper in wrappers if (form := vector_form_of(wrapper))]
    if len(forms) < len(wrappers):
        return SyncVectorEnv([lambda: _scalar_env(task, wrappers, cap)] * min(trials, _SYNC_SLOTS))
    env: VectorEnv = HetEvidenceVectorEnv(
        min(trials, _NATIVE_SLOTS), max_episode_steps=cap, **task.to_dict()
    )
    for form in forms:
        env = form(env)
    return env


def require_same_observations(agent: Any, space: gym.Space) -> None:
    expected = getattr(agent, "observation_space", None)
    if isinstance(expected, gym.Space) and expected != space:
        raise InputError(
            f"the agent expects observations in {expected}, but this task gives {space}. Use "
            "the kind of evidence it was trained on, and pass any wrappers as wrappers=[...]"
        )


def play_batched(
    agent: Any, task: Task, trials: int, seed: int, greedy: bool, wrappers: Wrappers, cap: int
) -> Trials:
    """Each slot of a vector env plays a set number of trials, so short ones are not favoured."""
    env = _vector_env(task, wrappers, cap, trials)
    require_same_observations(agent, env.single_observation_space)
    takes_masks = "action_masks" in inspect.signature(agent.predict).parameters
    # SB3's DQN explores in all rows of a batch or in none, which would tie the trials together
    # and make the standard error far too small. So its exploring is done here, row by row.
    exploration = 0.0 if greedy else getattr(agent, "exploration_rate", 0.0)
    deterministic, rng = greedy or exploration > 0, np.random.default_rng([seed, 3])
    slots = env.num_envs
    trial = np.arange(slots)  # slot i plays trials i, i + slots, ...
    target, choice, samples = np.full((3, trials), NO_CHOICE)
    owners, stimuli = [], []
    observation, info = env.reset(seed=seed)
    state, starting, over = None, np.ones(slots, bool), np.zeros(slots, bool)
    while trial.min() < trials:
        masks = {"action_masks": info["action_mask"].astype(bool)} if takes_masks else {}
        answer = agent.predict(
            observation, state=state, episode_start=starting, deterministic=deterministic, **masks
        )
        if not isinstance(answer, tuple) or np.shape(answer[0]) != (slots,):
            raise InputError(
                "predict must return (actions, state), with one action for each row of the "
                f"observations; it was given {slots} rows"
            )
        actions, state = answer
        if exploration:
            actions = np.where(
                rng.random(slots) < exploration, rng.integers(3, size=slots), actions
            )
        taken_before = info["samples"]
        observation, _, terminated, truncated, info = env.step(np.asarray(actions))
        starting, over = over, terminated | truncated
        counted = trial < trials
        sampled = np.flatnonzero(counted & (info["samples"] > taken_before))
        owners.append(trial[sampled])
        stimuli.append(info["stimulus"][sampled])
        if len(ended := np.flatnonzero(counted & over)):
            for record, key in ((target, "target"), (choice, "choice"), (samples, "samples")):
                if key in info:  # a trial cut off by a wrapper has no target or choice
                    record[trial[ended]] = np.where(info[f"_{key}"], info[key], NO_CHOICE)[ended]
            trial[ended] += slots
    env.close()
    order = np.argsort(np.concatenate(owners), kind="stable")
    return Trials(task, target, choice, samples, np.concatenate(stimuli)[order])


def play_one_by_one(
    function: Callable[[Any], Any], task: Task, trials: int, seed: int, wrappers: Wrappers, cap: int
) -> Trials:
    """Trials in order, so that a function may keep its own memory of the current one."""
    env = _scalar_env(task, wrappers, cap)
    outcomes, stimuli = [], []
    for trial in range(trials):
        observation, info = env.reset(seed=None if trial else seed)
        terminated = truncated = False
        while not (terminated or truncated):
            taken_before = info["samples"]
            observation, _, terminated, truncated, info = env.step(function(observation))
            if info["samples"] > taken_before:
                stimuli.append(info["stimulus"])
        outcomes.append(
            (info.get("target", NO_CHOICE), info.get("choice", NO_CHOICE), info["samples"])
        )
    env.close()
    target, choice, samples = np.array(outcomes, np.intp).T
    return Trials(task, target, choice, samples, np.array(stimuli, float))
