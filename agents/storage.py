"""An agent as files that load without unpickling. docs/formats.md describes them."""

import csv
import hashlib
import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from safetensors import SafetensorError
from stable_baselines3.common.vec_env import VecNormalize

from hetevidence_gym import __version__
from hetevidence_gym.agents.settings import PRESETS, UNAIDED, Settings
from hetevidence_gym.checks import InputError, one_of, path_value
from hetevidence_gym.files import Files, write_file
from hetevidence_gym.formats import Format, Record
from hetevidence_gym.protocol import AnyTask, task_from

Location = str | Path | io.BufferedIOBase
RECORD, WEIGHTS, CURVE = "agent.json", "weights.safetensors", "learning_curve.csv"
OPTIMIZER = "optimizer.safetensors"
OBSERVATION_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_CURVE_COLUMNS = ("steps", "episodes", "mean_return", "mean_length", "entropy")
_LIBRARIES = ("numpy", "torch", "gymnasium", "stable-baselines3", "sb3-contrib")
# A policy argument that is a class is stored by name, and looked up here.
_CLASS_HOMES = {"activation_fn": torch.nn, "optimizer_class": torch.optim}


@dataclass(frozen=True)
class Normalisation:
    mean: list[Any]
    sd: list[Any]
    limit: float

    @classmethod
    def of(cls, env: VecNormalize) -> "Normalisation | None":
        if not env.norm_obs:
            return None
        moments: Any = env.obs_rms
        limit = min(float(env.clip_obs), float(np.finfo(np.float32).max))  # JSON has no infinity
        return cls(moments.mean.tolist(), np.sqrt(moments.var + env.epsilon).tolist(), limit)

    def normalize_obs(self, observations: NDArray[Any]) -> NDArray[np.float32]:
        scores = (observations - np.array(self.mean)) / np.array(self.sd)
        return scores.clip(-self.limit, self.limit).astype(np.float32)


def _from_version_1(record: Record) -> Record:
    return record | {
        "settings": record["settings"] | UNAIDED | {"exploring_fraction": 0.75},
        "normalisation": None,
    }


def _from_version_2(record: Record) -> Record:
    return record | {"settings": record["settings"] | {"lasting_barrier": 0.0}, "cues": None}


def _from_version_3(record: Record) -> Record:
    return record | {"reward_offset": 0.0}


def _from_version_4(record: Record) -> Record:
    """Its weights hold whatever `sharpening` did to them, so it acts as it did."""
    settings = {name: each for name, each in record["settings"].items() if name != "sharpening"}
    experience = {"steps": record["steps"], "episodes": record["episodes"]}
    task = record["task"] or record["cues"]
    return record | {"task": task, "settings": settings, "experience": experience}


FORMAT = Format("agent", (_from_version_1, _from_version_2, _from_version_3, _from_version_4))


class Experience(NamedTuple):
    """What a network has learned from, over all calls of `learn`."""

    steps: int = 0
    episodes: int = 0


@dataclass(frozen=True)
class StoredAgent:
    task: AnyTask | None
    preset: str
    settings: Settings
    seed: int | None
    policy_kwargs: dict[str, Any]
    custom_code: list[str]  # arguments that were code, which is not stored
    observation_space: spaces.Space
    action_space: spaces.Space
    steps: int
    episodes: int
    updates: int
    reward_scale: float
    reward_offset: float
    experience: Experience
    normalisation: Normalisation | None
    learning_curve: list[dict[str, float]]
    weights: dict[str, torch.Tensor]
    optimizer_state: dict[int, dict[str, Any]]

    def files(self) -> Files:
        curve = io.StringIO()
        writer = csv.DictWriter(curve, _CURVE_COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.learning_curve)
        moments = {
            f"{index}.{name}": value
            for index, state in self.optimizer_state.items()
            for name, value in state.items()
            if isinstance(value, torch.Tensor)
        }
        files = {WEIGHTS: _tensor_file(self.weights), OPTIMIZER: _tensor_file(moments)}
        plain_kwargs, custom = _split_policy_kwargs(self.policy_kwargs)
        record = {
            "task": None if self.task is None else self.task.to_dict(),
            "preset": self.preset,
            "settings": asdict(self.settings),
            "seed": self.seed,
            "policy_kwargs": plain_kwargs,
            "custom_code": custom + self.custom_code,
            "observation_space": _describe(self.observation_space),
            "action_space": _describe(self.action_space),
            "steps": self.steps,
            "episodes": self.episodes,
            "updates": self.updates,
            "reward_scale": self.reward_scale,
            "reward_offset": self.reward_offset,
            "experience": self.experience._asdict(),
            "normalisation": self.normalisation and asdict(self.normalisation),
            "versions": {"hetevidence-gym": __version__} | {n: version(n) for n in _LIBRARIES},
            "sha256": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
        }
        return files | {CURVE: curve.getvalue().encode(), RECORD: FORMAT.encode(record)}

    @classmethod
    def read(cls, path: Location) -> "StoredAgent":
        files = _read(path)
        record = FORMAT.decode(files[RECORD], f"{path}/{RECORD}")
        with blaming(f"the agent in {path} is damaged"):
            for name in (WEIGHTS, OPTIMIZER):
                if hashlib.sha256(files[name]).hexdigest() != record["sha256"][name]:
                    raise ValueError(f"{name} does not match its checksum")
            optimizer_state: dict[int, dict[str, Any]] = {}
            for key, value in safetensors.torch.load(files[OPTIMIZER]).items():
                index, name = key.split(".", 1)
                optimizer_state.setdefault(int(index), {})[name] = value.clone()
            return cls(
                task=None if record["task"] is None else task_from(record["task"]),
                preset=one_of("preset", record["preset"], PRESETS),
                settings=Settings(**record["settings"]),
                seed=record["seed"],
                policy_kwargs={
                    key: getattr(_CLASS_HOMES[key], value) if key in _CLASS_HOMES else value
                    for key, value in record["policy_kwargs"].items()
                },
                custom_code=list(record["custom_code"]),
                observation_space=_space(record["observation_space"]),
                action_space=_space(record["action_space"]),
                steps=int(record["steps"]),
                episodes=int(record["episodes"]),
                updates=int(record["updates"]),
                reward_scale=float(record["reward_scale"]),
                reward_offset=float(record["reward_offset"]),
                experience=Experience(**record["experience"]),
                normalisation=record["normalisation"] and Normalisation(**record["normalisation"]),
                learning_curve=[
                    {name: float(row[name]) for name in _CURVE_COLUMNS}
                    for row in csv.DictReader(files[CURVE].decode().splitlines())
                ],
                weights=safetensors.torch.load(files[WEIGHTS]),
                optimizer_state=optimizer_state,
            )


