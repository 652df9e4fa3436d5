"""Whether a policy is still the one that the fast path, which calls no module, reproduces."""

from typing import Any

import torch
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn
from torch.nn.utils import prune

from hetevidence_gym.agents.policy import CELL_PARAMETERS, GruPolicy, Recurrence


def is_stock(module: Any, *kinds: type[nn.Module]) -> bool:
    """Whether calling it does only what its class does. Pruning works by a hook."""
    names = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
    hooked = any(
        getattr(module, f"_{name}") or getattr(nn.modules.module, f"_global_{name}")
        for name in names
    )
    return type(module) in kinds and not hooked and "forward" not in vars(module)


def has_own_hooks(policy: GruPolicy) -> bool:
    """Whether a user's function runs with any of its modules. Pruning is stored, so it is none."""
    return any(
        not isinstance(hook, prune.BasePruningMethod)
        for module in policy.modules()
        for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
    )


def inherits(policy: GruPolicy, *methods: str) -> bool:
    return all(
        getattr(getattr(policy, name), "__func__", None) is getattr(GruPolicy, name)
        for name in methods
    )


def is_plain_cell(policy: GruPolicy) -> bool:
    return (
        inherits(policy, "extract_features", "features", "recur")
        and is_stock(policy.features_extractor, FlattenExtractor)
        and is_stock(policy.features_extractor.flatten, nn.Flatten)
        and is_stock(policy.lstm_actor, Recurrence)
        and is_stock(policy.cell, nn.GRU, nn.LSTM, nn.RNN)
        and {name for name, _ in policy.cell.named_parameters()} == set(CELL_PARAMETERS)
    )


def fits_the_tree(policy: GruPolicy) -> bool:
    return is_plain_cell(policy) and all(
        p.dtype == torch.float32 and p.is_cpu for p in policy.cell.parameters()
    )
