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
    """Find the best strategy for a task, by working back from the end of a trial.

    In a state s, such as the summed evidence and the step, the best that can still be earned is

        V(s) = max(the expected pay of each choice, the mean of V(next s) - the cost of a sample)

    Returns an `Optimum`, with its expected return a trial as `value`, a `policy` that plays it, and
    `action_values`. That of a `Task` also has `accuracy`, `mean_samples` and `bounds()`:

        solution = solve(Task(cost=0.02, deadline=10))
        solution.value  # 0.8441
        solution.bounds().evidence_log10  # where it stops for A and for B, at each step

    Args:
        task: Of any kind.
        temperature: Above 0, the policy is soft-optimal. It maximises the return plus this times
            the entropy of each action, which is A2C's own objective at that entropy weight.
    """
    require_any_task(task)
    return task.kind.part("solver").of(task, real("temperature", temperature, 0, 1e9))
