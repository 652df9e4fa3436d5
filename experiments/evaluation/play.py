"""Running an agent for a fixed number of trials, each to its end."""

import inspect
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium.vector import SyncVectorEnv, VectorEnv

from hetevidence_gym.checks import InputError, is_list
from hetevidence_gym.cues import Cues
from hetevidence_gym.dynamics import dynamics_of
from hetevidence_gym.envs import native_env, scalar_env
from hetevidence_gym.experiments.evaluation.seeing import (
    is_our_network,
    normaliser_of,
    require_same_spaces,
)
from hetevidence_gym.experiments.trials.active import ActiveTrials, trials_of
from hetevidence_gym.experiments.trials.table import Trials
from hetevidence_gym.normative import Rule
from hetevidence_gym.task import NO_CHOICE, SAMPLE_CAP
from hetevidence_gym.tasks import AnyTask
from hetevidence_gym.vector import Cohort
from hetevidence_gym.wrappers import VectorChargeForTime, vector_form_of

Wrappers = Sequence[Callable[..., Any]]
_NATIVE_SLOTS, _SYNC_SLOTS = 2_048, 128
_TRIALS_COMPARED = 200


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
        if isinstance(getattr(agent, "rng", None), np.random.Generator):
            stack.callback(setattr, agent, "rng", agent.rng)
            agent.rng = np.random.default_rng([seed, 1])
        if isinstance(space := getattr(agent, "action_space", None), gym.Space):
            space.seed(seed)
        yield


def checked_wrappers(wrappers: Wrappers) -> Wrappers:
    """Without the charge for time: it only changes rewards, which a trained agent does not see."""
    if not is_list(wrappers) or not all(map(callable, wrappers)):
        raise InputError(f"wrappers must be a list of wrapper classes, got {wrappers!r}")
    return [each for each in wrappers if vector_form_of(each) is not VectorChargeForTime]


def wrapped(env: gym.Env, wrappers: Wrappers) -> gym.Env:
    for wrapper in wrappers:
        if vector_form_of(wrapper) is wrapper:
            raise InputError(f"wrappers: use the scalar form of {wrapper.__name__} here")
        env = wrapper(env)
    return env


@dataclass(frozen=True)
class Arena:
    """The env that an agent is played in. With `cues`, `task` is their `only` condition."""

    task: AnyTask
    wrappers: Wrappers
    cap: int  # samples at which a trial is cut off
    cues: Cues | None = None

    @property
    def _arguments(self) -> dict[str, Any]:
        return {"task": self.task} if self.cues is None else self.cues.to_dict()

    def scalar_env(self) -> gym.Env:
        inner = scalar_env(**self._arguments)
        return wrapped(gym.wrappers.TimeLimit(inner, self.cap), self.wrappers)

    def vector_env(self, trials: int) -> VectorEnv:
        forms = [form for wrapper in self.wrappers if (form := vector_form_of(wrapper))]
        if len(forms) < len(self.wrappers):
            return SyncVectorEnv([self.scalar_env] * min(trials, _SYNC_SLOTS))
        slots = min(trials, _NATIVE_SLOTS)
        env: VectorEnv = native_env(slots, max_episode_steps=self.cap, **self._arguments)
        for form in forms:
            env = form(env)
        return env


@dataclass(frozen=True)
class Played:
    trials: Trials | ActiveTrials
    paid: float  # in all, through the wrappers
    # The wrappers kept the task's kind of observation, but showed other stimuli than it drew.
    shown_otherwise: bool


def _shows_otherwise(
    task: AnyTask, space: gym.Space, observation: Any, info: dict[str, Any]
) -> bool:
    """Of a step that took a sample."""
    if space != task.observation_space():
        return False
    stimulus = np.asarray(info["stimulus"])
    drawn = task.observe(stimulus, task.shows_at(np.asarray(info["samples"]) - 1))
    return not np.allclose(observation, drawn, atol=1e-5)


def _require_every_sample(trials: Trials | ActiveTrials) -> Trials | ActiveTrials:
    if trials.samples.sum() != len(trials.stimuli):
        raise InputError("wrappers: one took several samples in a step, so they cannot be recorded")
    return trials


