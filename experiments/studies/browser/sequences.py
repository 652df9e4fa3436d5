"""Everything that each participant will be shown, drawn before they come."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.actions import NO_CHOICE, SAMPLE, SAMPLE_CAP
from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.evidence import Ints
from hetevidence_gym.experiments.core.kinds_of_trials import COLUMNS, SOURCES, ActiveTrials, Trials
from hetevidence_gym.experiments.core.scoring import solution_of
from hetevidence_gym.experiments.core.trials import BLANK
from hetevidence_gym.experiments.studies.browser.protocol import Protocol
from hetevidence_gym.normative.optimum import actions_by
from hetevidence_gym.task import Task

_SHORTEST_SEQUENCE, _BLANKS = 60, 20


def sequence_length(task: Task | ActiveTask) -> int:
    """To the deadline or else three times what the optimum needs in 999 trials of 1,000."""
    if isinstance(task, ActiveTask):
        return int(task.uses.sum())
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
    kinds = max(task.stimuli_per_source or 1 for task in tasks.values())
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
    pool = np.sort(task.dynamics().start(rng, 200 * count))
    starts = []
    for target, wanted in enumerate((count - for_b, for_b)):
        own = pool[pool & 1 == target]
        own = own if len(own) else pool ^ 1  # a target so rare that the pool lacks it
        starts.append(
            own[((np.arange(wanted) + rng.random()) * len(own) / max(wanted, 1)).astype(int)]
        )
    return rng.permutation(np.concatenate(starts))


def _active_block(task: ActiveTask, count: int, rng: np.random.Generator) -> pd.DataFrame:
    """A trial lists the samples that are given, and then all that each source has left."""
    dynamics, length = task.dynamics(), sequence_length(task)
    evenly = (np.arange(count) + rng.random()) / count
    states = hidden = rng.permutation(
        task.hidden_priors.cumsum()[:-1].searchsorted(evenly, "right")
    )
    left, sources = np.tile(task.uses, (count, 1)), np.empty((count, length), np.intp)
    for step in range(task.given):
        moved = dynamics.step(rng, hidden, step, np.zeros(count, np.intp))
        hidden, sources[:, step] = moved.hidden, task.source_of[moved.stimulus]
        left[np.arange(count), sources[:, step]] -= 1
    sources[:, task.given :] = [np.repeat(np.arange(len(each)), each) for each in left]
    chances = task.chances[states.repeat(length)] * (task.source_of == sources.reshape(-1, 1))
    no_choice, lengths = np.full(count, NO_CHOICE), np.full(count, length)
    stimuli = actions_by(chances, rng).astype(np.float64)
    table = ActiveTrials(task, states, no_choice, lengths, stimuli).to_table("")
    return table.assign(targets=table["target"])


def _block(task: Any, count: int, rng: np.random.Generator) -> pd.DataFrame:
    if isinstance(task, ActiveTask):
        return _active_block(task, count, rng)
    dynamics, length = task.dynamics(), sequence_length(task)
    hidden = _balanced_starts(task, count, rng)
    stimuli, targets = np.zeros((count, length)), [hidden & 1]
    for step in range(length):
        outcome = dynamics.step(rng, hidden, step, np.full(count, SAMPLE))
        hidden, stimuli[:, step] = outcome.hidden, outcome.stimulus * outcome.shown
        targets.append(hidden & 1)
    trials = Trials(
        task, targets[-1], np.full(count, NO_CHOICE), np.full(count, length), stimuli.ravel()
    )
    by_step = np.array(["A", "B"])[np.transpose(targets if task.hazard else targets[:1])]
    return trials.to_table("").assign(targets=["".join(row) for row in by_step])


def _order_in(session: int, own: Assignment, names: list[str]) -> list[str]:
    """Each session takes the next row of the square."""
    orders = [[names[each] for each in row] for row in balanced_orders(len(names))]
    return orders[(orders.index(own.order) + session - 1) % len(orders)]


def _fixed_blocks(
    protocol: Protocol, task: Task, name: str, session: int
) -> dict[int, pd.DataFrame]:
    rows = pd.DataFrame(protocol.sequences)
    rows = rows[
        (rows["condition"] == name) & (rows["session"].isna() | (rows["session"] == session))
    ]
    blanks = f" {BLANK}" * (0 if task.deadline is None else sequence_length(task) - task.deadline)
    table = rows.assign(stimuli=rows["stimuli"] + blanks, choice="", targets=rows["target"])
    table["samples"] = table["stimuli"].str.split().str.len()
    columns = ["target", "stimuli", "samples", "choice", "targets"]
    return {number: each[columns] for number, each in table.groupby("block")}


def _session(
    tasks: Mapping[str, Task],
    protocol: Protocol,
    order: list[str],
    session: int,
    rng: np.random.Generator,
) -> Iterator[tuple[bool, str, pd.DataFrame]]:
    """Each block: whether it counts, its condition, and its trials."""
    fixed = {}
    if protocol.sequences:
        fixed = {name: _fixed_blocks(protocol, tasks[name], name, session) for name in order}
    if any(0 in blocks for blocks in fixed.values()):
        yield from ((False, name, blocks[0]) for name, blocks in fixed.items() if 0 in blocks)
    elif session == 1:
        shares = np.array_split(np.arange(protocol.practice_trials), len(tasks))
        for name, share in zip(order, shares, strict=True):
            if len(share):
                yield False, name, _block(tasks[name], len(share), rng)
    if not fixed:
        for name in order * protocol.blocks:
            yield True, name, _block(tasks[name], protocol.trials_in_block(tasks[name]), rng)
    for number in sorted({number for blocks in fixed.values() for number in blocks} - {0}):
        for name in (name for name in order if number in fixed[name]):
            table = fixed[name][number]
            yield True, name, table.sample(frac=1, random_state=rng) if protocol.shuffle else table


def planned_trials(
    tasks: Mapping[str, Task], protocol: Protocol, own: Assignment, seed: int
) -> pd.DataFrame:
    """A trial table with no choices. Block 0 is practice. `targets` is by step if they switch.

    The numbers of trials and blocks go on from one session to the next.
    """
    rng, tables, blocks = np.random.default_rng([seed, 8, own.slot]), [], 0
    for session in range(1, protocol.sessions + 1):
        order = _order_in(session, own, list(tasks))
        for counts, name, table in _session(tasks, protocol, order, session, rng):
            blocks += counts
            tables.append(
                table.assign(condition=name, block=blocks if counts else 0, session=session)
            )
    table = pd.concat(tables, ignore_index=True)
    table = table.assign(subject=own.slot, trial=table.index + 1, left=own.left)
    columns = [*COLUMNS, *[SOURCES] * (SOURCES in table), "targets", "condition", "block", "left"]
    return table[[*columns, "session"] if protocol.sessions > 1 else columns]
