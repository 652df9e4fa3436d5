"""A recurrent cell unrolled over a tree of observation histories, with its own backward pass.

Trials that have seen the same things share one node, and a node's children share its product with
the recurrent weights. The activations kept while acting are reused for the gradient.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hetevidence_gym.agents import kernels
from hetevidence_gym.agents.kernels import Array
from hetevidence_gym.agents.policy import CELL_PARAMETERS
from hetevidence_gym.evidence import Ints

KERNELS = {
    "GRU": kernels.GRU,
    "LSTM": kernels.LSTM,
    "RNN_TANH": kernels.RNN,
    "RNN_RELU": kernels.RELU,
}
# A node reads a run of it from a random place, which is far cheaper than a draw.
_NOISE_POOL = 2**16
_ROWS_WORTH_A_PRODUCT = 384  # BLAS is several times slower at a sum over a few rows


class Buffer:
    """Rows that are kept between batches, since fresh memory costs more than the arithmetic."""

    def __init__(self, width: int) -> None:
        self.all = np.zeros((1, width), np.float32)

    def __getitem__(self, rows: slice) -> Array:
        if rows.stop > len(self.all):
            self.all = np.pad(self.all, ((0, rows.stop * 3 // 2 - len(self.all)), (0, 0)))
        return self.all[rows]


class Numbering:
    """Finds the distinct ones among small whole numbers, without sorting."""

    def __init__(self) -> None:
        self._seen = np.full(1, -1)

    def __call__(self, keys: Ints, limit: int) -> tuple[Ints, Ints]:
        """Each key's number, and where each number first appears."""
        if limit > len(self._seen):
            self._seen = np.full(2 * limit, -1)
        number, first = np.empty((2, len(keys)), np.intp)
        return number, first[: kernels.number_distinct(keys, self._seen, number, first)]


class _Level(NamedTuple):
    rows: slice
    inputs: Array
    slot: Ints  # of each node's parent, among the level's distinct ones
    parents: Ints  # their rows
    slots: slice  # where their states and products are kept


class Tree:
    """Call `start`, then `grow` once a level, then `outputs`."""

    def __init__(self, cell: nn.RNNBase) -> None:
        self.cell, self._kind, self._units = cell, KERNELS[cell.mode], cell.hidden_size
        width = self._units * (2 if self._kind == kernels.LSTM else 1)
        gates = len(cell.get_parameter("bias_hh_l0"))
        # Row 0 is the all-zero state before the first observation; node i is row i + 1.
        self._states, self._previous, self._by_states, self._by_previous = map(Buffer, [width] * 4)
        self._gates, self._recurrent, self._by_recurrent = map(Buffer, [gates] * 3)
        self._gated, self._seen = Buffer(self._units), np.full(1, -1)

    def start(self, noise: float = 0.0, rng: np.random.Generator | None = None) -> None:
        """`noise` is the SD added to every unit of every node, drawn from `rng`."""
        # By name, because removing a pruning leaves them in another order.
        self._parameters = [self.cell.get_parameter(name) for name in CELL_PARAMETERS]
        w_x, self._w_h, self._b_x, self._b_h = (p.detach().numpy() for p in self._parameters)
        self._w_x, self._w_h_turned = w_x.T.copy(), self._w_h.T.copy()
        self._levels: list[_Level] = []
        self._rows, self._slots, self._rng = 1, 0, rng if noise else None
        if self._rng is not None:
            count = _NOISE_POOL + self._states.all.shape[1]
            self._pool = np.float32(noise) * self._rng.standard_normal(count, np.float32)

    @property
    def nodes(self) -> int:
        return self._rows - 1

    def grow(self, parents: Ints, inputs: Array) -> Array:
        """Add a node for each input, below its parent (-1 for none). Returns their outputs."""
        rows = slice(self._rows, self._rows + len(parents))
        if rows.stop > len(self._seen):
            self._seen = np.full(2 * rows.stop, -1)
        slot, distinct = np.empty((2, len(parents)), np.intp)
        states, room = self._states[rows], self._previous[self._slots : self._slots + len(parents)]
        count = kernels.gather_parents(parents, self._seen, self._states.all, slot, distinct, room)
        slots = slice(self._slots, self._slots + count)
        self._levels.append(_Level(rows, inputs, slot, distinct[:count], slots))
        self._rows, self._slots = rows.stop, slots.stop

        previous, recurrent = room[:count], self._recurrent[slots]
        np.matmul(previous[:, : self._units], self._w_h_turned, out=recurrent)
        weights = self._w_x, self._b_x, self._b_h
        kernels.cell_forward(
            self._kind, inputs, *weights, slot, previous, recurrent, self._gates[rows], states
        )
        if self._rng is not None:
            kernels.add_noise(states, self._pool, self._rng.integers(_NOISE_POOL, size=len(states)))
        return states[:, : self._units]

    def outputs(self) -> Tensor:
        """Every node's output, differentiable once, until the next `start`."""
        return _Outputs.apply(self, *self._parameters)

    def _backward(self, by_outputs: Array) -> tuple[Array, ...]:
        units, by_states = self._units, self._by_states[: self._rows]
        by_states[1:, :units], by_states[1:, units:], by_states[0] = by_outputs, 0, 0
        by_w_x, by_w_h = np.zeros_like(self._w_x), np.zeros_like(self._w_h)
        by_b_x, by_b_h = np.zeros((2, len(self._b_x)), np.float32)
        # The gradients of `recurrent` gather here, from the back, until a product is worth making.
        widest = max(len(level.parents) for level in self._levels)
        pending, waiting = self._by_recurrent[: widest + _ROWS_WORTH_A_PRODUCT], 0
        all_direct, all_gated = self._by_previous[:widest], self._gated[:widest]
        for rows, inputs, slot, parents, slots in reversed(self._levels):
            count, end = len(parents), len(pending) - waiting
            direct, gated = all_direct[:count], all_gated[:count]
            by_recurrent, waiting = pending[end - count : end], waiting + count
            kept = self._previous.all[slots], self._recurrent.all[slots], self._gates.all[rows]
            totals = direct, by_recurrent, by_w_x, by_b_x
            kernels.cell_backward(self._kind, inputs, slot, *kept, by_states[rows], *totals)
            np.matmul(by_recurrent, self._w_h, out=gated)
            kernels.to_parents(parents, direct, gated, by_states)
            if waiting >= _ROWS_WORTH_A_PRODUCT or slots.start == 0:
                previous = self._previous.all[slots.start : slots.start + waiting, :units]
                by_w_h += pending[-waiting:].T @ previous
                kernels.column_sums(pending[-waiting:], by_b_h)
                waiting = 0
        return by_w_x.T.copy(), by_w_h, by_b_x.copy(), by_b_h.copy()


class _Outputs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tree: Tree, *_parameters: Tensor) -> Tensor:
        ctx.tree = tree
        return torch.from_numpy(tree._states[1 : tree._rows][:, : tree._units])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, *map(torch.from_numpy, ctx.tree._backward(gradients[0].numpy()))
