"""A numba type for a SIMD vector of 32 floats, with arithmetic, loads and stores.

Numba's auto-vectoriser skips short rows that might alias, and has no bfloat16. A kernel with
explicit lanes is always vectorised; LLVM lowers the vectors to the target CPU's registers.

`rows` below is a 2-D array with contiguous rows, of float32 or of bfloat16 viewed as int16.
There are no bounds checks. The `emit_*` functions generate LLVM IR at compile time.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from jetgauge.jets.compilation import compile_kernel


class _BFloatType(ir.Type):
    """LLVM's `bfloat`, which llvmlite does not define."""

    def __str__(self) -> str:
        return "bfloat"


intrinsic: Any = extending.intrinsic  # Untyped, because compiled callers omit the typing context.
LANES = 32
INT32 = ir.IntType(32)
FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)
BFLOAT_VECTOR = ir.VectorType(_BFloatType(), LANES)
INT32_VECTOR = ir.VectorType(INT32, LANES)
_INT16_VECTOR = ir.VectorType(ir.IntType(16), LANES)
BFLOAT16_MASK = INT32_VECTOR([-0x10000] * LANES)  # the upper 16 bits of a float32
_ROUNDING_OFFSET = 1.5 * 2**23  # Every float32 of this magnitude is an integer.
_TAYLOR_COEFFICIENTS = tuple(1 / math.factorial(order) for order in range(7, -1, -1))


class Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Lanes) -> None:
        super().__init__(manager, numba_type, FLOAT_VECTOR)


_lanes_type = Lanes()


@compile_kernel
def allocate_aligned(row_count: int, column_count: int, dtype: np.dtype) -> np.ndarray:
    """An uninitialised array aligned to a 64-byte cache line, which NumPy does not guarantee."""
    buffer = np.empty(row_count * column_count + 64, dtype)
    offset = -np.int64(buffer.ctypes.data) % 64 // buffer.itemsize
    return buffer[offset : offset + row_count * column_count].reshape(row_count, column_count)


def has_cpu_feature(context: Any, feature: str) -> bool:
    """Whether numba's target CPU has the LLVM `feature`. Numba's cache is keyed by the target."""
    return f"+{feature}" in context.codegen().magic_tuple()[2].split(",")


def emit_broadcast(builder: Any, scalar: Any) -> Any:
    undefined = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    vector = builder.insert_element(undefined, scalar, INT32(0))
    return builder.shuffle_vector(vector, vector, INT32_VECTOR([0] * LANES))


def _emit_lanes_cast(context: Any, builder: Any, value_type: Any, value: Any) -> Any:
    if value_type == _lanes_type:
        return value
    return emit_broadcast(builder, context.cast(builder, value, value_type, types.float32))


def emit_bfloat16_cast(context: Any, builder: Any, vector: Any) -> Any:
    """Round each lane to the nearest bfloat16, as an int16."""
    if has_cpu_feature(context, "avx512bf16"):
        halves = emit_split(builder, vector)[::-1]
        rounded = emit_avx512bf16_call(builder, "cvtne2ps2bf16", BFLOAT_VECTOR, halves)
        return builder.bitcast(rounded, _INT16_VECTOR)
    bits = builder.add(builder.bitcast(vector, INT32_VECTOR), INT32_VECTOR([0x8000] * LANES))
    return builder.trunc(builder.lshr(bits, INT32_VECTOR([16] * LANES)), _INT16_VECTOR)


def emit_split(builder: Any, vector: Any) -> list[Any]:
    """Split `vector` into two AVX-512 registers of 16 lanes."""
    masks = (ir.VectorType(INT32, 16)(list(range(start, start + 16))) for start in (0, 16))
    return [builder.shuffle_vector(vector, vector, mask) for mask in masks]


def _emit_call(builder: Any, name: str, result_type: Any, arguments: Sequence[Any]) -> Any:
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments)


def emit_avx512bf16_call(builder: Any, instruction: str, result_type: Any, arguments: Any) -> Any:
    return _emit_call(builder, f"llvm.x86.avx512bf16.{instruction}.512", result_type, arguments)


def emit_address(context: Any, builder: Any, array_type: Any, array: Any, *index: Any) -> Any:
    view = context.make_array(array_type)(context, builder, array)
    return cgutils.get_item_pointer(context, builder, array_type, view, index)


def _emit_load(context: Any, builder: Any, rows_type: Any, rows: Any, row: Any, column: Any) -> Any:
    if not isinstance(rows_type, types.Array):
        arrays, array_types = cgutils.unpack_tuple(builder, rows), list(rows_type)
        total = None
        for i in range(0, len(arrays), 2):
            address = emit_address(context, builder, array_types[i + 1], arrays[i + 1], row)
            index = builder.load(address)
            index = context.cast(builder, index, array_types[i + 1].dtype, types.intp)
            term = _emit_load(context, builder, array_types[i], arrays[i], index, column)
            total = term if total is None else builder.fadd(total, term)
        return total
    address = emit_address(context, builder, rows_type, rows, row, column)
    if rows_type.dtype == types.float32:
        return builder.load(builder.bitcast(address, FLOAT_VECTOR.as_pointer()), align=4)
    upper_bits = builder.load(builder.bitcast(address, _INT16_VECTOR.as_pointer()), align=2)
    bits = builder.shl(builder.zext(upper_bits, INT32_VECTOR), INT32_VECTOR([16] * LANES))
    return builder.bitcast(bits, FLOAT_VECTOR)


