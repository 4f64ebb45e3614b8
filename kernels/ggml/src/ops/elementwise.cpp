// UNARY, GLU, LOG, SCALE, and the ADD and MUL that lowbit does faster.

#include <cmath>

#include "lookahead.h"
#include "rows.h"

namespace lowbit {
namespace {

// IEEE 754 fixes the bits of a sum or a product, so rows too short to repay a call are left to ggml.
constexpr int64_t LEAST_COMBINED = 64;
// The values that are copied and changed at a time, which stay in the L1 cache in between.
constexpr size_t PIECE = 2048;

// Copies this thread's share of the source to the result, and calls `change(values, count)` on it.
template <class Change>
void change_all(const Tensor &op, const Thread &thread, Change change) {
    const Tensor &source = *op.src[0];
    if (!ggml.is_contiguous(&source) || !ggml.is_contiguous(&op)) {
        return for_each_row(op, thread, [&](const Row &row) {
            change(copied(row.of(op), row.of(source), op.ne[0]), op.ne[0]);
        });
    }
    const size_t all = elements_of(op);
    const auto [first, count] = thread.part_of(divide_up(all, PIECE));
    for (size_t start = first * PIECE; start < (first + count) * PIECE; start += PIECE) {
        const size_t len = std::min(PIECE, all - start);
        change(copied(static_cast<float *>(op.data) + start, static_cast<float *>(source.data) + start, len),
               len);
    }
}

bool takes_function(const Tensor &op) {
    return function_of(op).number != Function::UNKNOWN && maps_rows(op, 1, 1);
}

void run_function(const Tensor &op, const Thread &thread) {
    const uint32_t function = function_of(op).number;
    change_all(op, thread, [&](float *values, size_t count) {
        must(lowbit_apply(&settings.cpu, function, values, count, nullptr, 0));
    });
}

// The parameters are the kind, whether the halves of a single source are swapped, and for gpt-oss's kind a
// factor and a limit.
bool takes_gate(const Tensor &op) {
    const Function function = function_of(op);
    const Tensor &up = *op.src[op.src[1] ? 1 : 0];
    return function.number != Function::UNKNOWN &&
           maps_rows(op, 2, function.clamp == Function::NONE ? 2 : 4) && has_float_rows(up) &&
           op.data != up.data;
}

size_t gate_bytes(const Tensor &op, size_t threads) {
    return function_of(op).clamp == Function::NONE ? 0 : threads * round_up(op.ne[0] * sizeof(float), LINE);
}

void run_gate(const Tensor &op, const Thread &thread) {
    const Function function = function_of(op);
    const size_t len = op.ne[0], is_swapped = op.op_params[1] != 0;
    const float factor = float_param(op, 2), limit = float_param(op, 3);
    auto *clamped = reinterpret_cast<float *>(thread.work + gate_bytes(op, thread.index));
    for_each_row(op, thread, [&](const Row &row) {
        const float *gate = row.of(*op.src[0]),
                    *up = op.src[1] ? row.of(*op.src[1]) : gate + (1 - is_swapped) * len;
        if (!op.src[1]) gate += is_swapped * len;
        float *values = copied(row.of(op), gate, len);
        if (function.clamp == Function::NONE)
            return must(lowbit_apply(&settings.cpu, function.number, values, len, up, len));
        for (size_t index = 0; index < len; index++) {
            values[index] = std::min(values[index], limit);
            clamped[index] = std::max(std::min(up[index], limit), -limit);
        }
        // gpt-oss has `sigmoid(factor × gate) × gate × (up + 1)`.
        for (size_t index = 0; function.clamp == Function::GPT_OSS && index < len; index++) {
            clamped[index] = values[index] * (clamped[index] + 1);
            values[index] *= factor;
        }
        must(lowbit_apply(&settings.cpu, function.number, values, len, clamped, len));
    });
}

// Models take only a few logarithms, of positions. This is `e ln 2 + 2 artanh(s)`, within 1e-12.
float logarithm_of(float value) {
    if (!(value > 0) || std::isinf(value)) return std::log(value);
    int exponent = 0;
    std::frexp(value * M_SQRT1_2, &exponent);
    const double near_one = std::ldexp(static_cast<double>(value), -exponent),
                 s = (near_one - 1) / (near_one + 1);
    double series = 0;
    for (int odd = 15; odd > 0; odd -= 2) series = series * (s * s) + 1.0 / odd;
    return static_cast<float>(exponent * M_LN2 + 2 * s * series);
}

void run_logarithm(const Tensor &op, const Thread &thread) {
    change_all(op, thread, [](float *values, size_t count) {
        std::transform(values, values + count, values, logarithm_of);
    });
}

// Some builds of ggml fuse the bias with the factor, and on ARMv7 some flush subnormals.
void run_scale(const Tensor &op, const Thread &thread) {
    const float factor = float_param(op, 0), bias = float_param(op, 1);
    change_all(op, thread, [&](float *values, size_t count) {
        must(lowbit_scale(&settings.cpu, values, count, factor));
        for (size_t index = 0; bias != 0 && index < count; index++) values[index] += bias;
    });
}

// The second source has whole rows, or for a product one factor for each, as a mixture weighs its experts.
// The result may have taken the place of either source.
bool takes_combination(const Tensor &op) {
    const Tensor &other = *op.src[1];
    return op.ne[0] >= LEAST_COMBINED && maps_rows(op, 2, 0) && has_float_rows(other) &&
           (other.ne[0] == op.ne[0] || (other.ne[0] == 1 && op_of(op) == Op::MUL)) &&
           (other.data != op.data || (op.src[0]->data != op.data && is_same_place(other, op))) &&
           (!op.view_src || !other.view_src || op.view_src != other.view_src) && op.view_src != &other;
}

void run_combination(const Tensor &op, const Thread &thread) {
    const bool is_swapped = op.src[1]->data == op.data;
    const Tensor &first = *op.src[is_swapped], &other = *op.src[!is_swapped];
    const auto combine = op_of(op) == Op::MUL ? lowbit_multiply : lowbit_add;
    const size_t len = op.ne[0];
    if (is_leaf(other)) look_ahead(other, other.data);
    for_each_row(op, thread, [&](const Row &row) {
        float *values = copied(row.of(op), row.of(first), len);
        const float *with = row.within(other).of(other);
        must(other.ne[0] == 1 ? lowbit_scale(&settings.cpu, values, len, *with)
                              : combine(&settings.cpu, values, with, len));
    });
}

}  // namespace

const Operator unary = {takes_function, no_bytes, run_function};
const Operator gated = {takes_gate, gate_bytes, run_gate};
const Operator logarithm = {[](const Tensor &op) { return maps_rows(op, 1, 0); }, no_bytes, run_logarithm};
const Operator scaled = {[](const Tensor &op) { return maps_rows(op, 1, 2); }, no_bytes, run_scale};
const Operator combined = {takes_combination, no_bytes, run_combination};

}  // namespace lowbit