class ChangedPolicyError(InputError):
    """The files are whole, but their policy had been changed by code, which is not stored."""


@contextmanager
def blaming(cause: str) -> Iterator[None]:
    """Whatever a misdescribed agent makes torch or SB3 raise becomes an `InputError`."""
    try:
        yield
    except ChangedPolicyError:
        raise
    except KeyError as error:
        raise InputError(f"{cause}: {error} is missing") from error
    except (AttributeError, RuntimeError, SafetensorError, TypeError, ValueError) as error:
        raise InputError(f"{cause}: {error}") from error


def write_archive(path: Location, files: Files) -> None:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    if hasattr(path, "write"):
        path.write(content.getvalue())
    else:
        path = path_value("path", path)
        write_file(path if path.suffix else path.with_suffix(".zip"), content.getvalue())


def _read(path: Location) -> Files:
    source: Path | zipfile.Path
    try:
        if not hasattr(path, "read"):
            path = path_value("path", path)
            if not path.exists() and Path(f"{path}.zip").exists():
                path = Path(f"{path}.zip")
            if not path.exists():
                raise InputError(f"there is no agent at {path}: it does not exist")
        source = path if isinstance(path, Path) and path.is_dir() else zipfile.Path(path)  # type: ignore[arg-type]
        names = (RECORD, WEIGHTS, OPTIMIZER, CURVE)
        if missing := [name for name in names if not (source / name).is_file()]:
            raise InputError(f"{path} is not a whole agent: it lacks {', '.join(missing)}")
        return {name: (source / name).read_bytes() for name in names}
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is not an agent's folder or .zip: {error}") from error


def _tensor_file(tensors: dict[str, torch.Tensor]) -> bytes:
    # Copies, because SB3 lists a shared features extractor under three names.
    return safetensors.torch.save(
        {key: each.detach().cpu().clone() for key, each in tensors.items()}
    )


def _split_policy_kwargs(policy_kwargs: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Those that JSON can hold, and the names of the rest."""
    plain, custom = {}, []
    for key, value in policy_kwargs.items():
        if key in _CLASS_HOMES and vars(_CLASS_HOMES[key]).get(name := value.__name__) is value:
            value = name
        try:
            json.dumps(value, allow_nan=False)
            plain[key] = value
        except (TypeError, ValueError):
            custom.append(key)
    return plain, custom


def _describe(space: spaces.Space) -> dict[str, Any]:
    if isinstance(space, spaces.Box):
        # As text, because JSON has no infinity.
        low, high = (limit.astype(float).astype(str).tolist() for limit in (space.low, space.high))
        return {"kind": "Box", "low": low, "high": high, "dtype": str(space.dtype)}
    names = [name for name in ("n", "nvec", "start") if hasattr(space, name)]
    sizes = {name: np.asarray(getattr(space, name)).tolist() for name in names}
    return {"kind": type(space).__name__, **sizes}


def _space(description: dict[str, Any]) -> spaces.Space:
    arguments = dict(description)
    kind = {each.__name__: each for each in OBSERVATION_SPACES}[arguments.pop("kind")]
    for name in {"low", "high"} & arguments.keys():
        arguments[name] = np.array(arguments[name], float).astype(arguments["dtype"])
    return kind(**arguments)
