"""Playing a fitted model through the same design as its data."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.actions import NO_CHOICE, SAMPLE, SAMPLE_CAP
from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.core.dataset import Dataset
from hetevidence_gym.experiments.core.kinds_of_trials import Trials, as_trials
from hetevidence_gym.experiments.core.trials import BLANK, StimulusLog, positions_within
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.observers.player import Player, TrialStates
from hetevidence_gym.experiments.people.fitting.data import ConditionTrials
from hetevidence_gym.normative import Belief

_NEARLY_ALL = 0.95


def planned_sequences(trials: Trials, table: pd.DataFrame) -> Trials | None:
    """The whole listed sequences, if they go on for as long as a subject might.

    Sequences that end where the subject stopped will not do: they end on strong evidence.
    """
    if "stimuli" not in table:
        return None
    task, words = trials.task, table["stimuli"].astype("string").fillna("").str.replace(BLANK, "")
    listed = words.str.count(r"\S+").to_numpy(np.intp).clip(max=task.deadline or SAMPLE_CAP)
    needed = np.quantile(trials.samples, 0.99) + 1 if task.deadline is None else task.deadline
    if np.mean((listed >= needed) | trials.imposed) < _NEARLY_ALL:
        return None
    try:
        planned = as_trials(table.assign(samples=listed, choice=""), task)
    except InputError:  # what follows the samples seen need not be a stimulus
        return None
    unseen = planned.stimuli[positions_within(listed) >= np.repeat(trials.samples, listed)]
    is_filler = len(unseen) > 20 and np.ptp(unseen) == 0
    return None if is_filler else planned


@dataclass
class _ByTrial:
    """Draws for every trial and hands out those of the `live` ones, along the last axis.

    A trial then meets the same random numbers whatever the others do, so that models can be
    compared closely.
    """

    rng: np.random.Generator
    count: int
    live: Ints

    def random(self, shape: Any) -> Floats:
        return self.rng.random((*np.atleast_1d(shape)[:-1], self.count))[..., self.live]

    def standard_normal(self, _shape: Any) -> Floats:
        return self.rng.standard_normal(self.count)[self.live]


@dataclass(frozen=True)
class FittedPart:
    """A fitted model in one condition."""

    model: Model
    values: Mapping[str, Floats]  # an entry a cell, for one draw after another
    part: ConditionTrials
    planned: Trials | None

    @cached_property
    def _player(self) -> Player:
        return Player(self.model, self.values)

    def play(self, rng: np.random.Generator, repeats: int = 1, fresh: bool = False) -> Trials:
        """Each trial `repeats` times over, on its own sequence unless that is short, or `fresh`."""
        return self._played(rng, repeats, fresh)[0]

    def play_and_respond(
        self, rng: np.random.Generator, repeats: int = 1
    ) -> tuple[Trials, dict[str, Floats]]:
        """With the further columns that the model explains, such as confidence."""
        trials, ended = self._played(rng, repeats, fresh=False)
        return trials, self._player.responses(ended, trials.choice, trials.imposed, rng)

    def _played(
        self, rng: np.random.Generator, repeats: int, fresh: bool
    ) -> tuple[Trials, TrialStates]:
        real, player = self.part.trials, self._player
        task, source = real.task, real if self.planned is None else self.planned
        origin = np.tile(np.arange(len(real)), repeats)
        imposed, dynamics = real.imposed[origin], task.dynamics()
        own = imposed | (self.planned is not None and not fresh)
        hidden, known = dynamics.start(rng, len(origin)), real.target[origin]
        hidden = np.where(own & (known != NO_CHOICE), hidden - (hidden & 1) + known, hidden)
        start = real.head_start[origin]
        if start.any():
            unknown = ~own | (known == NO_CHOICE)
            is_b = rng.random(len(origin)) < Belief(task).p_b(start, 0)
            hidden = np.where(unknown, hidden - (hidden & 1) + is_b, hidden)
        listed, stored = source.samples[origin] * own, np.append(source.stimuli, 0)
        choice = np.full(len(origin), NO_CHOICE)
        cells, sets = len(self.part.example), len(self.values["lapse"])
        draw = np.repeat(np.arange(repeats), len(real)) % (sets // cells)
        states = player.begin(draw * cells + self.part.cell[origin], rng, start)
        live = np.arange(len(origin))
        at_the_end = states[live]
        chances: Any = _ByTrial(rng, len(origin), live)
        stimuli = StimulusLog()
        for step in range(min(4 * self.part.context.longest + 50, SAMPLE_CAP)):
            is_last = real.samples[origin[live]] == step
            action = player.act(states, chances, imposed[live] & is_last)
            action = np.where(imposed[live] & ~is_last, SAMPLE, action)
            moved = dynamics.step(chances, hidden[live], step, action)
            drawn, shown, ended = moved.stimulus, moved.shown, moved.ends_trial
            hidden[live] = moved.hidden
            choice[live] = np.where(ended & (action != SAMPLE), action, NO_CHOICE)
            at = np.minimum(source.starts[origin[live]] + step, len(stored) - 1)
            stimulus = (np.where(step < listed[live], stored[at], drawn) * shown)[~ended]
            at_the_end[live[ended]] = states[ended]
            live, states = live[~ended], states[~ended]
            chances.live = live
            stimuli.add(live, stimulus)
            if not len(live):
                break
            player.see(states, stimulus, chances)
        samples, in_order = stimuli.samples(len(origin)), stimuli.in_order()
        if not task.source.is_sum:  # the target is known only for the step at which the trial ended
            known = np.where(samples == real.samples[origin], known, NO_CHOICE)
        target = np.where(own, known, hidden & 1)
        return Trials(task, target, choice, samples, in_order, imposed, start), at_the_end


def simulated_table(
    data: Dataset, fitted: list[FittedPart], rng: np.random.Generator
) -> pd.DataFrame:
    """A real subject's `rt` and `confidence` never stay beside a simulated choice."""
    tables = []
    for each in fitted:
        trials, responses = each.play_and_respond(rng)
        table = trials.to_table("")[["target", "stimuli", "samples", "choice"]]
        tables.append(table.assign(**responses).set_axis(each.part.rows))
    labels = data.labels.drop(columns=["rt", "confidence"], errors="ignore")
    return labels.assign(**pd.concat(tables).sort_index())
