"""SB3's callbacks expect to hear of every step, but the fast path plays a whole batch at once."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from tqdm.auto import tqdm

from hetevidence_gym.agents.batch import NONE, Batch


class BatchCallback(BaseCallback):
    """A callback with no use for single steps, so it does not slow the fast path."""

    def _on_step(self) -> bool:
        return True


class ProgressBar(BatchCallback):
    def _on_training_start(self) -> None:
        self._bar = tqdm(total=self.locals["budget"], unit=self.locals["unit"], unit_scale=True)

    def _on_rollout_end(self) -> None:
        self._bar.update(min(self.locals["spent"], self._bar.total) - self._bar.n)

    def _on_training_end(self) -> None:
        self._bar.close()


def listens_to_steps(callback: BaseCallback) -> bool:
    if type(callback) is CallbackList:
        return any(listens_to_steps(each) for each in callback.callbacks)
    return not isinstance(callback, BatchCallback)


def replayed_steps(batch: Batch, width: int) -> Iterator[dict[str, Any]]:
    """The batch, episode after episode, as the steps of a VecEnv with `width` envs."""
    order = np.argsort(batch.episode, kind="stable")
    actions, rewards = batch.action[order], batch.reward[order]
    dones = batch.next_row[order] == NONE
    infos: list[dict[str, Any]] = [{} for _ in order]
    ends = zip(
        np.flatnonzero(dones), batch.returns().tolist(), batch.lengths().tolist(), strict=True
    )
    for row, episode_return, length in ends:
        infos[row]["episode"] = {"r": episode_return, "l": length}
    for start in range(0, len(order), width):
        rows = slice(start, start + width)
        yield {
            "actions": actions[rows],
            "rewards": rewards[rows],
            "dones": dones[rows],
            "infos": infos[rows],
        }
