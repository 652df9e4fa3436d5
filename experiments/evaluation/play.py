"""Running an agent for a fixed number of trials, each to its end."""

import inspect
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium.vector import SyncVectorEnv, VectorEnv

from hetevidence_gym.checks import InputError, is_list
from hetevidence_gym.cues import Cues
from hetevidence_gym.dynamics import dynamics_of
from hetevidence_gym.envs import native_env, scalar_env
from hetevidence_gym.evidence import Bools, Ints
from hetevidence_gym.experiments.evaluation.intervening import Intervened
from hetevidence_gym.experiments.evaluation.patience import Patience
from hetevidence_gym.experiments.evaluation.seeing import (
    is_our_network,
    normaliser_of,
    require_same_spaces,
)
from hetevidence_gym.experiments.trials.base import StimulusLog
from hetevidence_gym.experiments.trials.kinds import AnyTrials, trials_of
from hetevidence_gym.experiments.trials.table import Trials
from hetevidence_gym.normative import Rule
from hetevidence_gym.task import NO_CHOICE, SAMPLE_CAP
from hetevidence_gym.tasks import AnyTask, trials_in_an_episode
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
    cap: int  # samples at which a trial is cut off; a block has as many for each of its trials
    cues: Cues | None = None
    patience: Patience = field(default_factory=Patience)

    @property
    def _arguments(self) -> dict[str, Any]:
        return {"task": self.task} if self.cues is None else self.cues.to_dict()

    @property
    def _most_steps(self) -> int:
        return self.cap * trials_in_an_episode(self.task)

    def scalar_env(self) -> gym.Env:
        inner = scalar_env(**self._arguments)
        return wrapped(gym.wrappers.TimeLimit(inner, self._most_steps), self.wrappers)

    def vector_env(self, trials: int) -> VectorEnv:
        forms = [form for wrapper in self.wrappers if (form := vector_form_of(wrapper))]
        if len(forms) < len(self.wrappers):
            return SyncVectorEnv([self.scalar_env] * min(trials, _SYNC_SLOTS))
        slots = min(trials, _NATIVE_SLOTS)
        env: VectorEnv = native_env(slots, max_episode_steps=self._most_steps, **self._arguments)
        for form in forms:
            env = form(env)
        return env


@dataclass(frozen=True)
class Played:
    trials: AnyTrials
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


def _require_every_sample(trials: AnyTrials) -> AnyTrials:
    if trials.samples.sum() != len(trials.stimuli):
        raise InputError("wrappers: one took several samples in a step, so they cannot be recorded")
    return trials


class _Record:
    """What each env of a vector env did. Env i plays episodes i, i + envs, and so on."""

    def __init__(self, task: AnyTask, episodes: int, envs: int) -> None:
        self._task, self._episodes, self._length = task, episodes, trials_in_an_episode(task)
        self._episode, self._position = np.arange(envs), np.zeros(envs, np.intp)
        size = episodes * self._length
        self._outcomes = {key: np.full(size, NO_CHOICE) for key in ("target", "choice", "samples")}
        self._outcomes["prior_b"] = np.full(size, np.nan)
        self._stimuli = StimulusLog()

    @property
    def counted(self) -> Bools:
        """Whether each env still has an episode to play."""
        return self._episode < self._episodes

    def add(self, taken_before: Ints, info: dict[str, Any], over: Bools) -> Ints:
        """Returns the envs that took a sample in this step."""
        trial = self._episode * self._length + self._position
        sampled = np.flatnonzero(self.counted & (info["samples"] > taken_before))
        self._stimuli.add(trial[sampled], info["stimulus"][sampled])
        ended = np.flatnonzero(self.counted & (over | info.get("_target", False)))
        # In a block, `samples` is by now the next trial's.
        self._outcomes["samples"][trial[ended]] = np.maximum(info["samples"], taken_before)[ended]
        for key in info.keys() & {"target", "choice", "prior_b"}:
            known = ended[info[f"_{key}"][ended]]  # a trial cut off by a wrapper has none of these
            self._outcomes[key][trial[known]] = info[key][known]
        self._position[ended] += 1
        self._position[over] = 0
        self._episode[over] += len(over)
        return sampled

    def trials(self) -> AnyTrials:
        played = np.flatnonzero(self._outcomes["samples"] >= 0)
        target, choice, samples, prior_b = (each[played] for each in self._outcomes.values())
        arrays = target, choice, samples, self._stimuli.in_order()
        return trials_of(self._task, *arrays, position=played % self._length, prior_b=prior_b)


