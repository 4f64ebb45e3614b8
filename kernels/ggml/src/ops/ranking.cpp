// ARGSORT and TOP_K. ggml leaves the order of equal values to the C++ library. Here the lower index comes
// first, and a NaN counts as the largest value.

#include <cmath>

#include "rows.h"

namespace lowbit {
namespace {

// An integer that orders as the value does.
uint32_t rank_of(float value) {
    constexpr uint32_t SIGN = 1U << 31;
    // Adding zero makes -0 equal to 0.
    const float plain = value + 0.0F;
    uint32_t bits = 0;
    std::memcpy(&bits, &plain, sizeof bits);
    return std::isnan(value) ? UINT32_MAX : (bits & SIGN) != 0 ? ~bits : bits | SIGN;
}

// The one parameter of ARGSORT is 0 to ascend, and 1 to descend.
bool takes_ranking(const Tensor &op) {
    return op.type == TYPE_I32 && op.nb[0] == sizeof(int32_t) && has_float_rows(*op.src[0]) &&
           op.src[0]->ne[0] <= INT32_MAX &&
           has_no_more_than(op, 1, op_of(op) == Op::ARGSORT && op.op_params[0] == 1);
}

size_t ranking_bytes(const Tensor &op, size_t threads) {
    return threads * round_up(op.src[0]->ne[0] * sizeof(uint64_t), LINE);
}

void run_ranking(const Tensor &op, const Thread &thread) {
    const size_t len = op.src[0]->ne[0], kept = op.ne[0];
    const uint32_t reversal = op_of(op) == Op::TOP_K || op.op_params[0] == 1 ? UINT32_MAX : 0;
    // A key is a rank above an index, so no two are equal.
    auto *keys = reinterpret_cast<uint64_t *>(thread.work + ranking_bytes(op, thread.index));
    for_each_row(op, thread, [&](const Row &row) {
        const float *values = row.of(*op.src[0]);
        for (size_t index = 0; index < len; index++)
            keys[index] = uint64_t{rank_of(values[index]) ^ reversal} << 32 | index;
        if (kept < len) std::nth_element(keys, keys + kept, keys + len);
        std::sort(keys, keys + kept);
        std::transform(keys, keys + kept, row.of<int32_t>(op),
                       [](uint64_t key) { return static_cast<int32_t>(key); });
    });
}

}  // namespace

const Operator ranking = {takes_ranking, ranking_bytes, run_ranking};

}  // namespace lowbit
