"""Advantage actor-critic on whole episodes, as an SB3 algorithm."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import CallbackList
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import MaybeCallback

from hetevidence_gym import progress
from hetevidence_gym.agents import surgery
from hetevidence_gym.agents.base import RecurrentAlgorithm
from hetevidence_gym.agents.batch import NONE, Batch, Losses, advantages, backpropagate
from hetevidence_gym.agents.callbacks import ShareDone
from hetevidence_gym.agents.collecting import Collector
from hetevidence_gym.agents.exploring import NO_EXPLORING, Exploring
from hetevidence_gym.agents.native_rollout import NativeRollout
from hetevidence_gym.agents.policy import GruPolicy
from hetevidence_gym.agents.settings import MAX_BUDGET, PRESETS
from hetevidence_gym.agents.stock import fits_the_tree
from hetevidence_gym.agents.storage import Experience
from hetevidence_gym.agents.threads import one_thread
from hetevidence_gym.checks import InputError, whole
from hetevidence_gym.evidence import Floats
from hetevidence_gym.protocol import AnyTask
from hetevidence_gym.timing import RunningRate

_RATE_MEMORY_EPISODES = 10_000


class RecurrentA2C(RecurrentAlgorithm):
    """Maximises log pi(a|s) A - vf_coef (R - V)² + ent_coef x entropy over whole episodes.

    Any of our envs, scalar or vector, is played in large batches by the native vector env.
    Any other env with discrete actions, wrapped ones included, is stepped as it was given.

    Args:
        policy: "GruPolicy", or a subclass of it.
        env: A Gymnasium env or its id, the native vector env, or an SB3 VecEnv.
        preset: "default", or "study" for the published architecture and settings. On an active
            task the default is the preset "active", and on blocks "blocks".
        learning_rate: The starting rate, or an SB3 schedule.
        **settings: Any other field of `Settings`, in place of the preset's.

    Attributes:
        learning_curve: A dict for each update: steps, episodes, mean_return, mean_length, entropy.
            In a block, this and every setting count each trial as an episode.
        reward_scale: The critic's values are in this unit of reward.
        reward_offset: And they are measured from this. It is 0 unless all payoffs have one sign.
        experience: The steps and episodes that it has learned from, over all calls of `learn`.
        task: The task last trained on, if the env has one.
    """

    _success_rate: float | None = None  # in the latest batch

    @property
    def uses_native_env(self) -> bool:
        """Whether `learn` takes the fast path."""
        return self._plain and fits_the_tree(self.policy)

    @property
    def _tasks(self) -> list[AnyTask]:
        return list(self.task.by_condition().values()) if self.task else []

    @property
    def _trials_per_episode(self) -> int:
        return self.task.trials_per_episode if self.task else 1

    @property
    def _episodes(self) -> int:
        """Conditions share most of what is learned, so each needs a part of the usual training."""
        if self.settings.episodes != PRESETS[self.preset].episodes:
            return self.settings.episodes
        return int(self.settings.episodes * math.sqrt(len(self._tasks) or 1))

    def for_condition(self, condition: str | AnyTask | Mapping[str, Any]) -> Self:
        """A copy for the plain env, with that condition's cue built in.

        With a cue of numbers, `condition` may also be a Task that was never trained on.
        """
        return surgery.with_cue_built_in(self, condition)

    def play(
        self, task: AnyTask, trials: int, seed: int, greedy: bool, most_samples: int
    ) -> dict[str, Any] | None:
        """What `predict` would do, by the fast path; None if this agent cannot take it."""
        custom = (
            self.policy_class is not GruPolicy or type(self).predict is not BaseAlgorithm.predict
        )
        normalised = self.get_vec_normalize_env() or self.stored_normalisation
        if task.trials_per_episode > 1:  # the tree cannot cut off one trial of an episode
            return None
        if custom or normalised or "predict" in vars(self) or not fits_the_tree(self.policy):
            return None
        self.policy.set_training_mode(False)
        with one_thread():
            rollout = NativeRollout(task, self.policy, np.random.default_rng([seed, 4]), seed)
            return rollout.play(trials, greedy, most_samples)

    def learn(
        self,
        total_timesteps: int | None = None,
        callback: MaybeCallback = None,
        log_interval: int | None = 1,
        tb_log_name: str = "RecurrentA2C",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        restart: bool = False,
    ) -> Self:
        """Train for `total_timesteps` or, without it, for `settings.episodes`, in whole batches.

        Returns the agent, as in `model = RecurrentA2C("GruPolicy", env).learn(1_000_000)`.

        A network that has learned before goes on as the last part of one long training, so with
        a low rate and no aids. `restart` anneals from the top again, as for a new network.
        On a cued env, the preset's `episodes` is multiplied by the square root of the conditions.
        """
        if self.env is None:
            raise InputError("this agent has no env: load it with env=..., or call set_env")
        by_steps = total_timesteps is not None
        steps = whole("total_timesteps", total_timesteps, 0, MAX_BUDGET) if by_steps else 0
        # SB3's default logger would leave a temporary folder behind.
        if silent := not (self._custom_logger or self.verbose or self.tensorboard_log):
            self.set_logger(Logger(None, []))
        if restart:
            self.experience = Experience()
        self.stored_normalisation = None  # from here on, what counts is this env's
        if reset_num_timesteps:
            self.learning_curve = []
        callback = CallbackList([]) if callback is None else callback
        total_timesteps, callback = self._setup_learn(
            steps, callback, reset_num_timesteps, tb_log_name
        )
        self._custom_logger &= not silent
        budget = total_timesteps if by_steps else self._episode_num + self._episodes
        bar = progress.progress_bar("training", shown=progress_bar, stays=True)
        with bar as on_progress, one_thread():
            if progress_bar:
                callback = self._init_callback([callback, ShareDone(on_progress)])
            callback.on_training_start(locals(), globals())
            self._train(Collector(self, callback, budget, by_steps), log_interval)
        self._restarted = set()
        if log_interval and self.learning_curve:
            self.dump_logs()
        callback.on_training_end()
        return self

    def _train(self, collector: Collector, log_every: int | None) -> None:
        self._running_rates = defaultdict[int, RunningRate](RunningRate)
        while collector.share_left:
            self._current_progress_remaining = collector.share_left
            self._progress = collector.progress
            played = collector.next_batch()
            if played is None:
                return
            batch, exploring = played
            self._progress_after_batch = collector.progress
            entropy = self._update(batch, exploring)
            self._record(batch, entropy, collector.steps)
            if log_every and self._n_updates % log_every == 0 and collector.share_left:
                self.dump_logs()

    def _exploring(self) -> Exploring:
        """Only on our own task is it known which actions sample."""
        if not self._tasks or self.action_space != spaces.Discrete(self._tasks[0].actions.count):
            return NO_EXPLORING
        return Exploring.at(self._progress, self.experience.episodes, self.settings, self._tasks)

    def _update(self, batch: Batch, exploring: Exploring) -> float:
        """One step of the gradient. Returns the policy's mean entropy."""
        settings, policy = self.settings, self.policy

        # The rewards as the learner feels them.
        if settings.scale_rewards and self.experience.episodes == 0:
            self._set_scale_of_rewards(batch)
        is_last = batch.next_node == NONE
        rewards = (self._net_of_time(batch) - self.reward_offset * is_last) / self.reward_scale
        rewards = exploring.rewards(batch, rewards - settings.extra_cost * ~is_last)

        # How much better each action went than the critic expected.
        values = batch.values.detach().cpu().numpy().astype(float)
        advantage = advantages(batch, rewards, values, settings.gamma, settings.gae_lambda)

        # The gradient of the losses.
        annealed = 1 - (1 - self._progress_of("ent_coef")) ** exploring.speed_up
        ent_coef = settings.ent_coef_at(annealed)
        weights = Losses(1.0, settings.vf_coef, -ent_coef, exploring.barrier_coef)
        policy.optimise_added_parameters()
        policy.optimizer.zero_grad()
        losses = backpropagate(batch, advantage, weights, settings.activity_cost)
        if settings.weight_cost:
            matrices = (each for each in policy.cell.parameters() if each.ndim == 2)
            squares = torch.stack([each.square().sum() for each in matrices]).sum()
            torch.autograd.backward(settings.weight_cost * squares)
        if not sum(map(abs, losses)) < np.finfo(np.float32).max:
            raise FloatingPointError("training diverged; lower learning_rate or rescale rewards")

        # The step.
        parameters = [each for group in policy.optimizer.param_groups for each in group["params"]]
        torch.nn.utils.clip_grad_norm_(parameters, settings.max_grad_norm)
        self._update_learning_rate(policy.optimizer)
        policy.optimizer.step()
        self._n_updates += 1
        steps, episodes = self.experience
        self.experience = Experience(steps + len(batch.action), episodes + batch.trials)

        self.logger.record("train/policy_loss", losses.policy)
        self.logger.record("train/value_loss", losses.value)
        self.logger.record("train/ent_coef", ent_coef)
        return losses.entropy * batch.trials / max(int(batch.chosen.sum()), 1)

    def _set_scale_of_rewards(self, batch: Batch) -> None:
        is_final = batch.next_node == NONE
        # Every trial of ours ends with one payoff, so what they all share cannot change the policy.
        if self.task and self.settings.gamma == 1 and is_final.any():
            payoffs = batch.reward[is_final]
            self.reward_offset = float(np.clip(0, payoffs.min(), payoffs.max()))
        self.reward_scale = float(np.abs(batch.reward - self.reward_offset * is_final).max()) or 1.0

    def _net_of_time(self, batch: Batch) -> Floats:
        """In a timed task each second is charged at the rate that the policy itself now earns."""
        if batch.seconds is None or not any(task.timing for task in self._tasks):
            return batch.reward
        explored, condition = batch.outcomes.explored, batch.condition[batch.episode]
        own = (~explored | explored.all())[batch.episode]
        earned, taken = (np.bincount(condition, x * own) for x in (batch.reward, batch.seconds))
        kept = math.exp(-batch.trials / _RATE_MEMORY_EPISODES / len(self._tasks))
        rates = np.array(
            [self._running_rates[k].add(earned[k], taken[k], kept) for k in range(len(taken))]
        )
        self.logger.record("rollout/reward_rate", rates.mean())
        return batch.reward - rates[condition] * batch.seconds

    def _record(self, batch: Batch, entropy: float, steps: int) -> None:
        """The curve and the log are about the policy, so they leave out exploring starts."""
        outcomes = batch.outcomes
        own = ~outcomes.explored | outcomes.explored.all()
        returns, lengths, success = (
            outcomes.returns[own],
            outcomes.lengths[own],
            outcomes.success[own],
        )
        self.learning_curve.append(
            {
                "steps": steps,
                "episodes": self._episode_num,
                "mean_return": float(returns.mean()) / self._trials_per_episode,
                "mean_length": float(lengths.mean()) / self._trials_per_episode,
                "entropy": entropy,
            }
        )
        assert self.ep_info_buffer is not None
        assert self.ep_success_buffer is not None
        # Evenly spaced, since a batch may be sorted by length.
        some = slice(None, None, -(-len(returns) // self._stats_window_size))
        ends = zip(returns[some].tolist(), lengths[some].tolist(), strict=True)
        self.ep_info_buffer.extend({"r": total, "l": length} for total, length in ends)
        if len(success := success[~np.isnan(success)]):
            self.ep_success_buffer.extend((success[some] > 0.5).tolist())
            self._success_rate = float(success.mean())

    def dump_logs(self) -> None:
        seconds = max((time.time_ns() - self.start_time) / 1e9, 1e-9)
        steps = self.num_timesteps - self._num_timesteps_at_start
        for latest in self.learning_curve[-1:]:
            trials = self._trials_per_episode
            self.logger.record("rollout/ep_rew_mean", latest["mean_return"] * trials)
            self.logger.record("rollout/ep_len_mean", latest["mean_length"] * trials)
            self.logger.record("train/entropy_loss", -latest["entropy"])
        if self._success_rate is not None:
            self.logger.record("rollout/success_rate", self._success_rate)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("time/fps", int(steps / seconds))
        self.logger.record("time/time_elapsed", int(seconds), exclude="tensorboard")
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(step=self.num_timesteps)


def load_agent(path: str | Path, env: Any = None) -> RecurrentA2C:
    """Open what `hetevidence train --out` or `RecurrentA2C.save` wrote. Nothing is unpickled.

    For example, `load_agent("results/network").predict(observation)`.
    """
    return RecurrentA2C.load(path, env)
