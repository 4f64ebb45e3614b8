// The operations that add up a row: the norms, SUM_ROWS, MEAN and SOFT_MAX.

#include <cmath>

#include "key_order.h"
#include "rows.h"

namespace lowbit {
namespace {

bool takes_norm(const Tensor &op) {
    return maps_rows(op, 1, 1) && float_param(op, 0) >= 0 && std::isfinite(float_param(op, 0));
}

void run_norm(const Tensor &op, const Thread &thread) {
    const Op kind = op_of(op);
    const uint32_t norm = kind == Op::RMS_NORM ? LOWBIT_NORM_RMS
                          : kind == Op::NORM   ? LOWBIT_NORM_LAYER
                                               : LOWBIT_NORM_L2;
    for_each_row(op, thread, [&](const Row &row) {
        float *values = copied(row.of(op), row.of(*op.src[0]), op.ne[0]);
        must(lowbit_normalize(&settings.cpu, norm, float_param(op, 0), values, op.ne[0]));
    });
}

void run_sums(const Tensor &op, const Thread &thread) {
    const Tensor &source = *op.src[0];
    const float divisor = op_of(op) == Op::MEAN ? static_cast<float>(source.ne[0]) : 1;
    for_each_row(op, thread, [&](const Row &row) {
        must(lowbit_sum(&settings.cpu, row.of(source), source.ne[0], row.of(op)));
        *row.of(op) /= divisor;
    });
}

// The sources are the scores, a mask and the sinks. The parameters are the scale and ALiBi's largest bias.
bool takes_softmax(const Tensor &op) {
    const Tensor *mask = op.src[1], *sinks = op.src[2];
    return maps_rows(op, 3, 2) && (!sinks || has_float_rows(*sinks)) &&
           (!mask || (mask->data != op.data && ggml.is_contiguous(mask) &&
                      (mask->type == TYPE_F32 || mask->type == TYPE_F16)));
}

size_t softmax_bytes(const Tensor &op, size_t threads) {
    return threads * round_up(op.ne[0] * sizeof(float), LINE);
}

// The factor on a head's mask (Press et al., 2022). The heads beyond a power of two fall between the others.
float alibi_slope(float max_bias, size_t head, size_t heads) {
    size_t power = 1;
    while (2 * power <= heads) power *= 2;
    const double step = head < power ? head + 1.0 : head - power + 0.5;
    auto slope = static_cast<float>(-M_LN2 * max_bias * step / static_cast<double>(power));
    must(lowbit_apply(&settings.cpu, LOWBIT_FUNCTION_EXP, &slope, 1, nullptr, 0));
    return slope;
}

void run_softmax(const Tensor &op, const Thread &thread) {
    // The product with the values, which comes next, needs the order of the keys.
    if (KeyOrder *order = KeyOrder::of(op); order && order->is_led_by(op) && thread.index == 0)
        order->update();
    const Tensor *mask = op.src[1], *sinks = op.src[2];
    const size_t len = op.ne[0];
    const float max_bias = float_param(op, 1);
    auto *own = reinterpret_cast<float *>(thread.work + softmax_bytes(op, thread.index));
    for_each_row(op, thread, [&](const Row &row) {
        const float *biases = mask ? row.within(*mask).of(*mask) : nullptr;
        if (mask && mask->type == TYPE_F16) {
            must(lowbit_dequantize(TYPE_F16, biases, len * sizeof(uint16_t), own, len));
            biases = own;
        }
        if (mask && max_bias > 0) {
            must(lowbit_scale(&settings.cpu, copied(own, biases, len), len,
                              alibi_slope(max_bias, row.i2, op.ne[2])));
            biases = own;
        }
        must(lowbit_softmax(&settings.cpu, copied(row.of(op), row.of(*op.src[0]), len), len,
                            float_param(op, 0), biases, mask ? len : 0,
                            sinks ? *at<float>(*sinks, row.i2) : -INFINITY));
    });
}

}  // namespace

const Operator norm = {takes_norm, no_bytes, run_norm};
const Operator row_sums = {[](const Tensor &op) { return maps_rows(op, 1, 0); }, no_bytes, run_sums};
const Operator soft_max = {takes_softmax, softmax_bytes, run_softmax};

}  // namespace lowbit
