"""Collecting a batch from any SB3 VecEnv with discrete actions, through every wrapper it has."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecEnv
from torch.nn.utils.rnn import pack_sequence

from hetevidence_gym.agents.batch import NONE, Batch, row_budget
from hetevidence_gym.agents.native_rollout import draw_actions
from hetevidence_gym.agents.policy import GruPolicy

# Told of each step of the env, under SB3's names for the locals. Returns whether to go on.
StepListener = Callable[[dict[str, Any]], bool]


@dataclass
class _Episode:
    observations: list[NDArray[Any]]  # one more than the actions: the last is where it ended
    actions: list[int] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False


class GeneralRollout:
    def __init__(self, env: VecEnv, policy: GruPolicy, rng: np.random.Generator) -> None:
        self._env, self._policy, self._rng = env, policy, rng
        self._fresh_observations: Any = None

    def collect(self, episodes: int, listener: StepListener) -> Batch | None:
        """Each env plays the same number of episodes, so that short ones are not favoured."""
        env, policy = self._env, self._policy
        first_action = int(getattr(env.action_space, "start", 0))
        observations: Any = self._fresh_observations
        if observations is None:
            observations = env.reset()
        current = [_Episode([each.copy()]) for each in observations]
        played = list(current)
        quota = np.full(env.num_envs, math.ceil(episodes / env.num_envs))
        hidden = torch.zeros(1, env.num_envs, policy.gru.hidden_size, device=policy.device)
        for _ in range(math.ceil(row_budget(episodes) / env.num_envs)):
            with torch.no_grad():
                features = policy.features(torch.as_tensor(observations, device=policy.device))
                _, hidden = policy.gru(features[None], hidden)
                logits = policy.logits(hidden[0]).cpu().numpy()
            actions = draw_actions(logits, self._rng)
            stepped: tuple[Any, ...] = env.step(actions + first_action)
            observations, rewards, dones, infos = stepped
            step = {"new_obs": observations, "rewards": rewards, "dones": dones, "infos": infos}
            if not listener(step | {"actions": actions + first_action}):
                return None
            for slot in np.flatnonzero(quota):
                episode, info = current[slot], infos[slot]
                episode.actions.append(actions[slot])
                episode.rewards.append(rewards[slot])
                latest = info["terminal_observation"] if dones[slot] else observations[slot]
                episode.observations.append(np.array(latest))
                if dones[slot]:
                    episode.terminated = not info.get("TimeLimit.truncated", False)
                    quota[slot] -= 1
                    hidden[0, slot] = 0
                    current[slot] = _Episode([observations[slot].copy()])
                    played.append(current[slot])
            if not quota.any():
                break
        self._fresh_observations = observations if dones.all() else None
        return self._packed([episode for episode in played if episode.actions])

    def _packed(self, episodes: list[_Episode]) -> Batch:
        policy = self._policy
        episodes.sort(key=lambda episode: -len(episode.actions))
        lengths = np.array([len(episode.actions) for episode in episodes])
        seen = np.stack([each for episode in episodes for each in episode.observations])
        features = policy.features(torch.as_tensor(seen, device=policy.device))
        hidden, _ = policy.gru(pack_sequence(list(features.split((lengths + 1).tolist()))))

        # Longest first, so at each time step the running episodes are the first few.
        node_counts = hidden.batch_sizes.numpy()
        sizes = node_counts[1:]
        node_starts, row_starts = node_counts.cumsum() - node_counts, np.append(0, sizes.cumsum())
        time = np.repeat(np.arange(len(sizes)), sizes)
        episode = np.arange(len(time)) - row_starts[time]
        last = time + 1 == lengths[episode]
        terminal = last & np.array([each.terminated for each in episodes])[episode]
        position = (lengths.cumsum() - lengths)[episode] + time
        return Batch(
            hidden=hidden.data,
            level_sizes=sizes.tolist(),
            episode=episode,
            node=node_starts[time] + episode,
            action=np.concatenate([each.actions for each in episodes])[position],
            reward=np.concatenate([each.rewards for each in episodes], dtype=float)[position],
            next_row=np.where(last, NONE, row_starts[time + 1] + episode),
            next_node=np.where(terminal, NONE, node_starts[time + 1] + episode),
        )
