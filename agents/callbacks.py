"""SB3's callbacks expect to hear of every step, but the fast path plays a whole batch at once."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.callbacks import BaseCallback, CallbackList

from hetevidence_gym.agents.batch import Batch


class BatchCallback(BaseCallback):
    """A callback with no use for single steps, so it does not slow the fast path."""

    def _on_step(self) -> bool:
        return True


class ShareDone(BatchCallback):
    """Tells a function how far training is, from 0 to `end`, in steps of at least a hundredth."""

    def __init__(self, on_progress: Callable[[float], object], end: float = 1.0) -> None:
        super().__init__()
        self._on_progress, self._end, self._reported = on_progress, end, 0.0

    def _on_rollout_end(self) -> None:
        done = min(self.locals["spent"] / self.locals["budget"], 1)
        if done == 1 or done - self._reported >= 0.01:
            self._on_progress(self._end * done)
            self._reported = done


def listens_to_steps(callback: BaseCallback) -> bool:
    if type(callback) is CallbackList:
        return any(listens_to_steps(each) for each in callback.callbacks)
    return not isinstance(callback, BatchCallback)


class StepReplay:
    """Retells batches, episode after episode, as the steps of a VecEnv with `width` envs.

    Actions left over wait for the next batch, so that a callback that counts its calls stays true.
    """

    def __init__(self, width: int) -> None:
        self._width = width
        self._waiting: dict[str, NDArray[Any]] = {}

    @property
    def waiting(self) -> int:
        return len(self._waiting.get("dones", ()))

    def add(self, batch: Batch) -> None:
        order, outcomes = np.argsort(batch.episode, kind="stable"), batch.outcomes
        dones = np.diff(batch.episode[order], append=-1) != 0
        infos = np.array([{} for _ in order])
        columns = outcomes.returns.tolist(), outcomes.lengths.tolist(), outcomes.success.tolist()
        for info, total, length, success in zip(infos[dones], *columns, strict=True):
            info.update(episode={"r": total, "l": length}, is_success=success > 0.5)
        new = {
            "actions": batch.action[order],
            "rewards": batch.reward[order],
            "dones": dones,
            "infos": infos,
        }
        self._waiting = {
            name: np.concatenate([self._waiting.get(name, column[:0]), column])
            for name, column in new.items()
        }

    def steps(self, to_the_end: bool) -> Iterator[dict[str, Any]]:
        while self.waiting >= (1 if to_the_end else self._width):
            step = {name: column[: self._width] for name, column in self._waiting.items()}
            self._waiting = {name: column[self._width :] for name, column in self._waiting.items()}
            yield step | {"infos": list(step["infos"])}
