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
    def __init__(
        self, env: VecEnv, policy: GruPolicy, rng: np.random.Generator, in_blocks: bool = False
    ) -> None:
        self._env, self._policy, self._rng, self._in_blocks = env, policy, rng, in_blocks
        self._normaliser = unwrap_vec_normalize(env)
        self._fresh_observations: Any = None

    def collect(
        self, episodes: int, listener: StepListener, exploring: Exploring = NO_EXPLORING
    ) -> Batch | None:
        """Each env plays the same number of episodes, so that short ones are not favoured."""
        env, policy = self._env, self._policy
        first_action = int(getattr(env.action_space, "start", 0))
        observations: Any = self._fresh_observations
        if observations is None:
            observations = env.reset()
        to_force = exploring.forced_samples(self._rng, env.num_envs)
        current = [
            _Episode([seen.copy()], n) for seen, n in zip(observations, to_force, strict=True)
        ]
        played = list(current)
        quota = np.full(env.num_envs, math.ceil(episodes / env.num_envs))
        hidden = torch.zeros(env.num_envs, policy.state_size, device=policy.device)
        for _ in range(math.ceil(row_budget(episodes) / env.num_envs)):
            with torch.no_grad():
                features = policy.features(torch.as_tensor(observations, device=policy.device))
                noise = self._noise(len(features))
                output, hidden = self._recur(features, hidden.to(features.dtype), noise)
                logits = policy.logits(output).cpu().numpy()
            sources = forced_sources(exploring.actions, self._rng, env.num_envs)
            actions = np.where(to_force > 0, sources, draw_actions(logits, self._rng))
            to_force -= 1
            stepped: tuple[Any, ...] = env.step(actions + first_action)
            observations, rewards, dones, infos = stepped
            raw = rewards if self._normaliser is None else self._normaliser.get_original_reward()
            step = {"new_obs": observations, "rewards": rewards, "dones": dones, "infos": infos}
            if not listener(step | {"actions": actions + first_action}):
                return None
            for slot in np.flatnonzero(quota):
                episode, info = current[slot], infos[slot]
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
                    quota[slot] -= 1
                    hidden[slot] = 0
                    (to_force[slot],) = exploring.forced_samples(self._rng, 1)
                    current[slot] = _Episode([observations[slot].copy()], to_force[slot])
                    played.append(current[slot])
            if not quota.any():
                break
        self._fresh_observations = observations if dones.all() else None
        return self._packed([episode for episode in played if episode.actions])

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
        features = policy.features(torch.as_tensor(seen, device=policy.device))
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