def play_batched(agent: Any, arena: Arena, episodes: int, seed: int, greedy: bool) -> Played:
    """Each slot of a vector env plays a set number of episodes, so short ones are not favoured."""
    task, wrappers, env = arena.task, arena.wrappers, arena.vector_env(episodes)
    require_same_spaces(agent, env.single_observation_space, env.single_action_space)
    is_plain = not wrappers and arena.cues is None and is_our_network(agent)
    if is_plain and (own := agent.play(task, episodes, seed, greedy, arena.cap)):
        table = trials_of(task, *own)
        return Played(table, float(np.nansum(table.returns)), False)
    takes_masks = "action_masks" in inspect.signature(agent.predict).parameters
    # SB3's DQN explores in all rows of a batch or in none, which would tie the trials together
    # and make the standard error far too small. So its exploring is done here, row by row.
    exploration = 0.0 if greedy else getattr(agent, "exploration_rate", 0.0)
    deterministic, rng = greedy or exploration > 0, np.random.default_rng([seed, 3])
    slots = env.num_envs
    record = _Record(task, episodes, slots)
    observation, info = env.reset(seed=seed)
    normalised, paid, otherwise = normaliser_of(agent, observation), 0.0, False
    state, starting, over = None, np.ones(slots, bool), np.zeros(slots, bool)
    while record.counted.any():
        extras = {"action_masks": info["action_mask"].astype(bool)} if takes_masks else {}
        if isinstance(agent, Intervened):
            extras["info"] = info | {"playing": ~over}
        answer = agent.predict(
            normalised(observation),
            state=state,
            episode_start=starting,
            deterministic=deterministic,
            **extras,
        )
        if not isinstance(answer, tuple) or np.shape(answer[0]) != (slots,):
            raise InputError(
                "predict must return (actions, state), with one action for each row of the "
                f"observations; it was given {slots} rows"
            )
        actions, state = answer
        arena.patience.stepped()
        if exploration:
            actions = np.where(
                rng.random(slots) < exploration,
                rng.integers(task.actions.count, size=slots),
                actions,
            )
        taken_before = info["samples"]
        observation, reward, terminated, truncated, info = env.step(np.asarray(actions))
        starting, over = over, terminated | truncated
        paid += float(reward[record.counted].sum())
        sampled = record.add(taken_before, info, over)
        if wrappers and not otherwise and isinstance(observation, np.ndarray):
            latest = {key: info[key][sampled] for key in ("stimulus", "samples")}
            space = env.single_observation_space
            otherwise = _shows_otherwise(task, space, observation[sampled], latest)
    env.close()
    return Played(_require_every_sample(record.trials()), paid, otherwise)


def play_greedily(rule: Rule, trials: int, seed: int) -> Trials:
    """All together, so that the rule is asked once about each sum at each step."""
    task, live, evidence = rule.task, np.arange(trials), np.zeros(trials)
    cohort = Cohort(dynamics_of(task), np.random.default_rng(seed), trials)
    target, choice = np.full((2, trials), NO_CHOICE)
    stimuli = StimulusLog()
    for step in range(SAMPLE_CAP):
        index, sums = pd.factorize(evidence.round(10))
        action = rule.task_allows(rule.probabilities(sums, step), step).argmax(axis=1)[index]
        outcome, running = cohort.step(action)
        target[live] = cohort.dynamics.target(outcome.hidden)
        choice[live] = task.actions.choice_made_by(action)
        live, shown = live[running], (outcome.stimulus * outcome.shown)[running]
        stimuli.add(live, shown)
        if not len(live):
            break
        evidence = task.source.advance(evidence[running], shown, step)
    return Trials(task, target, choice, stimuli.samples(trials), stimuli.in_order())


def play_one_by_one(
    function: Callable[[Any], Any], arena: Arena, episodes: int, seed: int
) -> Played:
    """Trials in order, so that a function may keep its own memory of the current one."""
    task, wrappers, env = arena.task, arena.wrappers, arena.scalar_env()
    outcomes: list[tuple[float, ...]] = []
    stimuli, paid, otherwise = [], 0.0, False
    may_differ = bool(wrappers) and env.observation_space == task.observation_space()
    for episode in range(episodes):
        observation, info = env.reset(seed=None if episode else seed)
        over, position = False, 0
        while not over:
            taken_before = info["samples"]
            observation, reward, terminated, truncated, info = env.step(function(observation))
            arena.patience.stepped()
            paid, over = paid + float(reward), terminated or truncated
            if info["samples"] > taken_before:
                stimuli.append(info["stimulus"])
                if may_differ and not otherwise and len(outcomes) < _TRIALS_COMPARED:
                    otherwise = _shows_otherwise(task, env.observation_space, observation, info)
            if over or "target" in info:
                ends = info.get("target", NO_CHOICE), info.get("choice", NO_CHOICE)
                samples = max(info["samples"], taken_before)
                outcomes.append((*ends, samples, position, info.get("prior_b", np.nan)))
                position += 1
    env.close()
    columns = np.array(outcomes).T
    *arrays, positions = columns[:-1].astype(np.intp)
    table = trials_of(
        task, *arrays, np.array(stimuli, float), position=positions, prior_b=columns[-1]
    )
    return Played(_require_every_sample(table), paid, otherwise)
