"""Collecting a batch from any SB3 VecEnv with discrete actions, through every wrapper it has."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from torch.nn.utils.rnn import pack_sequence

from hetevidence_gym.agents.batch import NONE, Batch, Outcomes, row_budget
from hetevidence_gym.agents.exploring import NO_EXPLORING, Exploring, forced_sources
from hetevidence_gym.agents.policy import GruPolicy

# Told of each step of the env, under SB3's names for the locals. Returns whether to go on.
StepListener = Callable[[dict[str, Any]], bool]


def draw_actions(logits: NDArray[Any], rng: np.random.Generator) -> NDArray[np.intp]:
    """One action for each row of `logits`, by the Gumbel-max trick."""
    return np.asarray((logits - np.log(rng.standard_exponential(logits.shape))).argmax(axis=1))


@dataclass
class _Episode:
    observations: list[NDArray[Any]]  # one more than the actions: the last is where it ended
    forced: int  # samples in each of its trials, by an exploring start
    actions: list[int] = field(default_factory=list)
    chosen: list[bool] = field(default_factory=list)
    ends_trial: list[bool] = field(default_factory=list)  # in a block
    rewards: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    noise: list[torch.Tensor] = field(default_factory=list)  # at each action, if there is any
    condition: int = 0
    terminated: bool = False
    raw_return: float = 0.0
    success: float = math.nan


class GeneralRollout:
    """Every env keeps playing, so no step is wasted however many envs there are.

    An episode that is under way when a batch is full goes on, and joins a later batch.
    """

    def __init__(
        self, env: VecEnv, policy: GruPolicy, rng: np.random.Generator, in_blocks: bool = False
    ) -> None:
        self._env, self._policy, self._rng, self._in_blocks = env, policy, rng, in_blocks
        self._normaliser = unwrap_vec_normalize(env)
        self._running: list[_Episode] = []
        self._finished: list[_Episode] = []
        self._rows = 0  # the actions of all those

    def collect(
        self, episodes: int, listener: StepListener, exploring: Exploring = NO_EXPLORING
    ) -> Batch | None:
        """The next episodes to finish; None if the listener ends the training."""
        most_rows = row_budget(max(episodes, self._env.num_envs))
        while len(self._finished) < episodes and self._rows < most_rows:
            if not self._step(listener, exploring):
                return None
        if len(self._finished) < episodes:  # they run too long, so the critic finishes them
            self._finished += [each for each in self._running if each.actions]
            self._running, episodes = [], len(self._finished)
        played, self._finished = self._finished[:episodes], self._finished[episodes:]
        self._rows -= sum(len(each.actions) for each in played)
        return self._packed(played)

    def _step(self, listener: StepListener, exploring: Exploring) -> bool:
        """One step of every env. Returns whether to go on."""
        env, policy = self._env, self._policy
        if not self._running:
            self._observations: Any = env.reset()
            self._to_force = exploring.forced_samples(self._rng, env.num_envs)
            opening = zip(self._observations, self._to_force, strict=True)
            self._running = [_Episode([np.array(seen)], forced) for seen, forced in opening]
            self._hidden = torch.zeros(env.num_envs, policy.state_size, device=policy.device)
        with torch.no_grad():
            features, noise = self._features(self._observations), self._noise(env.num_envs)
            output, self._hidden = self._recur(features, self._hidden.to(features.dtype), noise)
            logits = policy.logits(output).cpu().numpy()
        to_force = self._to_force
        sources = forced_sources(exploring.actions, self._rng, env.num_envs)
        actions = np.where(to_force > 0, sources, draw_actions(logits, self._rng))
        to_force -= 1
        sent = actions + int(getattr(env.action_space, "start", 0))
        stepped: tuple[Any, ...] = env.step(sent)
        observations, rewards, dones, infos = stepped
        self._observations = observations
        raw = rewards if self._normaliser is None else self._normaliser.get_original_reward()
        step = {"new_obs": observations, "rewards": rewards, "dones": dones, "infos": infos}
        if not listener(step | {"actions": sent}):
            return False
        self._rows += env.num_envs
        self._hidden[torch.as_tensor(dones, device=policy.device)] = 0
        next_forced = exploring.forced_samples(self._rng, env.num_envs)
        for slot, (episode, info) in enumerate(zip(self._running, infos, strict=True)):
            episode.actions.append(actions[slot])
            episode.chosen.append(to_force[slot] < 0)
            episode.ends_trial.append(self._in_blocks and info.get("target", -1) >= 0)
            if episode.ends_trial[-1]:
                to_force[slot] = episode.forced
            episode.rewards.append(rewards[slot])
            episode.seconds.append(info.get("seconds", 0.0))
            episode.condition = info.get("condition", 0)
            if noise is not None:
                episode.noise.append(noise[slot, None])
            episode.raw_return += float(raw[slot])
            latest = info["terminal_observation"] if dones[slot] else observations[slot]
            episode.observations.append(np.array(latest))
            if dones[slot]:
                episode.terminated = not info.get("TimeLimit.truncated", False)
                episode.raw_return = info.get("episode", {}).get("r", episode.raw_return)
                episode.success = info.get("is_success", math.nan)
                self._finished.append(episode)
                to_force[slot] = next_forced[slot]
                self._running[slot] = _Episode([observations[slot].copy()], to_force[slot])
        return True

    def _features(self, observations: NDArray[Any]) -> torch.Tensor:
        if observations.dtype == np.float64:  # which Apple's GPUs lack
            observations = observations.astype(np.float32)
        return self._policy.features(torch.as_tensor(observations, device=self._policy.device))

    def _noise(self, count: int) -> torch.Tensor | None:
        if not (sd := self._policy.lstm_actor.noise):
            return None
        draws = self._rng.normal(0, sd, (count, self._policy.state_size))
        return torch.as_tensor(draws, dtype=torch.float32, device=self._policy.device)

    def _recur(
        self, features: torch.Tensor, state: torch.Tensor, noise: torch.Tensor | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The gradient needs the very noise that an action was taken under, so it is drawn here."""
        if noise is None:
            return self._policy.recur(features, state)
        with self._policy.without_noise():
            output, state = self._policy.recur(features, state)
        return output + noise[:, : output.shape[1]], state + noise

    def _packed(self, episodes: list[_Episode]) -> Batch:
        policy = self._policy
        episodes.sort(key=lambda episode: -len(episode.actions))
        lengths = np.array([len(episode.actions) for episode in episodes])
        seen = np.stack([each for episode in episodes for each in episode.observations])
        features = self._features(seen)
        packed = pack_sequence(list(features.split((lengths + 1).tolist())))

        # Longest first, so at each time step the running episodes are the first few. A step at a
        # time, as in acting, so that a hook on the cell has the same effect in both.
        node_counts, outputs = packed.batch_sizes.numpy(), []
        state = features.new_zeros(len(episodes), policy.state_size)
        levels = packed.data.split(node_counts.tolist())
        noises: Any = [None] * len(levels)
        if (last_noise := self._noise(len(episodes))) is not None:
            own = [
                torch.cat([*e.noise, row[None]])
                for e, row in zip(episodes, last_noise, strict=True)
            ]
            noises = pack_sequence(own).data.split(node_counts.tolist())
        for level, noise in zip(levels, noises, strict=True):
            output, state = self._recur(level, state[: len(level)], noise)
            outputs.append(output)
        sizes = node_counts[1:]
        node_starts, row_starts = node_counts.cumsum() - node_counts, np.append(0, sizes.cumsum())
        time = np.repeat(np.arange(len(sizes)), sizes)
        episode = np.arange(len(time)) - row_starts[time]
        last = time + 1 == lengths[episode]
        position = (lengths.cumsum() - lengths)[episode] + time
        terminal = last & np.array([each.terminated for each in episodes])[episode]
        terminal |= np.concatenate([each.ends_trial for each in episodes])[position]
        forced = np.array([each.forced for each in episodes])
        return Batch(
            logits=policy.logits(hidden := torch.cat(outputs)),
            values=policy.values(hidden)[:, 0],
            states=hidden,
            condition=np.array([each.condition for each in episodes]),
            level_sizes=sizes.tolist(),
            outcomes=Outcomes(
                returns=np.array([each.raw_return for each in episodes], float),
                lengths=lengths,
                success=np.array([each.success for each in episodes], float),
                explored=forced > 0,
            ),
            episode=episode,
            node=node_starts[time] + episode,
            action=np.concatenate([each.actions for each in episodes])[position],
            chosen=np.concatenate([each.chosen for each in episodes])[position],
            reward=np.concatenate([each.rewards for each in episodes], dtype=float)[position],
            seconds=np.concatenate([each.seconds for each in episodes], dtype=float)[position],
            next_row=np.where(last | terminal, NONE, row_starts[time + 1] + episode),
            next_node=np.where(terminal, NONE, node_starts[time + 1] + episode),
        )