@intrinsic
def load_lanes(_: Any, rows: Any, row: Any, column: Any) -> Any:
    """rows[row, column : column + LANES].

    `rows` may also be a tuple (table, index, table, index, ...). It represents the array
    table[index] + table[index] + ..., which is then never materialised.
    """

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_load(context, builder, rows, *arguments)

    return _lanes_type(rows, types.intp, types.intp), emit_code


@intrinsic
def prefetch_lanes(_: Any, rows: Any, row: Any, column: Any) -> Any:
    """Prefetch rows[row, column : column + LANES] into the L2 cache. `row` may be out of bounds."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if isinstance(rows, types.Array):  # The tables in a tuple are small, so they are skipped.
            address = emit_address(context, builder, rows, *arguments)
            address = builder.bitcast(address, cgutils.voidptr_t)
            for offset in range(0, LANES * rows.dtype.bitwidth // 8, 64):
                operands = [builder.gep(address, [INT32(offset)]), *map(INT32, (0, 2, 1))]
                _emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), operands)
        return context.get_dummy_value()

    return types.void(rows, types.intp, types.intp), emit_code


@intrinsic
def store_lanes(_: Any, rows: Any, row: Any, column: Any, values: Any) -> Any:
    """rows[row, column : column + LANES] = values, rounded to nearest if `rows` is bfloat16."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = emit_address(context, builder, rows, *arguments[:3])
        vector = _emit_lanes_cast(context, builder, values, arguments[3])
        if rows.dtype != types.float32:
            vector = emit_bfloat16_cast(context, builder, vector)
        builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=2)
        return context.get_dummy_value()

    return types.void(rows, types.intp, types.intp, values), emit_code


@intrinsic
def copy_lanes(_: Any, target: Any, source: Any, row: Any, column: Any, count: Any) -> Any:
    """Masked copy of min(count, LANES) float32 at [row, column]. No other element is accessed."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        arrays, index, count_value = arguments[:2], arguments[2:4], arguments[4]
        target_address, source_address = (
            builder.bitcast(emit_address(context, builder, *x, *index), FLOAT_VECTOR.as_pointer())
            for x in zip((target, source), arrays, strict=True)
        )
        limit = emit_broadcast(builder, builder.trunc(count_value, INT32))
        mask = builder.icmp_signed("<", INT32_VECTOR(list(range(LANES))), limit)
        operands = [source_address, INT32(4), mask, FLOAT_VECTOR([0] * LANES)]
        values = _emit_call(builder, f"llvm.masked.load.v{LANES}f32.p0", FLOAT_VECTOR, operands)
        operands = [values, target_address, INT32(4), mask]
        _emit_call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), operands)
        return context.get_dummy_value()

    return types.void(target, source, types.intp, types.intp, types.intp), emit_code


def _create_emitter(instruction: Callable[..., Any]) -> Callable[..., Any]:
    """A code generator that applies `instruction` to its arguments, and broadcasts scalars."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(signature.args, arguments, strict=True)
        return instruction(builder, *(_emit_lanes_cast(context, builder, *pair) for pair in pairs))

    return emit_code


@intrinsic
def fill_lanes(_: Any, value: Any) -> Any:
    """Broadcast the scalar `value` to all lanes."""
    return _lanes_type(value), _create_emitter(lambda builder, vector: vector)


@intrinsic
def select_if_less(_: Any, left: Any, right: Any, if_true: Any, if_false: Any) -> Any:
    """Elementwise `if_true if left < right else if_false`."""

    def emit_select(builder: Any, left: Any, right: Any, if_true: Any, if_false: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", left, right), if_true, if_false)

    return _lanes_type(left, right, if_true, if_false), _create_emitter(emit_select)


@intrinsic
def _compute_exp2(_: Any, rounded: Any) -> Any:
    """2 ** n, from `rounded` = n + _ROUNDING_OFFSET, whose lowest bits are the integer n."""

    def emit_shift(builder: Any, rounded: Any) -> Any:
        exponent = builder.add(builder.bitcast(rounded, INT32_VECTOR), INT32_VECTOR([127] * LANES))
        return builder.bitcast(builder.shl(exponent, INT32_VECTOR([23] * LANES)), FLOAT_VECTOR)

    return _lanes_type(rounded), _create_emitter(emit_shift)


@compile_kernel
def compute_exp(x: Any) -> Any:
    """exp(x) for x <= 0, to float32 precision. It is 0 for x < -40, so no product underflows."""
    rounded = x * (1 / np.log(2)) + _ROUNDING_OFFSET
    remainder = x - (rounded - _ROUNDING_OFFSET) * np.log(2)
    series = fill_lanes(_TAYLOR_COEFFICIENTS[0])
    for order in range(1, len(_TAYLOR_COEFFICIENTS)):
        series = series * remainder + _TAYLOR_COEFFICIENTS[order]
    return select_if_less(x, -40, 0, series * _compute_exp2(rounded))


def _overload_operators(instruction: str, *operators: Callable[..., Any]) -> None:
    """Implement the binary `operators` for `Lanes` with the LLVM `instruction`."""

    @intrinsic
    def apply_instruction(_: Any, left: Any, right: Any) -> Any:
        return _lanes_type(left, right), _create_emitter(
            lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",))
        )

    def apply_operator(left: Any, right: Any) -> Any:
        return apply_instruction(left, right)

    def select_implementation(left: Any, right: Any) -> Any:
        return apply_operator if _lanes_type in (left, right) else None

    for function in operators:
        overload(function)(select_implementation)


_overload_operators("fadd", operator.add, operator.iadd)
_overload_operators("fsub", operator.sub)
_overload_operators("fmul", operator.mul)
_overload_operators("fdiv", operator.truediv)
