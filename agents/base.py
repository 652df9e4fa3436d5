"""All of an SB3 algorithm around `GruPolicy` but its learning: making, saving and loading."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, fields
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import check_for_correct_spaces, get_system_info
from stable_baselines3.common.vec_env import unwrap_vec_normalize
from torch.nn.utils import prune

from hetevidence_gym.agents import storage
from hetevidence_gym.agents.policy import GruPolicy
from hetevidence_gym.agents.settings import ARCHITECTURE, Settings, preset_for, settings_from
from hetevidence_gym.agents.stock import has_own_hooks
from hetevidence_gym.agents.storage import Experience, Location, Normalisation, StoredAgent
from hetevidence_gym.agents.threads import one_thread
from hetevidence_gym.agents.vec_env import HetEvidenceVecEnv, is_plain
from hetevidence_gym.checks import InputError, known_keys, seed_value, warn
from hetevidence_gym.cues import Cues
from hetevidence_gym.protocol import AnyTask
from hetevidence_gym.vector import HetEvidenceVectorEnv

_SETTINGS = [each.name for each in fields(Settings)]
_SB3_ARGUMENTS = [
    "policy",
    "policy_kwargs",
    "seed",
    "stats_window_size",
    "tensorboard_log",
    "verbose",
]
_SPACES = ["observation_space", "action_space"]
_LOAD_ARGUMENTS = [*_SETTINGS, *_SB3_ARGUMENTS, *_SPACES, "preset"]
# What SB3 stores under another name, and so what its users put in `custom_objects`.
_SB3_NAMES = {"lr_schedule": "learning_rate", "policy_class": "policy"}
_ANNEALED = ("learning_rate", "ent_coef")
# Experience of one task counts for this much on another, so that training there can undo it.
_WORTH_ON_ANOTHER_TASK = 0.03


class RecurrentAlgorithm(BaseAlgorithm):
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
        self._own_schedule = learning_rate if callable(learning_rate) else None
        super().__init__(
            policy,
            None,
            self.settings.learning_rate,
            policy_kwargs=policy_kwargs,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=device,
            seed=None if seed is None else seed_value(seed),
        )
        # The share of all its training that is done, before and after the present batch.
        self._progress, self._progress_after_batch = 0.0, 1.0
        self._restarted: set[str] = set()  # those of `_ANNEALED` that start again from the top
        if not issubclass(self.policy_class, GruPolicy):
            raise InputError(f"policy must be 'GruPolicy' or a subclass of it, got {policy!r}")
        self.learning_curve: list[dict[str, float]] = []
        self.experience = Experience()
        self.reward_scale, self.reward_offset = 1.0, 0.0
        self.task: AnyTask | None = None
        # How its observations were normalised before it was saved, for `evaluate` and `replay`.
        self.stored_normalisation: Normalisation | None = None
        self._plain = False
        self._seeded_rng: np.random.Generator | None = None
        if not _init_setup_model:
            return
        self._attach(env)
        self.preset = preset_for(preset, self.task)
        self.settings = settings_from(self.preset, settings)
        assert self.env is not None
        self.observation_space, self.action_space = (
            self.env.observation_space,
            self.env.action_space,
        )
        self._setup_model()

    @property
    def cues(self) -> Cues | None:
        """Its task, if that cues several conditions."""
        return self.task if isinstance(self.task, Cues) else None

    def __getattr__(self, name: str) -> Any:
        """Each setting is an attribute, as SB3's hyperparameters are."""
        if name in _SETTINGS:
            return getattr(self.settings, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _SETTINGS:
            super().__setattr__(name, value)
        elif "policy" in vars(self):  # before that, it is SB3's constructor storing the rate
            self._change_setting(name, value)

    def _change_setting(self, name: str, value: Any) -> None:
        """It holds from the next update. A rate or a bonus then stays at that value, as in SB3."""
        if name in ARCHITECTURE:
            raise InputError(f"{name} made the network, so it cannot change; make a new agent")
        changes = {name: value}
        if name == "learning_rate" and callable(value):
            changes = {name: value(1), "final_learning_rate": value(0)}
        elif name in _ANNEALED:
            changes[f"final_{name}"] = value
        self.settings = settings = self.settings.changed(changes)
        if name == "learning_rate":
            self._own_schedule = value if callable(value) else None
        elif name.endswith("noise"):
            self.policy.set_noise(settings.recurrent_noise, settings.test_noise)
        elif name.startswith("adam"):
            for group in self.policy.optimizer.param_groups:
                group["betas"] = settings.adam_beta1, settings.adam_beta2

    def _setup_lr_schedule(self) -> None:
        self.lr_schedule = self._learning_rate

    def _learning_rate(self, progress_remaining: float) -> float:
        if self._own_schedule is not None:
            return float(self._own_schedule(progress_remaining))
        progress = self._progress_of("learning_rate")
        return self.settings.learning_rate_at(progress, self._progress_after_batch)

    def _progress_of(self, annealed: str) -> float:
        restarted = annealed in self._restarted
        return 1 - self._current_progress_remaining if restarted else self._progress

    def _attach(self, env: Any) -> None:
        env = maybe_make_env(env, self.verbose)
        if type(env) is HetEvidenceVectorEnv:
            limit = env.max_episode_steps
            env = HetEvidenceVecEnv(env.num_envs, max_episode_steps=limit, task=env.task)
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
        before = self.task
        task = wrapped.get_attr("task")[0] if wrapped.has_attr("task") else None
        self.task = task if isinstance(task, AnyTask) else None
        self.experience = self._worth_here(self.experience, before)

    def _worth_here(self, experience: Experience, task: AnyTask | None) -> Experience:
        if task == self.task:
            return experience
        return Experience(*(round(_WORTH_ON_ANOTHER_TASK * each) for each in experience))

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        """From a callback, this takes effect with the next batch."""
        self._attach(env)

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
        # Only if they are used, since a user's own policy class may not take them.
        for name in ("cell", "recurrent_noise", "test_noise"):
            if (value := getattr(settings, name)) != getattr(Settings, name):
                arguments[name] = value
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
            self._seeded_rng = np.random.default_rng([seed, self.num_timesteps, 1])

    def stored(self) -> StoredAgent:
        is_code = {
            "policy": self.policy_class is not GruPolicy,
            "learning_rate": self._own_schedule,
        }
        attached = self._vec_normalize_env
        self.policy.optimise_added_parameters()
        return StoredAgent(
            task=self.task,
            preset=self.preset,
            settings=self.settings,
            seed=self.seed,
            policy_kwargs=self.policy_kwargs,
            custom_code=[name for name, custom in is_code.items() if custom],
            observation_space=self.observation_space,
            action_space=self.action_space,
            steps=self.num_timesteps,
            episodes=self._episode_num,
            updates=self._n_updates,
            reward_scale=self.reward_scale,
            reward_offset=self.reward_offset,
            experience=self.experience,
            normalisation=Normalisation.of(attached) if attached else self.stored_normalisation,
            learning_curve=self.learning_curve,
            weights=self.policy.state_dict(),
            optimizer_state=self.policy.optimizer.state_dict()["state"],
        )

    def save(
        self,
        path: Location,
        exclude: Iterable[str] | None = None,
        include: Iterable[str] | None = None,
    ) -> None:
        """Write a .zip of JSON, CSV and safetensors, replacing any earlier one as SB3 does."""
        if exclude or include:
            raise InputError("exclude and include are not supported: the format is fixed")
        if has_own_hooks(self.policy) and self.policy_class is GruPolicy:
            warn(
                "the policy's hooks are code, which is not stored. If they change what it does, "
                "add them again when you load it, with prepare=..."
            )
        storage.write_archive(path, self.stored().files())

    @classmethod
    def load(
        cls,
        path: Location,
        env: Any = None,
        device: torch.device | str = "cpu",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        prepare: Callable[[GruPolicy], object] | None = None,
        **arguments: Any,
    ) -> Self:
        """Open a .zip from `save` or a folder from `hetevidence train`.

        Other arguments, and `custom_objects`, replace the stored ones of the constructor. Another
        `preset` replaces every setting but those of the network itself. Episodes are always played
        whole, so `force_reset` changes nothing.

        Args:
            prepare: Called with the new policy before its weights are loaded, to add again any
                parameters, parametrisations or hooks that the saved one had been given.
        """
        known_keys("argument of load", arguments, _LOAD_ARGUMENTS)
        objects = {
            _SB3_NAMES.get(name, name): each for name, each in (custom_objects or {}).items()
        }
        if unused := [name for name in objects if name not in _LOAD_ARGUMENTS]:
            warn(f"custom_objects: this agent has no {', '.join(unused)}")
        given = {name: each for name, each in objects.items() if name not in unused} | arguments
        if print_system_info:
            get_system_info()
        stored = StoredAgent.read(path)
        model = cls(
            env=None, device=device, _init_setup_model=False, **_arguments(stored, given, path)
        )
        for name in _SPACES:
            setattr(model, name, given.get(name, getattr(stored, name)))
        reshaping = sorted(given.keys() & {"policy", "policy_kwargs", *_SPACES, *ARCHITECTURE})
        problem = f"does not fit the {', '.join(reshaping)} given" if reshaping else "is damaged"
        with storage.blaming(f"the agent in {path} {problem}"):
            model._restore(stored, prepare)
        model._restarted = {name for name in _ANNEALED if given.keys() & {name, "preset"}}
        if env is not None:
            model.set_env(env)
        return model

    def _restore(
        self, stored: StoredAgent, prepare: Callable[[GruPolicy], object] | None = None
    ) -> None:
        self.task, self.learning_curve = stored.task, stored.learning_curve
        self.num_timesteps, self._episode_num = stored.steps, stored.episodes
        self._n_updates, self.stored_normalisation = stored.updates, stored.normalisation
        self._setup_model()
        if prepare is not None:
            prepare(self.policy)
        for key in stored.weights.keys() - self.policy.state_dict().keys():
            owner, _, name = key.rpartition(".")
            if name.endswith("_mask"):
                prune.identity(self.policy.get_submodule(owner), name.removesuffix("_mask"))
        if added := sorted(stored.weights.keys() - self.policy.state_dict().keys()):
            raise storage.ChangedPolicyError(
                f"this agent's policy had {added[0]}, which a new one lacks. Code is not stored: "
                "use RecurrentA2C.load(path, prepare=f), where f(policy) makes the same changes"
            )
        self.set_parameters(self._parameters_from(stored))

    def _parameters_from(self, stored: StoredAgent) -> dict[str, Any]:
        self.policy.optimise_added_parameters()
        optimizer = self.policy.optimizer.state_dict() | {"state": stored.optimizer_state}
        history = _history(stored, self._worth_here(stored.experience, stored.task))
        return {"policy": stored.weights, "policy.optimizer": optimizer, "history": history}

    def get_parameters(self) -> dict[str, dict[str, Any]]:
        """SB3's two entries, and under "history" what training on from them needs to know."""
        history = _history(self, self.experience)
        return super().get_parameters() | {"history": history}

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: torch.device | str = "cpu"
    ) -> None:
        if not isinstance(load_path_or_dict, dict):
            load_path_or_dict = self._parameters_from(StoredAgent.read(load_path_or_dict))
        parameters = dict(load_path_or_dict)
        history = parameters.pop("history", {})
        super().set_parameters(parameters, exact_match, device)
        if history:
            self.experience = Experience(history["steps"], history["episodes"])
            self.reward_scale, self.reward_offset = history["scale"], history["offset"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []


def _history(agent: RecurrentAlgorithm | StoredAgent, experience: Experience) -> dict[str, Any]:
    """In plain numbers, so that `torch.save` and `torch.load` take it."""
    return experience._asdict() | {"scale": agent.reward_scale, "offset": agent.reward_offset}


def _arguments(stored: StoredAgent, given: dict[str, Any], path: Location) -> dict[str, Any]:
    """The constructor's arguments: the stored ones, with those `given` in their place."""
    policy_kwargs = stored.policy_kwargs | (given.get("policy_kwargs") or {})
    lacking = [name for name in stored.custom_code if name not in given | policy_kwargs]
    if "learning_rate" in lacking:
        lacking.remove("learning_rate")
        warn(
            f"{path} was trained with your own rate schedule, which is not stored. Further "
            "training anneals between its two ends, unless you pass learning_rate=... to load"
        )
    if lacking:
        raise InputError(
            f"{path} was made with your own {', '.join(lacking)}. Code is not stored: pass it to "
            "RecurrentA2C.load as policy=... or policy_kwargs=..."
        )
    preset, settings = given.get("preset", stored.preset), stored.settings
    if preset != stored.preset:
        settings = settings_from(preset, {name: getattr(settings, name) for name in ARCHITECTURE})
    changes = {
        name: each for name, each in given.items() if name in _SETTINGS and not callable(each)
    }
    others = {name: each for name, each in given.items() if name not in (*changes, *_SPACES)}
    return (
        {"policy": GruPolicy, "preset": preset, "seed": stored.seed}
        | asdict(settings.changed(changes))
        | others
        | {"policy_kwargs": policy_kwargs}
    )
