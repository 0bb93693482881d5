"""Matrix multiplication of cache-resident tiles, in float32 or bfloat16.

An operand is an array of 32-bit words: float32, or int32 that packs two bfloat16 which are
adjacent along the contracted axis. Accumulation is in float32.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from jetgauge.jets.compilation import compile_kernel
from jetgauge.taggers.kernels import lanes
from jetgauge.taggers.kernels.lanes import FLOAT_VECTOR, INT32, INT32_VECTOR, LANES, load_lanes

BLOCK_ROWS = 8  # The output and the left operand must be allocated to a multiple of this many rows.


def _emit_multiply_add(
    context: Any, builder: Any, is_bfloat16: bool, total: Any, left: Any, right: Any
) -> Any:
    """total + left * right, where `left` and `right` are words in an INT32_VECTOR."""
    if is_bfloat16 and lanes.has_cpu_feature(context, "avx512bf16"):
        halves = zip(*(lanes.emit_split(builder, x) for x in (total, left, right)), strict=True)
        sums = []
        for half_total, *operands in halves:
            arguments = [half_total, *(builder.bitcast(x, lanes.BFLOAT_VECTOR) for x in operands)]
            sums.append(lanes.emit_avx512bf16_call(builder, "dpbf16ps", half_total.type, arguments))
        return builder.shuffle_vector(*sums, INT32_VECTOR(list(range(LANES))))

    def unpack_floats(words: Any) -> list[Any]:
        parts = [words]
        if is_bfloat16:
            lower = builder.shl(words, INT32_VECTOR([16] * LANES))
            parts = [lower, builder.and_(words, lanes.BFLOAT16_MASK)]
        return [builder.bitcast(part, FLOAT_VECTOR) for part in parts]

    for factors in zip(unpack_floats(left), unpack_floats(right), strict=True):
        product = builder.fmul(*factors, flags=("contract",))
        total = builder.fadd(total, product, flags=("contract",))
    return total


@lanes.intrinsic
def _multiply_block(
    _: Any, out: Any, left: Any, right: Any, row: Any, column: Any, accumulate: Any
) -> Any:
    """A (BLOCK_ROWS, LANES) block of `multiply_matrices`, with the accumulators in registers."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        *arrays, first_row, first_column, accumulate_flag = arguments

        def emit_pointer(operand: int, pointee: Any, *index: Any) -> Any:
            array_type, array = signature.args[operand], arrays[operand]
            address = lanes.emit_address(context, builder, array_type, array, *index)
            return builder.bitcast(address, pointee.as_pointer())

        right_shape = context.make_array(right)(context, builder, arrays[2]).shape
        depth, is_bfloat16 = builder.extract_value(right_shape, 0), right.dtype == types.int32
        # The number of rows whose accumulators fit into the registers.
        row_count = BLOCK_ROWS if lanes.has_cpu_feature(context, "avx512f") else 2
        for start in range(0, BLOCK_ROWS, row_count):
            rows = [builder.add(first_row, first_row.type(start + i)) for i in range(row_count)]
            outputs = [emit_pointer(0, FLOAT_VECTOR, index, first_column) for index in rows]
            totals = [cgutils.alloca_once_value(builder, FLOAT_VECTOR([0] * LANES)) for _ in rows]
            with builder.if_then(accumulate_flag):
                for total, output in zip(totals, outputs, strict=True):
                    builder.store(builder.load(output, align=4), total)
            with cgutils.for_range(builder, depth) as loop:
                right_pointer = emit_pointer(2, INT32_VECTOR, loop.index, first_column)
                right_words = builder.load(right_pointer, align=4)
                for index, total in zip(rows, totals, strict=True):
                    left_word = builder.load(emit_pointer(1, INT32, index, loop.index))
                    left_words = lanes.emit_broadcast(builder, left_word)
                    terms = builder.load(total), left_words, right_words
                    builder.store(_emit_multiply_add(context, builder, is_bfloat16, *terms), total)
            for total, output in zip(totals, outputs, strict=True):
                builder.store(builder.load(total), output, align=4)
        return context.get_dummy_value()

    return types.void(out, left, right, types.intp, types.intp, types.boolean), emit_code


@compile_kernel
def multiply_matrices(
    out: np.ndarray, left: np.ndarray, right: np.ndarray, accumulate: bool
) -> None:
    """(M, N) out = (M, words) left @ (words, N) right, or += with `accumulate`.

    `left` may be a transposed view.
    """
    for column in range(0, out.shape[1], LANES):
        for row in range(0, len(out), BLOCK_ROWS):
            _multiply_block(out, left, right, row, column, accumulate)


@lanes.intrinsic
def store_pair(_: Any, words: Any, row: Any, column: Any, first: Any, second: Any) -> Any:
    """Store the even `row` and the next one in `words`, an operand contracted along its rows."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, even_row, first_column, *values = arguments
        if words.dtype == types.int32:
            order = [lane + LANES * parity for lane in range(LANES) for parity in (0, 1)]
            interleaved = builder.shuffle_vector(
                *(lanes.emit_bfloat16_cast(context, builder, vector) for vector in values),
                ir.VectorType(INT32, 2 * LANES)(order),
            )
            stores = [(builder.lshr(even_row, even_row.type(1)), interleaved)]
        else:
            stores = [(even_row, values[0]), (builder.add(even_row, even_row.type(1)), values[1])]
        for index, vector in stores:
            address = lanes.emit_address(context, builder, words, array, index, first_column)
            builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=4)
        return context.get_dummy_value()

    return types.void(words, types.intp, types.intp, first, second), emit_code


@compile_kernel
def pack_matrix(words: np.ndarray, matrix: np.ndarray) -> None:
    """Fill `words` with the float32 `matrix`, in the layout of a right operand."""
    for row in range(0, len(matrix), 2):
        for column in range(0, matrix.shape[1], LANES):
            first, second = load_lanes(matrix, row, column), load_lanes(matrix, row + 1, column)
            store_pair(words, row, column, first, second)
