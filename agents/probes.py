"""Reading a policy's insides with NumPy arrays."""

from typing import Any

import torch
from numpy.typing import NDArray

from hetevidence_gym.agents.policy import GruPolicy

Array = NDArray[Any]


def _tensor(policy: GruPolicy, values: Array) -> torch.Tensor:
    return torch.as_tensor(values, dtype=torch.float32, device=policy.device)


@torch.no_grad()
def advance(policy: GruPolicy, states: Array, observations: Array) -> tuple[Array, Array]:
    """After one more observation each: what the heads read (n, units), and the state carried on."""
    features = policy.features(_tensor(policy, observations))
    output, carried = policy.recur(features, _tensor(policy, states))
    return output.cpu().numpy(), carried.cpu().numpy()


@torch.no_grad()
def read_heads(policy: GruPolicy, states: Array) -> tuple[Array, Array]:
    """Action probabilities (n, actions) and values (n,)."""
    hidden = _tensor(policy, states)
    probabilities = policy.logits(hidden).double().softmax(dim=1)
    return probabilities.cpu().numpy(), policy.values(hidden)[:, 0].cpu().numpy()
