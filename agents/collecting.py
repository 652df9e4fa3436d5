"""Getting one batch after another for a call of `learn`, and telling SB3's callbacks of it."""

from typing import TYPE_CHECKING, Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from hetevidence_gym.agents.batch import Batch
from hetevidence_gym.agents.callbacks import StepReplay, listens_to_steps
from hetevidence_gym.agents.exploring import Exploring
from hetevidence_gym.agents.general_rollout import GeneralRollout
from hetevidence_gym.agents.native_rollout import NativeRollout

if TYPE_CHECKING:
    from hetevidence_gym.agents.a2c import RecurrentA2C

_GUESSED_TRIAL_STEPS = 8.0  # until a batch has been played


class Collector:
    """It counts steps if the `budget` is `in_steps`, and otherwise trials."""

    def __init__(
        self, model: "RecurrentA2C", callback: BaseCallback, budget: int, in_steps: bool
    ) -> None:
        self._model, self._callback, self._budget, self._in_steps = (
            model,
            callback,
            budget,
            in_steps,
        )
        # With no seed of its own, a run follows NumPy's global stream, as SB3's algorithms do.
        self._rng = model._seeded_rng or np.random.default_rng(np.random.randint(2**31, size=4))  # noqa: NPY002
        self._replay, self._trial_steps = StepReplay(model.n_envs), _GUESSED_TRIAL_STEPS
        self._played_on: object = None
        # The schedules span all that the network has learned from, and all that it now will.
        earlier = model.experience.steps if in_steps else model.experience.episodes
        self._allowance = earlier + budget - self.spent

    @property
    def steps(self) -> int:
        return self._model.num_timesteps + self._replay.waiting

    @property
    def spent(self) -> int:
        return self.steps if self._in_steps else self._model._episode_num

    @property
    def share_left(self) -> float:
        """Of this call's budget."""
        return 1 - self.spent / self._budget if self.spent < self._budget else 0.0

    @property
    def progress(self) -> float:
        """The share of all the network's training that is done."""
        return 1 - (self._budget - self.spent) / self._allowance

    def next_batch(self) -> tuple[Batch, Exploring] | None:
        """With the aids that it was played under. None if a callback ends the training."""
        model = self._model
        self._callback.on_rollout_start()
        self._back_to_training_mode()
        rollout, exploring = self._rollout(), model._exploring()
        in_all = self._allowance / self._trial_steps if self._in_steps else self._allowance
        episodes = -(-model.settings.batch_for(in_all) // model._trials_per_episode)
        if isinstance(rollout, GeneralRollout):
            batch = rollout.collect(episodes, self._tell, exploring)
            if batch is None:
                return None
        else:
            batch = rollout.collect(episodes, exploring)
            if listens_to_steps(self._callback):
                self._replay.add(batch)
            else:
                model.num_timesteps += len(batch.action)
        self._trial_steps = len(batch.action) / batch.trials
        model._episode_num += batch.trials
        if not all(map(self._tell, self._replay.steps(to_the_end=not self.share_left))):
            return None
        self._callback.update_locals({"spent": self.spent})
        self._callback.on_rollout_end()
        self._back_to_training_mode()
        return batch, exploring

    def _rollout(self) -> NativeRollout | GeneralRollout:
        """A callback may have set another env, put a hook on the policy, or turned on noise."""
        model, rng = self._model, self._rng
        assert model.env is not None
        playing_on = model.env, model.uses_native_env, bool(model.policy.lstm_actor.noise)
        if playing_on != self._played_on:
            self._played_on = playing_on
            self._latest: NativeRollout | GeneralRollout = (
                NativeRollout(model.task, model.policy, rng, int(rng.integers(2**63)))
                if model.task is not None and model.uses_native_env
                else GeneralRollout(model.env, model.policy, rng, model._trials_per_episode > 1)
            )
        return self._latest

    def _tell(self, step: dict[str, Any]) -> bool:
        """Of one step of the env. Returns whether to go on."""
        self._model.num_timesteps += len(step["dones"])
        self._callback.update_locals(step)
        go_on = self._callback.on_step()
        self._back_to_training_mode()
        return go_on

    def _back_to_training_mode(self) -> None:
        """`predict` leaves it, and a callback may call that. Setting it visits every module."""
        if not self._model.policy.training:
            self._model.policy.set_training_mode(True)
