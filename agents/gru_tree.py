"""A GRU unrolled over a tree of observation histories, with its backward pass written by hand.

Trials that have seen the same things share one node, and the activations kept while acting are
reused for the gradient. With x the input and h the parent's state, as in `torch.nn.GRU`:

    r = sigmoid(W_r [h, x, 1])      z = sigmoid(W_z [h, x, 1])      u = W_u [h, 1]
    n = tanh(W_n [x, 1] + r u)      h' = n + z (h - n)
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hetevidence_gym.evidence import Ints

Array = NDArray[np.float32]
GRU_PARAMETERS = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")


def _sigmoid_in_place(values: Array) -> None:
    # Several times faster than NumPy's exp or tanh.
    torch.from_numpy(values).sigmoid_()


class GruTree:
    """Call `start`, then `grow` once a level, then `states`. Buffers are kept between trees."""

    def __init__(self, gru: nn.GRU) -> None:
        self.gru = gru
        self._units, self._inputs = gru.hidden_size, gru.input_size
        # Row 0 is the all-zero state before the first observation; node i is row i + 1.
        self._joined = np.ones((1, self._units + self._inputs + 1), np.float32)  # [h, x, 1]
        self._gates = np.zeros((6, 1, self._units), np.float32)  # r, z, r u, n, z (h - n), h'

    def start(self) -> None:
        units = self._units
        # By name, because removing a pruning leaves them in another order.
        self._parameters = [self.gru.get_parameter(name) for name in GRU_PARAMETERS]
        w_x, w_h, b_x, b_h = (p.detach().numpy() for p in self._parameters)
        weights = np.concatenate([w_h, w_x, (b_x + b_h)[:, None]], axis=1).reshape(3, units, -1)
        weights[2, :, units:-1], weights[2, :, -1] = 0, b_h[2 * units :]
        w_n = np.concatenate([w_x, b_x[:, None]], axis=1)[2 * units :]
        self._w_rzu, self._w_n = weights.transpose(0, 2, 1).copy(), w_n.T.copy()
        self._w_h = w_h.reshape(3, units, units).copy()
        self._levels: list[tuple[slice, Ints]] = []
        self._rows = 1

    @property
    def nodes(self) -> int:
        return self._rows - 1

    def grow(self, parents: Ints, inputs: Array) -> Array:
        """Add a node for each input, below its parent (-1 for none). Returns their states."""
        rows = slice(self._rows, self._rows + len(parents))
        self._reserve(rows.stop)
        self._rows = rows.stop
        parent_rows = parents + 1
        self._levels.append((rows, parent_rows))
        units, joined, gates = self._units, self._joined[rows], self._gates[:, rows]
        r, z, u, n, carried, state = gates
        previous = self._gates[5].take(parent_rows, axis=0)
        joined[:, :units], joined[:, units:-1] = previous, inputs

        np.matmul(joined, self._w_rzu, out=gates[:3])
        _sigmoid_in_place(gates[:2])
        u *= r
        np.matmul(joined[:, units:], self._w_n, out=n)
        n += u
        n += n  # tanh(a) = 2 sigmoid(2a) - 1
        _sigmoid_in_place(n)
        n += n
        n -= 1
        np.subtract(previous, n, out=carried)
        carried *= z
        np.add(n, carried, out=state)
        return state

    def states(self) -> Tensor:
        """Every node's state, differentiable once, until the next `start`."""
        return _States.apply(self, *self._parameters)

    def _reserve(self, rows: int) -> None:
        if rows > len(self._joined):
            extra = rows + rows // 2 - len(self._joined)
            self._joined = np.pad(self._joined, ((0, extra), (0, 0)), constant_values=1)
            self._gates = np.pad(self._gates, ((0, 0), (0, extra), (0, 0)))

    def _backward(self, state_gradients: Array) -> tuple[Array, ...]:
        units, used = self._units, slice(1, self._rows)
        gradients = np.concatenate([np.zeros((1, units), np.float32), state_gradients])
        gathering, w_h = torch.from_numpy(gradients), torch.from_numpy(self._w_h)
        for rows, parent_rows in reversed(self._levels):
            # Each gate is overwritten by the gradient of its weighted sum, while it is in cache.
            own, gates = gradients[rows], self._gates[:, rows]
            r, z, u, n, carried = gates[:5]
            direct = own * z
            own -= direct  # now the gradient of n
            np.multiply(own, carried, out=z)
            n *= n
            n *= own
            np.subtract(own, n, out=n)
            np.multiply(n, u, out=own)  # now r times the gradient of r
            np.multiply(n, r, out=u)
            r *= own
            np.subtract(own, r, out=r)
            to_parent = torch.from_numpy(direct).addbmm_(torch.from_numpy(gates[:3]), w_h)
            gathering.index_add_(0, torch.from_numpy(parent_rows), to_parent)

        joined, by_gate = self._joined[used], self._gates[:, used].transpose(0, 2, 1)
        rzu, of_n = np.concatenate(by_gate[:3] @ joined), by_gate[3] @ joined[:, units:]
        input_side = np.concatenate([rzu[: 2 * units, units:], of_n])
        return input_side[:, :-1], rzu[:, :units], input_side[:, -1], rzu[:, -1]


class _States(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tree: GruTree, *_parameters: Tensor) -> Tensor:
        ctx.tree = tree
        return torch.from_numpy(tree._gates[5, 1 : tree._rows])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        of_parameters = ctx.tree._backward(gradients[0].numpy())
        return None, *(torch.from_numpy(each.copy()) for each in of_parameters)
