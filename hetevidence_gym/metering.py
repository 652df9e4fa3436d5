"""Counting the steps that this process takes in any of our envs, and what they earn."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hetevidence_gym.protocol import AnyTask


class Meter:
    """It counts every step, and keeps a curve of what was earned on one task."""

    def __init__(self, task: AnyTask, steps_a_point: int) -> None:
        self.steps, self._task, self._steps_a_point = 0, task, steps_a_point
        self._points: dict[int, list[float]] = defaultdict(lambda: [0, 0.0, 0])

    def add(self, task: AnyTask, reward: Any, ends_trial: Any) -> None:
        point = self._points[self.steps // self._steps_a_point]
        point[0] = self.steps = self.steps + np.size(reward)
        if hash(task) == hash(self._task):
            point[1] += np.sum(reward)
            point[2] += np.count_nonzero(ends_trial)

    def curve(self) -> list[tuple[int, float]]:
        """The steps so far, and the mean return of a trial since the point before."""
        return [
            (int(steps), float(paid / trials))
            for index, (steps, paid, trials) in self._points.items()
            if trials and steps / self._steps_a_point - index >= 0.5  # a last sliver is mere noise
        ]


METERS: list[Meter] = []


@contextmanager
def metered(task: AnyTask, steps_a_point: int) -> Iterator[Meter]:
    METERS.append(meter := Meter(task, steps_a_point))
    try:
        yield meter
    finally:
        METERS.remove(meter)
