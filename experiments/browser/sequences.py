"""Everything that each participant will be shown, drawn before they come."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.dynamics import dynamics_of
from hetevidence_gym.evidence import Ints
from hetevidence_gym.experiments.browser.protocol import Protocol
from hetevidence_gym.experiments.evaluation.scoring import solution_of
from hetevidence_gym.experiments.trials.table import Trials
from hetevidence_gym.task import NO_CHOICE, SAMPLE, SAMPLE_CAP, Task

_SHORTEST_SEQUENCE, _BLANKS = 60, 20


def sequence_length(task: Task) -> int:
    """To the deadline or else three times what the optimum needs in 999 trials of 1,000."""
    if task.deadline is not None:
        return task.deadline + _BLANKS * (task.at_deadline == "blank")
    usual = int((solution_of(task).decision_times.cumsum() < 0.999).sum())
    return min(max(3 * usual, _SHORTEST_SEQUENCE, task.min_samples), SAMPLE_CAP - 1)


def balanced_orders(count: int) -> Ints:
    """Williams's square: a condition is in each place, and after each other, equally often."""
    place = np.arange(count)
    first = np.where(place % 2, (place + 1) // 2, -(place // 2))
    square = (first + place[:, None]) % count
    return np.vstack([square, square[:, ::-1]]) if count % 2 and count > 1 else square


@dataclass(frozen=True)
class Assignment:
    """What is counterbalanced. A *slot* is one participant's place in the plan, from 1."""

    slot: int
    left: str  # the side, A or B, that is on the left
    shapes: list[int]  # the picture of each stimulus
    order: list[str]


def assignments(tasks: Mapping[str, Task], count: int, seed: int) -> list[Assignment]:
    names, orders = list(tasks), balanced_orders(len(tasks))
    kinds = max(task.source.stimulus_count or 1 for task in tasks.values())
    shapes, found = np.random.default_rng([seed, 7]).permutation(kinds), []
    for index in range(count):
        pair, swapped = divmod(index, 2)
        # Slipping by one after each full cycle crosses the shapes with the orders.
        turn = pair + pair // math.lcm(kinds, len(orders))
        order = [names[each] for each in orders[pair % len(orders)]]
        found.append(Assignment(index + 1, "AB"[swapped], np.roll(shapes, turn).tolist(), order))
    return found


def _balanced_starts(task: Task, count: int, rng: np.random.Generator) -> Ints:
    """Targets as near to the prior as can be, and evenly over any other hidden state."""
    for_b = int(count * task.prior_b + rng.random())
    pool = np.sort(dynamics_of(task).start(rng, 200 * count))
    starts = []
    for target, wanted in enumerate((count - for_b, for_b)):
        own = pool[pool & 1 == target]
        own = own if len(own) else pool ^ 1  # a target so rare that the pool lacks it
        starts.append(
            own[((np.arange(wanted) + rng.random()) * len(own) / max(wanted, 1)).astype(int)]
        )
    return rng.permutation(np.concatenate(starts))


def _block(task: Task, count: int, rng: np.random.Generator) -> pd.DataFrame:
    dynamics, length = dynamics_of(task), sequence_length(task)
    hidden = _balanced_starts(task, count, rng)
    stimuli, targets = np.zeros((count, length)), [hidden & 1]
    for step in range(length):
        outcome = dynamics.step(rng, hidden, step, SAMPLE)
        hidden, stimuli[:, step] = outcome.hidden, outcome.stimulus * outcome.shown
        targets.append(hidden & 1)
    trials = Trials(
        task, targets[-1], np.full(count, NO_CHOICE), np.full(count, length), stimuli.ravel()
    )
    by_step = np.array(["A", "B"])[np.transpose(targets if task.hazard else targets[:1])]
    return trials.to_table("").assign(targets=["".join(row) for row in by_step])


def planned_trials(
    tasks: Mapping[str, Task], protocol: Protocol, own: Assignment, seed: int
) -> pd.DataFrame:
    """A trial table with no choices. Block 0 is practice. `targets` is by step if they switch."""
    rng, tables = np.random.default_rng([seed, 8, own.slot]), []
    practice = np.array_split(np.arange(protocol.practice_trials), len(tasks))
    blocks: list[tuple[int, str, Any]] = [
        (0, name, len(n)) for name, n in zip(own.order, practice, strict=True)
    ]
    for number, name in enumerate(own.order * protocol.blocks, start=1):
        blocks.append((number, name, protocol.trials_in_block(tasks[name])))
    for number, name, count in blocks:
        if count:
            tables.append(_block(tasks[name], count, rng).assign(condition=name, block=number))
    table = pd.concat(tables, ignore_index=True)
    return table.assign(subject=own.slot, trial=table.index + 1, left=own.left)
