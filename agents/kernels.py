"""The fast path's elementwise work, fused and compiled. Matrix products are left to BLAS.

Each cell is torch's. With x the input's part of a gate and u the previous state's:

    GRU    r, z = sigmoid(x + u)    n = tanh(x + r u)    h' = n + z (h - n)
    LSTM   i, f, o = sigmoid(x + u)    g = tanh(x + u)    c' = f c + i g    h' = o tanh(c')
    RNN    h' = tanh(x + u)
    RELU   h' = max(x + u, 0)
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from hetevidence_gym.compiling import compiler
from hetevidence_gym.evidence import Floats, Ints

Array = NDArray[np.float32]
GRU, LSTM, RNN, RELU = range(4)
_ZERO, _ONE, _TWO = map(np.float32, (0, 1, 2))
_SATURATED, _SHRINK = np.float32(18), np.float32(-1 / 32)
_C2, _C3, _C4, _C5, _C6 = (np.float32(1 / math.factorial(n)) for n in range(2, 7))

# Nothing here allocates, and without reference counts the loops vectorise and compile sooner.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    "_nrt": False,
}
_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_compiled = compiler(**_OPTIONS)
_inlined: _Decorator = numba.njit(forceinline=True, **_OPTIONS)


@_inlined
def _sigmoid(value: Any) -> Any:
    """Within 2e-6. A call of exp would not vectorise, so it is a series to the 32nd power."""
    x = min(max(value, -_SATURATED), _SATURATED) * _SHRINK
    e = _ONE + x * (_ONE + x * (_C2 + x * (_C3 + x * (_C4 + x * (_C5 + x * _C6)))))
    for _ in range(5):
        e *= e
    return _ONE / (_ONE + e)


@_inlined
def _tanh(value: Any) -> Any:
    return _TWO * _sigmoid(_TWO * value) - _ONE


@_inlined
def _add(total: Array, scale: Any, part: Array) -> None:
    for j in range(len(total)):
        total[j] += scale * part[j]


@_compiled
def cell_forward(
    cell: int,
    inputs: Array,
    w_x: Array,
    b_x: Array,
    b_h: Array,
    slot: Ints,
    previous: Array,
    recurrent: Array,
    gates: Array,
    states: Array,
) -> None:
    """A row of `inputs`, `gates` and `states` is a node. Its `slot` is its parent's row."""
    units = states.shape[1] // (2 if cell == LSTM else 1)
    for parent in range(len(recurrent)):
        _add(recurrent[parent], _ONE, b_h)
    for node in range(len(slot)):
        gate, state = gates[node], states[node]
        before, u = previous[slot[node]], recurrent[slot[node]]
        for j in range(len(gate)):
            gate[j] = b_x[j]
        for k in range(inputs.shape[1]):
            if inputs[node, k] != 0:
                _add(gate, inputs[node, k], w_x[k])
        second, third, u_third = gate[units:], gate[2 * units :], u[2 * units :]
        if cell == RNN:
            for j in range(units):
                state[j] = gate[j] = _tanh(gate[j] + u[j])
            continue
        if cell == RELU:
            for j in range(units):
                state[j] = gate[j] = max(gate[j] + u[j], _ZERO)
            continue
        for j in range(2 * units):
            gate[j] = _sigmoid(gate[j] + u[j])
        if cell == GRU:
            # A loop that read one gate and wrote another would not vectorise.
            for j in range(units):
                state[j] = _tanh(third[j] + gate[j] * u_third[j])
            for j in range(units):
                third[j] = state[j]
            for j in range(units):
                state[j] += second[j] * (before[j] - state[j])
            continue
        fourth, u_fourth, memory, old = (
            gate[3 * units :],
            u[3 * units :],
            state[units:],
            before[units:],
        )
        for j in range(units):
            third[j] = _tanh(third[j] + u_third[j])
        for j in range(units):
            fourth[j] = _sigmoid(fourth[j] + u_fourth[j])
        for j in range(units):
            memory[j] = second[j] * old[j] + gate[j] * third[j]
        for j in range(units):
            state[j] = fourth[j] * _tanh(memory[j])


