"""A `Row` is a number for each point of the noise's grid, for use in compiled code.

Its arithmetic reads as NumPy's does, but a row stays in the processor's vector registers. Left to
itself, the compiler spends longer setting up a loop this short than running it.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from hetevidence_gym.experiments.observers.grids import NOISE_POINTS

Row = Any  # in annotations
# A row is held in parts, since LLVM takes a vector apart unless its length is a power of 2.
_WIDTH = 8
_PARTS = range(NOISE_POINTS // _WIDTH)
_PART, _WHOLE_NUMBERS = (ir.VectorType(each, _WIDTH) for each in (ir.DoubleType(), ir.IntType(32)))
_IN_LLVM = ir.ArrayType(_PART, len(_PARTS))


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


def _parts(context: Any, builder: ir.IRBuilder, kind: Any, value: ir.Value) -> list[ir.Value]:
    """A single number stands for a row of itself."""
    if kind == _ROW:
        return [builder.extract_value(value, part) for part in _PARTS]
    number = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_PART(None), number, ir.IntType(32)(0))
    return [builder.shuffle_vector(first, first, _WHOLE_NUMBERS(None)) for _ in _PARTS]


def _joined(builder: ir.IRBuilder, parts: Sequence[ir.Value]) -> ir.Value:
    return cgutils.pack_array(builder, parts, _PART)


def _part_by_part(function: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        rows = (
            _parts(context, builder, *each) for each in zip(signature.args, values, strict=True)
        )
        return _joined(builder, [function(builder, *parts) for parts in zip(*rows, strict=True)])

    return generate


def _define(operation: Callable[..., Any], instruction: Callable[..., ir.Value]) -> None:
    type_callable(operation)(lambda _: lambda left, right: _ROW if _ROW in (left, right) else None)
    generate = _part_by_part(functools.partial(instruction, flags=("contract", "nsz")))
    for kinds in (_RowType, _RowType), (_RowType, types.Number), (types.Number, _RowType):
        lower_builtin(operation, *kinds)(generate)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), getattr(ir.IRBuilder, _instruction))
    _define(getattr(operator, f"i{_name}"), getattr(ir.IRBuilder, _instruction))


@_operation
def filled(typing: Any, number: Any) -> Any:
    return _ROW(number), _part_by_part(lambda _, part: part)


@_operation
def clipped(typing: Any, row: Any, low: Any, high: Any) -> Any:
    def clip(builder: ir.IRBuilder, part: ir.Value, low: ir.Value, high: ir.Value) -> ir.Value:
        part = builder.select(builder.fcmp_ordered(">", part, low), part, low)
        return builder.select(builder.fcmp_ordered("<", part, high), part, high)

    return _ROW(_ROW, low, high), _part_by_part(clip)


@_operation
def floored(typing: Any, row: Any) -> Any:
    """Of numbers from 0 to a billion."""

    def floor(builder: ir.IRBuilder, part: ir.Value) -> ir.Value:
        return builder.sitofp(builder.fptosi(part, _WHOLE_NUMBERS), _PART)

    return _ROW(_ROW), _part_by_part(floor)


@_operation
def total(typing: Any, row: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), _PART])
        name = f"llvm.vector.reduce.fadd.v{_WIDTH}f64"
        add_up = cgutils.get_or_insert_function(builder.module, kind, name)
        part = functools.reduce(builder.fadd, _parts(context, builder, _ROW, values[0]))
        return builder.call(add_up, [ir.DoubleType()(0), part], fastmath=("reassoc", "nsz"))

    return types.float64(_ROW), generate


def _index_type(array: Any, index: Any) -> Any:
    if array.layout != "C" or array.dtype != types.float64 or len(index) != array.ndim - 1:
        raise TypeError(f"{index} does not pick a row of {array}")
    return types.UniTuple(types.intp, len(index)) if len(index) else index


def _address(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
    """Of the first number in `array[index]`, which are the first two of `values`."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    index = cgutils.unpack_tuple(builder, values[1])
    index.append(context.get_constant(types.intp, 0))
    return cgutils.get_item_pointer(context, builder, signature.args[0], array, index)


def _addresses_of_parts(builder: ir.IRBuilder, first: ir.Value) -> list[ir.Value]:
    starts = (builder.gep(first, [ir.IntType(32)(part * _WIDTH)]) for part in _PARTS)
    return [builder.bitcast(start, _PART.as_pointer()) for start in starts]


@_operation
def load(typing: Any, array: Any, index: Any) -> Any:
    """`array[index]`, where `index` is a tuple."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        addresses = _addresses_of_parts(builder, _address(context, builder, signature, values))
        return _joined(builder, [builder.load(each, align=8) for each in addresses])

    return _ROW(array, _index_type(array, index)), generate


@_operation
def store(typing: Any, array: Any, index: Any, row: Any) -> Any:
    """`array[index] = row`."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        addresses = _addresses_of_parts(builder, _address(context, builder, signature, values))
        for part, address in zip(_parts(context, builder, _ROW, values[2]), addresses, strict=True):
            builder.store(part, address, align=8)

    return types.none(array, _index_type(array, index), _ROW), generate


@_operation
def take(typing: Any, array: Any, index: Any, positions: Any) -> Any:
    """`array[index][positions]`."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        first, parts = _address(context, builder, signature, values), []
        for positions in _parts(context, builder, _ROW, values[2]):
            whole, part = builder.fptosi(positions, _WHOLE_NUMBERS), _PART(None)
            for lane in map(ir.IntType(32), range(_WIDTH)):
                entry = builder.gep(first, [builder.extract_element(whole, lane)])
                part = builder.insert_element(part, builder.load(entry), lane)
            parts.append(part)
        return _joined(builder, parts)

    return _ROW(array, _index_type(array, index), _ROW), generate
