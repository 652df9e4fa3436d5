"""A `Row` is 16 single-precision numbers that compiled code treats as one: a number a chain.

numba would vectorise such loops by itself only if they were long. A row stays in a register.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from hetevidence_gym.compiling import compiler

LANES = 16
Row = Any  # in annotations
Rows = NDArray[np.float32]  # an array whose last axis is the lanes
compiled = compiler(nogil=True, error_model="numpy", _nrt=False)
# For what is called at every step, where passing its arguments would cost more than its work.
inlined = compiler(nogil=True, error_model="numpy", _nrt=False, forceinline=True)
_IN_LLVM, _WHOLE = (ir.VectorType(each, LANES) for each in (ir.FloatType(), ir.IntType(32)))


def empty_rows(*shape: int) -> Rows:
    """Each starts on a line of the cache, and so is read twice as fast."""
    room = np.zeros((math.prod(shape) + 1) * LANES, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][: room.size - LANES].reshape(*shape, LANES)


class _RowType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Row")


_ROW = _RowType()


@register_model(_RowType)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row_type: _RowType) -> None:
        super().__init__(manager, row_type, _IN_LLVM)


def _operation(definition: Callable[..., Any]) -> Any:
    """Compiled code calls it without its first argument, and gets what its `generate` builds."""
    return intrinsic(definition)


def _as_row(context: Any, builder: ir.IRBuilder, kind: Any, value: ir.Value) -> ir.Value:
    """A single number stands for a row of itself."""
    if kind == _ROW:
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_IN_LLVM(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _WHOLE(None))


def _on_rows(function: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        pairs = zip(signature.args, values, strict=True)
        return function(builder, *(_as_row(context, builder, *each) for each in pairs))

    return generate


def _define(operation: Callable[..., Any], instruction: Callable[..., ir.Value]) -> None:
    type_callable(operation)(lambda _: lambda left, right: _ROW if _ROW in (left, right) else None)
    generate = _on_rows(functools.partial(instruction, flags=("contract", "nsz")))
    for kinds in (_RowType, _RowType), (_RowType, types.Number), (types.Number, _RowType):
        lower_builtin(operation, *kinds)(generate)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), getattr(ir.IRBuilder, _instruction))
    _define(getattr(operator, f"i{_name}"), getattr(ir.IRBuilder, _instruction))


def _of_llvm(name: str, result: ir.Type) -> Callable[..., ir.Value]:
    def call(builder: ir.IRBuilder, row: ir.Value) -> ir.Value:
        kind, full_name = ir.FunctionType(result, [_IN_LLVM]), f"llvm.{name}.v{LANES}f32"
        function = cgutils.get_or_insert_function(builder.module, kind, full_name)
        return builder.call(function, [row], fastmath=("nnan",))

    return _on_rows(call)


@_operation
def filled(typing: Any, number: Any) -> Any:
    return _ROW(number), _on_rows(lambda _, row: row)


@_operation
def root(typing: Any, row: Any) -> Any:
    return _ROW(_ROW), _of_llvm("sqrt", _IN_LLVM)


@_operation
def size(typing: Any, row: Any) -> Any:
    return _ROW(_ROW), _of_llvm("fabs", _IN_LLVM)


@_operation
def largest(typing: Any, row: Any) -> Any:
    """One number."""
    return types.float32(_ROW), _of_llvm("vector.reduce.fmax", ir.FloatType())


@_operation
def if_above(typing: Any, row: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    def select(builder: ir.IRBuilder, row: ir.Value, limit: ir.Value, *both: ir.Value) -> ir.Value:
        return builder.select(builder.fcmp_ordered(">", row, limit), *both)

    return _ROW(row, limit, then, otherwise), _on_rows(select)


@_operation
def _truncated(typing: Any, row: Any) -> Any:
    def truncate(builder: ir.IRBuilder, row: ir.Value) -> ir.Value:
        return builder.sitofp(builder.fptosi(row, _WHOLE), _IN_LLVM)

    return _ROW(_ROW), _on_rows(truncate)


@_operation
def _with_exponent(typing: Any, row: Any) -> Any:
    """2 to the power of (the whole part of `row`) - 127, as IEEE 754 stores it."""

    def shift(builder: ir.IRBuilder, row: ir.Value) -> ir.Value:
        bits = builder.shl(builder.fptosi(row, _WHOLE), _WHOLE([23] * LANES))
        return builder.bitcast(bits, _IN_LLVM)

    return _ROW(_ROW), _on_rows(shift)


def _index_type(array: Any, index: Any) -> Any:
    if array.layout != "C" or array.dtype != types.float32 or len(index) != array.ndim - 1:
        raise TypeError(f"{index} does not pick a row of {array}")
    return types.UniTuple(types.intp, len(index))


def _address(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
    """Of the row `array[index]`, which are the first two of `values`."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    index = [*cgutils.unpack_tuple(builder, values[1]), context.get_constant(types.intp, 0)]
    first = cgutils.get_item_pointer(context, builder, signature.args[0], array, index)
    return builder.bitcast(first, _IN_LLVM.as_pointer())


@_operation
def load(typing: Any, array: Any, index: Any) -> Any:
    """`array[index]`, where `index` is a tuple."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.load(_address(context, builder, signature, values), align=4)

    return _ROW(array, _index_type(array, index)), generate


@_operation
def store(typing: Any, array: Any, index: Any, row: Any) -> Any:
    """`array[index] = row`."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.none(array, _index_type(array, index), _ROW), generate


@inlined
def at_least(row: Row, low: Row) -> Row:
    return if_above(row, low, row, low)


@inlined
def clipped(row: Row, low: Row, high: Row) -> Row:
    row = at_least(row, low)
    return if_above(high, row, row, high)


# Beyond e to this power, products of chances would come near the smallest float, which is slow.
_MOST_LOG_ODDS = 20
_SERIES = tuple(math.log(2) ** n / math.factorial(n) for n in reversed(range(6)))
_ARTANH = tuple(1 / (2 * n + 1) for n in reversed(range(6)))
_ERFC = 1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592


@inlined
def exp(row: Row) -> Row:
    """To 4 parts in a million, within its limits."""
    power = clipped(row, -_MOST_LOG_ODDS, _MOST_LOG_ODDS) * (1 / math.log(2))
    shifted = power + 127.5
    rest, series = power - (_truncated(shifted) - 127), filled(_SERIES[0])
    for term in _SERIES[1:]:
        series = series * rest + term
    return series * _with_exponent(shifted)


@inlined
def softplus(row: Row) -> Row:
    """log(1 + exp(row)), from log(1 + odds) = 2 artanh(odds / (2 + odds))."""
    odds = exp(0 - size(row))
    x, series = odds / (2 + odds), filled(0)
    for term in _ARTANH:
        series = series * (x * x) + term
    return at_least(row, 0) + 2 * x * series


@inlined
def normal_cdf(row: Row) -> Row:
    """Formula 7.1.26 of Abramowitz & Stegun (1964)."""
    t, series = 1 / (1 + 0.3275911 / math.sqrt(2) * size(row)), filled(0)
    for term in _ERFC:
        series = (series + term) * t
    tail = series * exp(row * row * -0.5) * 0.5
    return if_above(row, 0, 1 - tail, tail)