@_compiled
def cell_backward(
    cell: int,
    inputs: Array,
    slot: Ints,
    previous: Array,
    recurrent: Array,
    gates: Array,
    by_states: Array,
    by_previous: Array,
    by_recurrent: Array,
    by_w_x: Array,
    by_b_x: Array,
) -> None:
    """Adds to the last four. Each gate is overwritten by the gradient of its input's part."""
    units = by_states.shape[1] // (2 if cell == LSTM else 1)
    for node in range(len(slot)):
        gate, by_state, before = gates[node], by_states[node], previous[slot[node]]
        by_before, by_u = by_previous[slot[node]], by_recurrent[slot[node]]
        second, third = gate[units:], gate[2 * units :]
        if cell == GRU:
            u_third, by_u_third = recurrent[slot[node], 2 * units :], by_u[2 * units :]
            for j in range(units):
                direct = by_state[j] * second[j]
                by_before[j] += direct
                by_state[j] -= direct  # now the gradient of n
            for j in range(units):
                n = third[j]
                second[j] *= by_state[j] * (before[j] - n)
                third[j] = by_state[j] * (_ONE - n * n)
            for j in range(units):
                by_r_u = third[j] * gate[j]
                by_u_third[j] += by_r_u
                gate[j] = by_r_u * u_third[j] * (_ONE - gate[j])
            _add(by_u[: 2 * units], _ONE, gate)
        elif cell == LSTM:
            fourth, by_memory = gate[3 * units :], by_state[units:]
            old, by_old = before[units:], by_before[units:]
            for j in range(units):  # by_before, which an LSTM leaves at 0, holds tanh(c) for now
                squashed = _tanh(second[j] * old[j] + gate[j] * third[j])
                by_before[j], by_state[j] = squashed, by_state[j] * fourth[j]
            for j in range(units):
                by_memory[j] += by_state[j] * (_ONE - by_before[j] * by_before[j])
            for j in range(units):
                fourth[j] = by_state[j] * by_before[j] * (_ONE - fourth[j])
                by_before[j] = _ZERO
            for j in range(units):
                direct = by_memory[j] * second[j]
                by_old[j] += direct
                second[j] = direct * old[j] * (_ONE - second[j])
            for j in range(units):
                i, g = gate[j], third[j]
                gate[j] = by_memory[j] * g * i * (_ONE - i)
                third[j] = by_memory[j] * i * (_ONE - g * g)
            _add(by_u, _ONE, gate)
        else:
            for j in range(units):
                slope = _ONE - gate[j] * gate[j] if cell == RNN else np.float32(gate[j] > 0)
                gate[j] = by_state[j] * slope
            _add(by_u, _ONE, gate)
        _add(by_b_x, _ONE, gate)
        for k in range(inputs.shape[1]):
            if inputs[node, k] != 0:
                _add(by_w_x[k], inputs[node, k], gate)


@_compiled
def to_parents(parents: Ints, direct: Array, gated: Array, by_states: Array) -> None:
    """`direct` is left at 0, for the next level."""
    for row in range(len(parents)):
        by_parent, own = by_states[parents[row]], direct[row]
        for j in range(len(own)):
            by_parent[j] += own[j]
            own[j] = _ZERO
        _add(by_parent[: gated.shape[1]], _ONE, gated[row])


@_compiled
def column_sums(rows: Array, total: Array) -> None:
    """Adds them to `total`, and leaves `rows` at 0."""
    for row in range(len(rows)):
        own = rows[row]
        for j in range(len(own)):
            total[j] += own[j]
            own[j] = _ZERO


@_compiled
def gather_parents(
    parents: Ints, seen: Ints, states: Array, slot: Ints, distinct: Ints, previous: Array
) -> int:
    """Numbers the `distinct` parents' rows, copies their states, and returns how many there are."""
    count = 0
    for node in range(len(parents)):
        row = parents[node] + 1
        if seen[row] < 0:
            seen[row], distinct[count] = count, row
            source, copy = states[row], previous[count]
            for j in range(len(copy)):
                copy[j] = source[j]
            count += 1
        slot[node] = seen[row]
    for each in range(count):
        seen[distinct[each]] = -1
    return count


@_compiled
def add_noise(states: Array, pool: Array, offsets: Ints) -> None:
    for node in range(len(states)):
        _add(states[node], _ONE, pool[offsets[node] :])


