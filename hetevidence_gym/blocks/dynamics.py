"""The rules of a block, for an array of blocks. Each trial follows its own Task's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetevidence_gym.actions import NO_CHOICE
from hetevidence_gym.blocks.task import BlockTask
from hetevidence_gym.dynamics import Dynamics, Stimuli, Transition, dynamics_of
from hetevidence_gym.evidence import Bools, Ints

# The columns of `hidden`. The last three are of the trial that has just ended, and otherwise -1.
SOURCE, PRIOR, POSITION, ENDED_TARGET, ENDED_CHOICE, ENDED_PRIOR = range(6)


class BlockDynamics(Dynamics):
    """`hidden` has a row a block. `samples` is the trial's, and `terminated` the block's."""

    trials_keep_in_step = False

    def __init__(self, task: BlockTask) -> None:
        self.task, self._trial = task, dynamics_of(task.trial)
        self._sources = [task.trial_with(prior).source for prior in task.priors]

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockDynamics, (self.task,)

    def condition(self, hidden: Ints) -> Ints:
        return np.zeros(len(hidden), np.intp)

    def target(self, hidden: Ints) -> Ints:
        return hidden[:, ENDED_TARGET]

    def is_right(self, choice: Ints, hidden: Ints) -> Bools:
        return self.task.is_right(choice, self.target(hidden))

    def ends_trial(self, transition: Transition) -> Bools:
        return self.target(transition.hidden) != NO_CHOICE

    @property
    def stimulus_count(self) -> None:
        """Blocks soon differ, so the agent gains nothing by looking for those that are alike."""
        return None

    @property
    def timed(self) -> bool:
        return self._trial.timed

    def start(self, rng: np.random.Generator, count: int | None = None) -> Ints:
        assert count is not None
        hidden = np.full((count, 6), NO_CHOICE)
        hidden[:, PRIOR], hidden[:, POSITION] = rng.integers(len(self._sources), size=count), 0
        hidden[:, SOURCE] = self._new_trials(rng, hidden[:, PRIOR])
        return hidden

    def _new_trials(self, rng: np.random.Generator, prior: Ints) -> Ints:
        return np.choose(prior, [source.start(rng, len(prior)) for source in self._sources])

    def step(
        self, rng: np.random.Generator, hidden: Ints, samples: Ints | int, action: Ints
    ) -> Transition:
        within = self._trial.step(rng, hidden[:, SOURCE], samples, action)
        after = hidden.copy()
        after[:, SOURCE], after[:, ENDED_TARGET:] = within.hidden, NO_CHOICE
        if len(ended := np.flatnonzero(within.terminated)):
            after[ended] = self._next_trials(rng, after[ended], action[ended])
        return within._replace(
            terminated=after[:, POSITION] == self.task.trials,
            samples=within.samples * ~within.terminated,
            hidden=after,
        )

    def _next_trials(self, rng: np.random.Generator, hidden: Ints, action: Ints) -> Ints:
        hidden[:, ENDED_TARGET] = self._trial.target(hidden[:, SOURCE])
        hidden[:, ENDED_CHOICE] = self.actions.choice_made_by(action)
        hidden[:, ENDED_PRIOR] = hidden[:, PRIOR]
        hidden[:, PRIOR] = self.task.moved(rng, hidden[:, PRIOR])
        hidden[:, POSITION] += 1
        hidden[:, SOURCE] = self._new_trials(rng, hidden[:, PRIOR])
        return hidden

    def observe(self, stimulus: Stimuli, shown: Bools, hidden: Ints) -> NDArray[np.float32]:
        return self.task.with_target(self.task.trial.observe(stimulus, shown), self.target(hidden))

    def action_mask(self, samples: Ints, hidden: Ints) -> NDArray[np.int8]:
        return self._trial.action_mask(samples, hidden)
