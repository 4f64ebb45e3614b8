// SET_ROWS, which writes keys and values to the cache.

#include "key_order.h"
#include "rows.h"

namespace lowbit {
namespace {

// Rounding to f16 has the same bits in ggml, so shorter rows, as those of a transposed cache, are left to it.
constexpr int64_t LEAST_HALVES = 32;

int64_t index_at(const Tensor &op, const Row &row) {
    const Tensor &indices = *op.src[1];
    const size_t i1 = indices.ne[1] == 1 ? 0 : row.i2 % indices.ne[1],
                 i2 = indices.ne[2] == 1 ? 0 : row.i3 % indices.ne[2];
    const int64_t index = indices.type == TYPE_I32 ? *at<int32_t>(indices, row.i1, i1, i2)
                                                   : *at<int64_t>(indices, row.i1, i1, i2);
    if (index < 0 || index >= op.ne[1]) fail(std::string(op.name) + " has no row " + std::to_string(index));
    return index;
}

bool has_indices(const Tensor &op) {
    return has_no_more_than(op, 3, 0) && (op.src[1]->type == TYPE_I32 || op.src[1]->type == TYPE_I64);
}

void note_writes(const Tensor &op, const Thread &thread) {
    History *history = thread.index == 0 ? History::written_by(op) : nullptr;
    for (int64_t row = 0; history && row < op.src[0]->ne[1]; row++)
        history->note_write(op.view_offs + index_at(op, {static_cast<size_t>(row), 0, 0}) * op.nb[1]);
}

// These quantizers have ggml's bytes. Its own round otherwise in vector code, or where a compiler fuses them.
bool takes_rows(const Tensor &op) {
    const bool is_quantized = op.type == LOWBIT_TYPE_Q8_0 || op.type == LOWBIT_TYPE_Q4_0 ||
                              op.type == LOWBIT_TYPE_Q4_1 || op.type == LOWBIT_TYPE_Q5_0 ||
                              op.type == LOWBIT_TYPE_Q5_1;
    return has_indices(op) && has_float_rows(*op.src[0]) &&
           ((is_quantized && kernel_for(op.type)) || (op.type == TYPE_F16 && op.ne[0] >= LEAST_HALVES));
}

void store_rows(const Tensor &op, const Thread &thread) {
    note_writes(op, thread);
    const size_t len = op.ne[0], bytes = row_bytes_of(op);
    for_each_row(*op.src[0], thread, [&](const Row &row) {
        const float *values = row.of(*op.src[0]);
        char *stored = at<char>(op, 0, index_at(op, row), row.i2, row.i3);
        must(op.type == TYPE_F16 || op.type == TYPE_Q8_0
                 ? lowbit_cache_write(&settings.cpu, op.type, values, len, stored, bytes)
                 : lowbit_quantize(op.type, values, len, stored, bytes));
    });
}

}  // namespace

const Operator set_rows = {takes_rows, no_bytes, store_rows};
const Operator watch_rows = {has_indices, no_bytes, note_writes};

}  // namespace lowbit
