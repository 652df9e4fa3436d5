"""`solve`, for any kind of task."""

from typing import Any, overload

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.blocks.task import BlockTask
from hetevidence_gym.checks import real
from hetevidence_gym.normative.active.solution import ActiveSolution
from hetevidence_gym.normative.blocks import BlockSolution
from hetevidence_gym.normative.optimum import Optimum
from hetevidence_gym.normative.solution import Solution
from hetevidence_gym.protocol import AnyTask, require_any_task
from hetevidence_gym.task import Task


@overload
def solve(task: Task, temperature: float = 0.0) -> Solution: ...
@overload
def solve(task: ActiveTask, temperature: float = 0.0) -> ActiveSolution: ...
@overload
def solve(task: BlockTask, temperature: float = 0.0) -> BlockSolution: ...
@overload
def solve(task: AnyTask, temperature: float = 0.0) -> Optimum: ...
def solve(task: AnyTask, temperature: float = 0.0) -> Any:
    """Returns the best strategy: its `value`, a `policy` that plays it, and each action's worth.

    For example, `solve(Task(cost=0.02, deadline=10)).value` is 0.8441.

    A positive `temperature` gives the soft-optimal policy, which maximises return plus
    `temperature` x the entropy of each action: A2C's own objective at that entropy weight.
    """
    require_any_task(task)
    return task.kind.part("solver").of(task, real("temperature", temperature, 0, 1e9))