def play_batched(agent: Any, arena: Arena, trials: int, seed: int, greedy: bool) -> Played:
    """Each slot of a vector env plays a set number of trials, so short ones are not favoured."""
    task, wrappers, env = arena.task, arena.wrappers, arena.vector_env(trials)
    require_same_spaces(agent, env.single_observation_space, env.single_action_space)
    is_plain = not wrappers and arena.cues is None and is_our_network(agent)
    if is_plain and (own := agent.play(task, trials, seed, greedy, arena.cap)):
        table = trials_of(task, *own)
        return Played(table, float(np.nansum(table.returns)), False)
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
    normalised, paid, otherwise = normaliser_of(agent, observation), 0.0, False
    state, starting, over = None, np.ones(slots, bool), np.zeros(slots, bool)
    while trial.min() < trials:
        masks = {"action_masks": info["action_mask"].astype(bool)} if takes_masks else {}
        answer = agent.predict(
            normalised(observation),
            state=state,
            episode_start=starting,
            deterministic=deterministic,
            **masks,
        )
        if not isinstance(answer, tuple) or np.shape(answer[0]) != (slots,):
            raise InputError(
                "predict must return (actions, state), with one action for each row of the "
                f"observations; it was given {slots} rows"
            )
        actions, state = answer
        if exploration:
            actions = np.where(
                rng.random(slots) < exploration,
                rng.integers(task.actions.count, size=slots),
                actions,
            )
        taken_before = info["samples"]
        observation, reward, terminated, truncated, info = env.step(np.asarray(actions))
        starting, over = over, terminated | truncated
        counted = trial < trials
        sampled = np.flatnonzero(counted & (info["samples"] > taken_before))
        paid += float(reward[counted].sum())
        if wrappers and not otherwise and isinstance(observation, np.ndarray):
            latest = {key: info[key][sampled] for key in ("stimulus", "samples")}
            space = env.single_observation_space
            otherwise = _shows_otherwise(task, space, observation[sampled], latest)
        owners.append(trial[sampled])
        stimuli.append(info["stimulus"][sampled])
        if len(ended := np.flatnonzero(counted & over)):
            for record, key in ((target, "target"), (choice, "choice"), (samples, "samples")):
                if key in info:  # a trial cut off by a wrapper has no target or choice
                    record[trial[ended]] = np.where(info[f"_{key}"], info[key], NO_CHOICE)[ended]
            trial[ended] += slots
    env.close()
    order = np.argsort(np.concatenate(owners), kind="stable")
    table = trials_of(task, target, choice, samples, np.concatenate(stimuli)[order])
    return Played(_require_every_sample(table), paid, otherwise)


def play_greedily(rule: Rule, trials: int, seed: int) -> Trials:
    """All together, so that the rule is asked once about each sum at each step."""
    task, live, evidence = rule.task, np.arange(trials), np.zeros(trials)
    cohort = Cohort(dynamics_of(task), np.random.default_rng(seed), trials)
    target, choice = np.full((2, trials), NO_CHOICE)
    owners, stimuli = [], []
    for step in range(SAMPLE_CAP):
        index, sums = pd.factorize(evidence.round(10))
        action = rule.task_allows(rule.probabilities(sums, step), step).argmax(axis=1)[index]
        outcome, running = cohort.step(action)
        target[live] = cohort.dynamics.target(outcome.hidden)
        choice[live] = task.actions.choice_made_by(action)
        owners.append(live := live[running])
        stimuli.append((outcome.stimulus * outcome.shown)[running])
        if not len(live):
            break
        evidence = task.source.advance(evidence[running], stimuli[-1], step)
    owner = np.concatenate(owners)
    in_order = np.concatenate(stimuli, dtype=float)[np.argsort(owner, kind="stable")]
    return Trials(task, target, choice, np.bincount(owner, minlength=trials), in_order)


def play_one_by_one(function: Callable[[Any], Any], arena: Arena, trials: int, seed: int) -> Played:
    """Trials in order, so that a function may keep its own memory of the current one."""
    task, wrappers, env = arena.task, arena.wrappers, arena.scalar_env()
    outcomes, stimuli, paid, otherwise = [], [], 0.0, False
    may_differ = bool(wrappers) and env.observation_space == task.observation_space()
    for trial in range(trials):
        observation, info = env.reset(seed=None if trial else seed)
        terminated = truncated = False
        while not (terminated or truncated):
            taken_before = info["samples"]
            observation, reward, terminated, truncated, info = env.step(function(observation))
            paid += float(reward)
            if info["samples"] > taken_before:
                stimuli.append(info["stimulus"])
                if may_differ and not otherwise and trial < _TRIALS_COMPARED:
                    otherwise = _shows_otherwise(task, env.observation_space, observation, info)
        outcomes.append(
            (info.get("target", NO_CHOICE), info.get("choice", NO_CHOICE), info["samples"])
        )
    env.close()
    target, choice, samples = np.array(outcomes, np.intp).T
    table = trials_of(task, target, choice, samples, np.array(stimuli, float))
    return Played(_require_every_sample(table), paid, otherwise)
