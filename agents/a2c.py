"""Advantage actor-critic on whole episodes, as an SB3 algorithm."""

import io
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.type_aliases import MaybeCallback, Schedule
from stable_baselines3.common.utils import check_for_correct_spaces
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from hetevidence_gym.agents import storage
from hetevidence_gym.agents.batch import Batch
from hetevidence_gym.agents.callbacks import ProgressBar, listens_to_steps, replayed_steps
from hetevidence_gym.agents.general_rollout import GeneralRollout, StepListener
from hetevidence_gym.agents.losses import actor_critic_losses, advantages
from hetevidence_gym.agents.native_rollout import NativeRollout
from hetevidence_gym.agents.policy import GruPolicy
from hetevidence_gym.agents.settings import MAX_BUDGET, settings_from
from hetevidence_gym.agents.threads import one_thread
from hetevidence_gym.agents.vec_env import HetEvidenceVecEnv, is_plain
from hetevidence_gym.checks import InputError, seed_value, whole
from hetevidence_gym.task import Task
from hetevidence_gym.vector import HetEvidenceVectorEnv

_GUESSED_EPISODE_STEPS = 8  # until a batch has been played


class RecurrentA2C(BaseAlgorithm):
    """Maximises log pi(a|s) A - vf_coef (R - V)² + ent_coef x entropy over whole episodes.

    A plain `HetEvidence-v0`, scalar or vector, is played in large batches by the native vector
    env. Any other env with discrete actions, wrapped ones included, is stepped as it was given.

    Args:
        policy: "GruPolicy", or a subclass of it.
        env: A Gymnasium env or its id, the native vector env, or an SB3 VecEnv.
        preset: "default", or "study" for the published architecture and settings.
        learning_rate: The starting rate, or an SB3 schedule.
        **settings: Any other field of `Settings`, in place of the preset's.

    Attributes:
        learning_curve: A dict for each update: steps, episodes, mean_return, mean_length, entropy.
        reward_scale: The critic's values are in this unit of reward.
        task: The task last trained on, if the env has one.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"GruPolicy": GruPolicy}
    policy: GruPolicy

    def __init__(
        self,
        policy: str | type[GruPolicy],
        env: Any,
        *,
        preset: str = "default",
        learning_rate: float | Schedule | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "cpu",
        _init_setup_model: bool = True,
        **settings: Any,
    ) -> None:
        if callable(learning_rate):
            settings |= {"learning_rate": learning_rate(1), "final_learning_rate": learning_rate(0)}
        elif learning_rate is not None:
            settings["learning_rate"] = learning_rate
        self.preset, self.settings = preset, settings_from(preset, settings)
        super().__init__(
            policy,
            None,
            learning_rate if callable(learning_rate) else self._annealed_learning_rate,
            policy_kwargs=policy_kwargs,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=device,
            seed=None if seed is None else seed_value(seed),
        )
        if not issubclass(self.policy_class, GruPolicy):
            raise InputError(f"policy must be 'GruPolicy' or a subclass of it, got {policy!r}")
        self.learning_curve: list[dict[str, float]] = []
        self.reward_scale = 1.0
        self.task: Task | None = None
        self._plain = False
        self._rng = np.random.default_rng()
        if not _init_setup_model:
            return
        self._attach(env)
        assert self.env is not None
        self.observation_space, self.action_space = (
            self.env.observation_space,
            self.env.action_space,
        )
        self._setup_model()

    def _annealed_learning_rate(self, progress_remaining: float) -> float:
        return self.settings.learning_rate_at(1 - progress_remaining)

    def _attach(self, env: Any) -> None:
        env = maybe_make_env(env, self.verbose)
        if type(env) is HetEvidenceVectorEnv:
            env = HetEvidenceVecEnv(env.num_envs, max_episode_steps=env.cap, **env.task.to_dict())
        elif env is None or isinstance(env, gym.vector.VectorEnv):
            raise InputError(
                f"env must be a Gymnasium env, an SB3 VecEnv or an unwrapped HetEvidence-v0 from "
                f"gym.make_vec, got {env!r}; HetEvidenceVecEnv takes vector wrappers"
            )
        wrapped = self._wrap_env(env, self.verbose)
        if not isinstance(wrapped.action_space, gym.spaces.Discrete):
            raise InputError(f"env must have discrete actions, but has {wrapped.action_space}")
        if not isinstance(wrapped.observation_space, storage.OBSERVATION_SPACES):
            raise InputError("env's observations must be arrays; try FlattenObservation")
        if hasattr(self, "policy"):
            try:
                check_for_correct_spaces(wrapped, self.observation_space, self.action_space)
            except ValueError as error:
                raise InputError(
                    f"this agent was trained on another kind of env: {error}"
                ) from None
        self.env, self.n_envs, self._last_obs = wrapped, wrapped.num_envs, None
        self._vec_normalize_env = unwrap_vec_normalize(wrapped)
        self._plain = is_plain(env)
        task = wrapped.get_attr("task")[0] if wrapped.has_attr("task") else None
        self.task = task if isinstance(task, Task) else None

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        self._attach(env)

    @property
    def uses_native_env(self) -> bool:
        """Whether `learn` takes the fast path."""
        standard = type(self.policy.features_extractor) is FlattenExtractor
        return self._plain and standard and self.device.type == "cpu"

    def _setup_model(self) -> None:
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        settings = self.settings
        arguments: dict[str, Any] = {
            "hidden_size": settings.hidden_size,
            "net_arch": [settings.head_size] if settings.head_size else [],
            "memory_bias": settings.memory_bias,
            "ortho_init": settings.ortho_init,
        }
        if "optimizer_class" not in self.policy_kwargs:
            betas = settings.adam_beta1, settings.adam_beta2
            arguments["optimizer_kwargs"] = {"betas": betas, "eps": 1e-8, "fused": True}
        with one_thread():
            policy: Any = self.policy_class(
                self.observation_space,
                self.action_space,
                self.lr_schedule,
                **arguments | self.policy_kwargs,
            )
        self.policy = policy.to(self.device)

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None:
            # The step count keeps a reloaded agent from meeting the same trials again.
            self._rng = np.random.default_rng([seed, self.num_timesteps, 1])

    def learn(
        self,
        total_timesteps: int | None = None,
        callback: MaybeCallback = None,
        log_interval: int | None = 100,
        tb_log_name: str = "RecurrentA2C",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train for `total_timesteps` or, without it, for `settings.episodes`, in whole batches."""
        if self.env is None:
            raise InputError("this agent has no env: load it with env=..., or call set_env")
        by_steps = total_timesteps is not None
        steps = whole("total_timesteps", total_timesteps, 0, MAX_BUDGET) if by_steps else 0
        if not (self._custom_logger or self.verbose or self.tensorboard_log):
            # SB3's default logger would leave a temporary folder behind.
            self.set_logger(Logger(None, []))
        if reset_num_timesteps:
            self.learning_curve = []
        callback = CallbackList([]) if callback is None else callback
        total_timesteps, callback = self._setup_learn(
            steps, callback, reset_num_timesteps, tb_log_name
        )
        if progress_bar:
            callback = self._init_callback([callback, ProgressBar()])
        unit = "steps" if by_steps else "episodes"
        budget = total_timesteps if by_steps else self._episode_num + self.settings.episodes
        callback.on_training_start(locals(), globals())
        with one_thread():
            self._train(callback, budget, by_steps, log_interval)
        if log_interval and self.learning_curve:
            self.dump_logs()
        callback.on_training_end()
        return self

    def _train(
        self, callback: BaseCallback, budget: int, by_steps: bool, log_every: int | None
    ) -> None:
        def listener(step: dict[str, Any]) -> bool:
            self.num_timesteps += len(step["dones"])
            callback.update_locals(step)
            return callback.on_step()

        def spent() -> int:
            return self.num_timesteps if by_steps else self._episode_num

        collect = self._collector(listener, listens_to_steps(callback))
        allowance = budget - spent()
        length = float(_GUESSED_EPISODE_STEPS)
        while spent() < budget:
            self._current_progress_remaining = 1 - spent() / budget
            callback.on_rollout_start()
            episodes = self.settings.batch_for(allowance / length if by_steps else allowance)
            if (batch := collect(episodes)) is None:
                return
            length = len(batch.action) / batch.episodes
            self._episode_num += batch.episodes
            callback.update_locals({"spent": spent()})
            callback.on_rollout_end()
            self._update(batch)
            if log_every and self._n_updates % log_every == 0 and spent() < budget:
                self.dump_logs()

    def _collector(self, listener: StepListener, replay: bool) -> Callable[[int], Batch | None]:
        assert self.env is not None
        if not self.uses_native_env:
            general = GeneralRollout(self.env, self.policy, self._rng)
            return lambda episodes: general.collect(episodes, listener)
        assert self.task is not None
        env = HetEvidenceVectorEnv(**self.task.to_dict())
        env.reset(seed=int(self._rng.integers(2**63)))
        native = NativeRollout(env, self.policy, self._rng)

        def collect(episodes: int) -> Batch | None:
            batch = native.collect(episodes)
            if not replay:
                self.num_timesteps += len(batch.action)
            elif not all(map(listener, replayed_steps(batch, self.n_envs))):
                return None
            return batch

        return collect

    def _update(self, batch: Batch) -> None:
        settings, policy = self.settings, self.policy
        if settings.scale_rewards and self._n_updates == 0:
            self.reward_scale = float(np.abs(batch.reward).max()) or 1.0
        values = policy.values(batch.hidden)[:, 0]
        advantage = advantages(
            batch,
            batch.reward / self.reward_scale,
            values.detach().cpu().numpy().astype(float),
            settings.gamma,
            settings.gae_lambda,
        )
        losses = actor_critic_losses(batch, policy.logits(batch.hidden), values, advantage)
        ent_coef = settings.ent_coef_at(1 - self._current_progress_remaining)
        loss = losses.policy + settings.vf_coef * losses.value - ent_coef * losses.entropy
        if not loss.isfinite():
            raise FloatingPointError("training diverged; lower learning_rate or rescale rewards")
        policy.optimizer.zero_grad()
        loss.backward()
        parameters = policy.optimizer.param_groups[0]["params"]
        torch.nn.utils.clip_grad_norm_(parameters, settings.max_grad_norm, foreach=True)
        self._update_learning_rate(policy.optimizer)
        policy.optimizer.step()
        self._n_updates += 1

        mean_length = len(batch.action) / batch.episodes
        self.learning_curve.append(
            {
                "steps": self.num_timesteps,
                "episodes": self._episode_num,
                "mean_return": float(batch.reward.sum()) / batch.episodes,
                "mean_length": mean_length,
                "entropy": losses.entropy.item() / mean_length,
            }
        )
        assert self.ep_info_buffer is not None
        recent = slice(-self._stats_window_size, None)
        ends = zip(batch.returns()[recent].tolist(), batch.lengths()[recent].tolist(), strict=True)
        self.ep_info_buffer.extend({"r": total, "l": length} for total, length in ends)
        self.logger.record("train/policy_loss", losses.policy.item())
        self.logger.record("train/value_loss", losses.value.item())
        self.logger.record("train/ent_coef", ent_coef)

    def dump_logs(self) -> None:
        latest = self.learning_curve[-1]
        seconds = max((time.time_ns() - self.start_time) / 1e9, 1e-9)
        steps = self.num_timesteps - self._num_timesteps_at_start
        self.logger.record("rollout/ep_rew_mean", latest["mean_return"])
        self.logger.record("rollout/ep_len_mean", latest["mean_length"])
        self.logger.record("train/entropy_loss", -latest["entropy"])
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("time/fps", int(steps / seconds))
        self.logger.record("time/time_elapsed", int(seconds), exclude="tensorboard")
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(step=self.num_timesteps)

    def save(
        self,
        path: str | Path | io.BufferedIOBase,
        exclude: Iterable[str] | None = None,
        include: Iterable[str] | None = None,
    ) -> None:
        """Write a .zip of JSON, CSV and safetensors, replacing any earlier one as SB3 does."""
        if exclude or include:
            raise InputError("exclude and include are not supported: the format is fixed")
        storage.write_archive(path, storage.agent_files(self))

    @classmethod
    def load(  # type: ignore[override]
        cls,
        path: str | Path | io.BufferedIOBase,
        env: Any = None,
        device: torch.device | str = "cpu",
        **arguments: Any,
    ) -> Self:
        """Open a .zip from `save` or a folder from `hetevidence train`.

        Other arguments replace the stored ones of the constructor.
        """
        model = storage.restore(cls, path, device, arguments)
        if env is not None:
            model.set_env(env)
        return model

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: torch.device | str = "cpu"
    ) -> None:
        if not isinstance(load_path_or_dict, dict):
            load_path_or_dict = self.load(load_path_or_dict).get_parameters()
        super().set_parameters(load_path_or_dict, exact_match, device)

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []


def load_agent(path: str | Path, env: Any = None) -> RecurrentA2C:
    """Open what `hetevidence train --out` or `RecurrentA2C.save` wrote. Nothing is unpickled."""
    return RecurrentA2C.load(path, env)