@_compiled
def heads_forward(hidden: Array, b_1: Array, w_2: Array, b_2: Array, outputs: Array) -> None:
    """ReLU, in place, and the last layer."""
    for node in range(len(hidden)):
        row = hidden[node]
        for j in range(len(row)):
            row[j] = max(row[j] + b_1[j], _ZERO)
        for k in range(len(b_2)):
            total, weights = b_2[k], w_2[k]
            for j in range(len(row)):
                total += row[j] * weights[j]
            outputs[node, k] = total


@_compiled
def heads_backward(
    hidden: Array, w_2: Array, by_outputs: Array, by_w_2: Array, by_b_1: Array, by_row: Array
) -> None:
    """Through the last layer and the ReLU. `hidden` is overwritten by its gradient."""
    for node in range(len(hidden)):
        row = hidden[node]
        for j in range(len(row)):
            by_row[j] = _ZERO
        for k in range(len(w_2)):
            _add(by_row, by_outputs[node, k], w_2[k])
            _add(by_w_2[k], by_outputs[node, k], row)
        for j in range(len(row)):
            row[j] = by_row[j] if row[j] > 0 else _ZERO
        _add(by_b_1, _ONE, row)


@_compiled
def draw_actions(logits: Array, node: Ints, uniform: Floats, sums: Array, actions: Ints) -> None:
    """An action for each entry of `node`, from the softmax of that row. `sums` is scratch."""
    count = logits.shape[1]
    for at in range(len(logits)):
        top, total = logits[at, 0], _ZERO
        for k in range(count):
            top = max(top, logits[at, k])
        for k in range(count):
            total += math.exp(logits[at, k] - top)
            sums[at, k] = total
    for row in range(len(node)):
        position, action = uniform[row] * sums[node[row], count - 1], 0
        for k in range(count - 1):
            action += position >= sums[node[row], k]
        actions[row] = action


@_compiled
def loss_gradients(
    logits: Array,
    node: Ints,
    action: Ints,
    chosen: NDArray[np.bool_],
    advantage: Floats,
    weights: Floats,
    visits: Array,
    by_logits: Array,
    by_values: Array,
) -> tuple[float, float, float, float]:
    """The sums of `Losses`, and the gradient of their weighted sum. The last three start at 0."""
    for_policy, for_value, for_entropy, for_barrier = weights
    policy = value = entropy = barrier = 0.0
    actions = logits.shape[1]
    for row in range(len(node)):
        if chosen[row]:
            visits[node[row]] += 1
            by_logits[node[row], action[row]] += advantage[row]  # summed here first
            by_values[node[row]] -= 2 * for_value * advantage[row]
            value += advantage[row] ** 2
    for at in range(len(logits)):
        if visits[at] == 0:
            continue
        top, total, mean, summed = logits[at, 0], _ZERO, _ZERO, 0.0
        for k in range(actions):
            top = max(top, logits[at, k])
        for k in range(actions):
            odds = math.exp(logits[at, k] - top)
            total += odds
            mean += odds * (logits[at, k] - top)
            summed += by_logits[at, k]
        normaliser = math.log(total)
        spread = normaliser - mean / total
        entropy += visits[at] * spread
        for k in range(actions):
            log_chance = logits[at, k] - top - normaliser
            chance = math.exp(log_chance)
            policy -= by_logits[at, k] * log_chance
            barrier -= visits[at] * log_chance / actions
            by_logits[at, k] = for_policy * (summed * chance - by_logits[at, k]) + visits[at] * (
                for_barrier * (chance - 1 / actions) - for_entropy * chance * (log_chance + spread)
            )
    return policy, value, entropy, barrier


@_compiled
def number_distinct(keys: Ints, seen: Ints, number: Ints, first: Ints) -> int:
    """Numbers the keys in order of first appearance. `seen` is all -1, before and after."""
    count = 0
    for row in range(len(keys)):
        if seen[keys[row]] < 0:
            seen[keys[row]], first[count] = count, row
            count += 1
        number[row] = seen[keys[row]]
    for each in range(count):
        seen[keys[first[each]]] = -1
    return count
