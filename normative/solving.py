"""`solve`, for any kind of task."""

from typing import overload

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.blocks.task import BlockTask
from hetevidence_gym.checks import InputError, real
from hetevidence_gym.normative.active.solution import ActiveSolution
from hetevidence_gym.normative.blocks import BlockSolution
from hetevidence_gym.normative.solution import Solution, solve_two_choices
from hetevidence_gym.task import Task
from hetevidence_gym.tasks import AnyTask, require_any_task


@overload
def solve(task: Task, temperature: float = 0.0) -> Solution: ...
@overload
def solve(task: ActiveTask, temperature: float = 0.0) -> ActiveSolution: ...
@overload
def solve(task: BlockTask, temperature: float = 0.0) -> BlockSolution: ...
def solve(task: AnyTask, temperature: float = 0.0) -> Solution | ActiveSolution | BlockSolution:
    """Solve `task` in elapsed time.

    A positive `temperature` gives the soft-optimal policy, which maximises return plus
    `temperature` x the entropy of each action: A2C's own objective at that entropy weight.
    """
    require_any_task(task)
    temperature = real("temperature", temperature, 0, 1e9)
    if isinstance(task, ActiveTask):
        return ActiveSolution(task, temperature)
    if isinstance(task, BlockTask):
        if temperature:
            raise InputError("a block is solved only at a temperature of 0")
        return BlockSolution(task)
    return solve_two_choices(task, temperature)
