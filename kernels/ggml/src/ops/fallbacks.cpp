#include "fallbacks.h"

#include <cmath>
#include <map>
#include <mutex>
#include <tuple>

#include "../weights/buffer.h"
#include "operators.h"

namespace lowbit {
namespace {

// No line comes before this many multiply-adds, or for less than this share of them.
constexpr double LEAST_WORK = 1e9, LEAST_SHARE = 0.02;

struct Cause {
    // The name of the weights' type, or null for attention.
    const char *type;
    // Null if there is nothing to tell.
    const char *why;

    bool operator<(const Cause &other) const { return std::tie(type, why) < std::tie(other.type, other.why); }
};

const char *why_not_product(const Tensor &op) {
    const Tensor &weights = op.src[0]->view_src ? *op.src[0]->view_src : *op.src[0];
    // The line of the load has named those of ours that are neither packed nor paged.
    if (const Weights *ours = weights_under(&weights))
        return ours->is_packed || ours->pager ? "the operation has a form that lowbit does not know"
                                              : nullptr;
    if (!weights.buffer || ggml.backend_buffer_get_usage(weights.buffer) != USAGE_WEIGHTS) return nullptr;
    if (!lowbit_kernel_for_type(weights.type)) return "lowbit has no kernel for that type";
    if (!suits_shape(weights, op_of(op))) return "they have few rows, or are a stack that is not of experts";
    return "they were not given to lowbit, as with --no-repack, or where a GPU or a matrix engine comes "
           "first";
}

double elements(const Tensor &tensor, int64_t each) {
    return static_cast<double>(ggml.nelements(&tensor)) * each;
}

}  // namespace

void count_work(const Tensor &op, bool is_taken) {
    double work = 0;
    Cause cause{};
    switch (op_of(op)) {
        case Op::MUL_MAT:
        case Op::MUL_MAT_ID:
            work = elements(op, op.src[0]->ne[0]);
            if (!is_taken) cause = {ggml.type_name(op.src[0]->type), why_not_product(op)};
            break;
        case Op::FLASH_ATTN_EXT:
            work = elements(op, 2 * (op.src[3] ? op.src[3]->ne[0] : op.src[1]->ne[1]));
            if (!is_taken && settings.attention) cause.why = why_not_attention(op);
            break;
        case Op::SOFT_MAX:
            // Without flash attention, this is a masked softmax between two products of the same size.
            if (!op.src[1] || op_of(*op.src[0]) != Op::MUL_MAT || !settings.attention) return;
            work = elements(op, 2 * op.src[0]->src[0]->ne[0]);
            cause.why = "flash attention is off; turn it on with -fa on, or flash_attn=True in Python";
            break;
        default:
            return;
    }

    // Never destroyed, as ggml may be used while the program exits.
    static auto &work_of = *new std::map<Cause, double>;
    static double all_work = 0;
    static std::mutex mutex;
    const std::lock_guard<std::mutex> lock(mutex);
    all_work += work;
    if (!cause.why) return;
    double &sum = work_of[cause] += work;
    if (all_work < LEAST_WORK || sum < LEAST_SHARE * all_work) return;
    // It never reaches the share again.
    sum = -HUGE_VAL;
    say((cause.type ? "ggml multiplies the " + std::string(cause.type) + " weights: "
                    : "ggml computes attention: ") +
        cause.why);
}

}  // namespace lowbit
