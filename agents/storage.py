"""An agent as files that load without unpickling. docs/formats.md describes them."""

import csv
import hashlib
import io
import zipfile
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import safetensors.torch
import torch
from gymnasium import spaces
from safetensors import SafetensorError

from hetevidence_gym import __version__
from hetevidence_gym.agents.policy import GruPolicy
from hetevidence_gym.checks import InputError
from hetevidence_gym.files import Files, decode_record, encode_record, write_file
from hetevidence_gym.task import Task

if TYPE_CHECKING:
    from hetevidence_gym.agents.a2c import RecurrentA2C

Agent = TypeVar("Agent", bound="RecurrentA2C")

FORMAT_VERSION = 1
RECORD, WEIGHTS, CURVE = "agent.json", "weights.safetensors", "learning_curve.csv"
OPTIMIZER = "optimizer.safetensors"
OBSERVATION_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_CURVE_COLUMNS = ("steps", "episodes", "mean_return", "mean_length", "entropy")
_LIBRARIES = ("numpy", "torch", "gymnasium", "stable-baselines3", "sb3-contrib")
# A policy argument that is a class is stored by name, and looked up here.
_CLASS_HOMES = {"activation_fn": torch.nn, "optimizer_class": torch.optim}


def agent_files(model: "RecurrentA2C") -> Files:
    curve = io.StringIO()
    writer = csv.DictWriter(curve, _CURVE_COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows(model.learning_curve)
    moments = {
        f"{index}.{name}": value
        for index, state in model.policy.optimizer.state_dict()["state"].items()
        for name, value in state.items()
        if isinstance(value, torch.Tensor)
    }
    files = {
        WEIGHTS: _tensor_file(model.policy.state_dict()),
        OPTIMIZER: _tensor_file(moments),
        CURVE: curve.getvalue().encode(),
    }
    plain_kwargs, custom = _split_policy_kwargs(model.policy_kwargs)
    record = {
        "task": None if model.task is None else model.task.to_dict(),
        "preset": model.preset,
        "settings": asdict(model.settings),
        "seed": model.seed,
        "policy_kwargs": plain_kwargs,
        "custom_code": custom + ["policy"] * (model.policy_class is not GruPolicy),
        "observation_space": _describe(model.observation_space),
        "action_space": _describe(model.action_space),
        "steps": model.num_timesteps,
        "episodes": model._episode_num,
        "updates": model._n_updates,
        "reward_scale": model.reward_scale,
        "versions": {"hetevidence-gym": __version__} | {name: version(name) for name in _LIBRARIES},
        "sha256": {name: hashlib.sha256(files[name]).hexdigest() for name in (WEIGHTS, OPTIMIZER)},
    }
    return files | {RECORD: encode_record("agent", FORMAT_VERSION, record)}


def write_archive(path: str | Path | io.BufferedIOBase, files: Files) -> None:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    if isinstance(path, str | Path):
        path = Path(path)
        write_file(path if path.suffix else path.with_suffix(".zip"), content.getvalue())
    else:
        path.write(content.getvalue())


def restore(
    algorithm: type[Agent],
    path: str | Path | io.BufferedIOBase,
    device: torch.device | str,
    arguments: dict[str, Any],
) -> Agent:
    files = _read(path)
    record = decode_record("agent", FORMAT_VERSION, files[RECORD], f"{path}/{RECORD}")
    supplied = {*arguments, *arguments.get("policy_kwargs", ())}
    if needed := [name for name in record.get("custom_code", ()) if name not in supplied]:
        raise InputError(
            f"{path} was made with your own {', '.join(needed)}. Code is not stored: pass it to "
            "RecurrentA2C.load as policy=... or policy_kwargs=..."
        )
    try:
        for name in (WEIGHTS, OPTIMIZER):
            if hashlib.sha256(files[name]).hexdigest() != record["sha256"][name]:
                raise ValueError(f"{name} does not match its checksum")
        policy_kwargs = {
            key: getattr(_CLASS_HOMES[key], value) if key in _CLASS_HOMES else value
            for key, value in record["policy_kwargs"].items()
        } | arguments.get("policy_kwargs", {})
        stored = {"policy": GruPolicy, "preset": record["preset"], "seed": record["seed"]}
        given = stored | record["settings"] | arguments | {"policy_kwargs": policy_kwargs}
        model = algorithm(env=None, device=device, _init_setup_model=False, **given)
        model.observation_space = _space(record["observation_space"])
        model.action_space = _space(record["action_space"])
        model.task = None if record["task"] is None else Task.from_dict(record["task"])
        model.num_timesteps, model._episode_num = int(record["steps"]), int(record["episodes"])
        model._n_updates, model.reward_scale = int(record["updates"]), float(record["reward_scale"])
        model.learning_curve = [
            {name: float(row[name]) for name in _CURVE_COLUMNS}
            for row in csv.DictReader(files[CURVE].decode().splitlines())
        ]
        model._setup_model()
        model.policy.load_state_dict(safetensors.torch.load(files[WEIGHTS]))
        optimizer_state = model.policy.optimizer.state_dict()
        for key, value in safetensors.torch.load(files[OPTIMIZER]).items():
            index, name = key.split(".", 1)
            optimizer_state["state"].setdefault(int(index), {})[name] = value.clone()
        model.policy.optimizer.load_state_dict(optimizer_state)
    except KeyError as error:
        raise InputError(f"the agent in {path} is damaged: {error} is missing") from error
    except (AttributeError, RuntimeError, SafetensorError, TypeError, ValueError) as error:
        raise InputError(f"the agent in {path} is damaged or misdescribed: {error}") from error
    return model


def _read(path: str | Path | io.BufferedIOBase) -> Files:
    source: Path | zipfile.Path
    try:
        if isinstance(path, str | Path):
            path = Path(path)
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
            encode_record("agent", FORMAT_VERSION, {key: value})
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
