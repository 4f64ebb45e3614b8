// What MUL_MAT and MUL_MAT_ID share.
#pragma once

#include <algorithm>

#include "../weights/buffer.h"
#include "operators.h"

namespace lowbit {

// A product's parameters are the precision of its sums, a hint that changes the operation, one that is
// unused, and the precision that the activations may be rounded to.
inline bool has_known_params(const Tensor &op, size_t sources) {
    const int32_t *params = op.op_params;
    return has_no_more_than(op, sources, 4) && allows_f32_sums(params[0]) && params[1] == 0 &&
           params[2] == 0 && (params[3] == ANY || params[3] == Q8 || params[3] == Q4);
}

// The tokens that one thread prepares at a time: enough to repay reading the weights for them.
inline size_t band_tokens(const Weights &weights) {
    return std::clamp<size_t>((512 << 10) / weights.token_bytes, 32, 128);
}

// `batch` rows of `tensor`, or the listed ones, which start `stride` bytes apart from `first` on.
inline lowbit_tokens tokens_of(const Tensor &tensor, const float *first, size_t stride, size_t batch,
                               const uint32_t *listed = nullptr) {
    const size_t left = ggml.nbytes(&tensor) / sizeof(float) - (first - at<float>(tensor, 0));
    return {sizeof(lowbit_tokens), first, left, stride / sizeof(float), batch, listed};
}

// The rows of a contiguous result from `first` on, or the listed ones.
inline lowbit_outputs outputs_of(const Tensor &op, size_t first, const uint32_t *listed = nullptr) {
    const size_t stride = op.ne[0], left = ggml.nelements(&op) - first * stride;
    return {sizeof(lowbit_outputs), at<float>(op, 0, first), left, stride, listed};
}

}  // namespace lowbit
