"""The interface of a response stage. Its likelihood and its simulation stand side by side."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import pandas as pd

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Bools, Floats, Ints
from hetevidence_gym.experiments.core.labels import NOTHING
from hetevidence_gym.experiments.observers.parts import Part, Values
from hetevidence_gym.experiments.observers.sequences import ENDINGS, UNANSWERED, Sequences

WAITS = np.arange(21)  # the samples that may go by between a decision and the end of its trial


class Weights(NamedTuple):
    """The chance of a trial's ending, given what the subject had decided by then.

    The endings are a free choice, a choice at the deadline, no answer yet, and
    an answer on demand. The trial's likelihood is the sum of each weight times the chance of its
    decision.
    """

    either: Floats  # (sets of values, endings, waits): after a decision for either side
    chosen: Floats  # the same shape: added to that if the decision was for the side chosen
    undecided: Floats  # (sets of values, endings)

    @classmethod
    def of_answering_at_once(cls, sets: int, steps: int) -> "Weights":
        """In memory the sets come last, so that NumPy's inner loops are long."""
        shape = 2, ENDINGS, min(steps, len(WAITS)), sets
        either, chosen = np.moveaxis(np.zeros(shape, np.float32), -1, 1)
        undecided = np.zeros((ENDINGS, sets), np.float32).T
        chosen[:, :, 0] = 1
        chosen[:, UNANSWERED, 0] = 0
        either[:, UNANSWERED, 0] = undecided[:, UNANSWERED] = 1
        return cls._make([either, chosen, undecided])


class Moment(NamedTuple):
    """One step of some simulated trials. Each array has an entry a trial."""

    free: Bools  # whether the subject may choose between answering and sampling
    at_deadline: Bools
    waited: Ints  # samples since the decision
    answers: Bools  # whether it answers now
    side: Ints  # with which side, if so
    guesses: Bools | bool = False  # whether that answer is a lapse, and not the end of a decision


class Answer(NamedTuple):
    """How some simulated trials ended. Each array has an entry a trial."""

    step: Ints
    lead_for_choice: Floats
    waited: Ints  # samples since the decision
    guessed: Bools
    was_free: Bools  # neither at the deadline nor on demand


class Stage(Part, ABC):
    """Write `respond`, and whichever of the other three give it the same likelihood."""

    @abstractmethod
    def respond(self, values: Values, moment: Moment, chance: Floats) -> Moment:
        """Change who answers, or with what. `chance` is a uniform draw for each trial."""

    def weigh(self, values: Values, weights: Weights) -> Weights:
        """New weights from those of the stages before. `values` have an entry a set."""
        return weights

    def log_factor(self, values: Values, trials: Sequences) -> Floats | float:
        """What it adds to each trial's log likelihood whatever was decided.

        The last axis of `values` is the trials.
        """
        return 0.0

    def share_of_stops(self, values: Values) -> Floats | float:
        """The chance that a sum which calls for a stop does lead to a decision at that step."""
        return 1.0


class Response(Stage):
    """A stage that explains a further column of the trial table."""

    column: str

    @abstractmethod
    def observed(self, table: pd.DataFrame) -> Floats:
        """The column as the likelihood takes it, with NaN where a trial has none."""

    @abstractmethod
    def give(self, values: Values, answer: Answer, rng: np.random.Generator) -> Floats:
        """The column, for simulated trials. `values` have an entry a trial."""

    def numbers(self, table: pd.DataFrame) -> Floats:
        return numbers_in(table, self.column)


def numbers_in(table: pd.DataFrame, column: str) -> Floats:
    """NaN where the cell is empty, or the trial has no choice."""
    if column not in table:
        raise InputError(f"the trials have no column {column!r}; name yours with --column")
    text = table[column].astype("string").fillna("").str.strip()
    numbers = pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan)
    if len(bad := np.flatnonzero(~np.isfinite(numbers) & ~text.str.casefold().isin(NOTHING))):
        raise InputError(f"{column} is {text.iloc[bad[0]]!r} in some trials, but must be a number")
    return np.where(table["choice"].isin(["A", "B"]), numbers, np.nan)
