"""The policy and value heads on the fast path: fused if they are the usual ones."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.torch_layers import MlpExtractor
from torch import Tensor, nn

from hetevidence_gym.agents import kernels
from hetevidence_gym.agents.kernels import Array
from hetevidence_gym.agents.policy import GruPolicy
from hetevidence_gym.agents.stock import inherits, is_stock
from hetevidence_gym.agents.tree import Buffer

_ROWS_IN_CACHE = 1_024


class TorchHeads:
    """Call `start`, then `logits` for each new run of nodes, then `outputs` for them all."""

    def __init__(self, policy: GruPolicy) -> None:
        self._policy = policy

    def start(self) -> None:
        pass

    @torch.no_grad()
    def logits(self, states: Array) -> Array:
        return self._policy.logits(torch.from_numpy(states)).numpy()

    def outputs(self, states: Tensor) -> tuple[Tensor, Tensor]:
        return self._policy.logits(states), self._policy.values(states)[:, 0]


def _layers(policy: GruPolicy) -> list[Any]:
    extractor = policy.mlp_extractor
    return [extractor.policy_net[0], extractor.value_net[0], policy.action_net, policy.value_net]


def can_fuse(policy: GruPolicy) -> bool:
    """Whether each head is one plain layer of ReLUs."""
    extractor = policy.mlp_extractor
    return (
        inherits(policy, "logits", "values")
        and is_stock(extractor, MlpExtractor)
        and all(
            is_stock(net, nn.Sequential) and len(net) == 2 and is_stock(net[1], nn.ReLU)
            for net in (extractor.policy_net, extractor.value_net)
        )
        and all(is_stock(each, nn.Linear) and each.bias is not None for each in _layers(policy))
    )


class FusedHeads(TorchHeads):
    """Both heads as one network, whose last output is the value."""

    def __init__(self, policy: GruPolicy) -> None:
        super().__init__(policy)
        self._shapes: list[Any] = []

    def start(self) -> None:
        layers = _layers(self._policy)
        self._parameters = [each.weight for each in layers] + [each.bias for each in layers]
        arrays = [each.detach().numpy() for each in self._parameters]
        self._w_1, split = np.concatenate(arrays[:2]), len(arrays[0])
        self._b_1, self._b_2 = np.concatenate(arrays[4:6]), np.concatenate(arrays[6:])
        self._w_2 = np.zeros((len(self._b_2), len(self._b_1)), np.float32)
        self._w_2[:-1, :split], self._w_2[-1:, split:] = arrays[2:4]
        self._w_1_turned, self._rows = self._w_1.T.copy(), 0
        if self._shapes != (shapes := [each.shape for each in arrays]):
            self._hidden = Buffer(len(self._b_1))
            self._outputs, self._by_states = Buffer(len(self._b_2)), Buffer(self._w_1.shape[1])
            self._shapes = shapes

    def logits(self, states: Array) -> Array:
        rows = slice(self._rows, self._rows + len(states))
        hidden, outputs, self._rows = self._hidden[rows], self._outputs[rows], rows.stop
        np.matmul(states, self._w_1_turned, out=hidden)
        kernels.heads_forward(hidden, self._b_1, self._w_2, self._b_2, outputs)
        return outputs[:, :-1]

    def outputs(self, states: Tensor) -> tuple[Tensor, Tensor]:
        both = _Outputs.apply(self, states, *self._parameters)
        return both[:, :-1], both[:, -1]

    def _backward(self, states: Array, by_outputs: Array) -> list[Array]:
        by_w_1, by_w_2 = np.zeros_like(self._w_1), np.zeros_like(self._w_2)
        by_b_1, scratch = np.zeros((2, len(self._b_1)), np.float32)
        by_states = self._by_states[: self._rows]
        for first in range(0, self._rows, _ROWS_IN_CACHE):
            rows = slice(first, min(first + _ROWS_IN_CACHE, self._rows))
            by_hidden = self._hidden[rows]
            kernels.heads_backward(by_hidden, self._w_2, by_outputs[rows], by_w_2, by_b_1, scratch)
            by_w_1 += by_hidden.T @ states[rows]
            np.matmul(by_hidden, self._w_1, out=by_states[rows])
        split, by_b_2 = self._shapes[0][0], np.ones(self._rows, np.float32) @ by_outputs
        weights = by_w_1[:split], by_w_1[split:], by_w_2[:-1, :split], by_w_2[-1:, split:]
        biases = by_b_1[:split], by_b_1[split:], by_b_2[:-1], by_b_2[-1:]
        return [by_states, *(each.copy() for each in (*weights, *biases))]


class _Outputs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, heads: FusedHeads, states: Tensor, *_parameters: Tensor) -> Tensor:
        ctx.heads, ctx.states = heads, states.detach().numpy()
        return torch.from_numpy(heads._outputs[: heads._rows])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        by_outputs = gradients[0].contiguous().numpy()
        return None, *map(torch.from_numpy, ctx.heads._backward(ctx.states, by_outputs))
