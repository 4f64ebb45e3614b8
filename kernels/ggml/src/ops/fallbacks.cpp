#include "fallbacks.h"

#include <cmath>
#include <map>
#include <mutex>
#include <tuple>

#include "factor.h"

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
    const char *why = Factor::why_not(op);
    // ggml's Hadamard transform does far less work than a product of that size.
    return why || op.op_params[1] != 0 ? why : "the operation has a form that lowbit does not know";
}

double elements(const Tensor &tensor, int64_t each) {
    return static_cast<double>(elements_of(tensor)) * each;
}

}  // namespace

void count_work(const Tensor &op, bool is_taken) {
    double work = 0;
    Cause cause{};
    switch (op_of(op)) {
        case Op::MUL_MAT:
        case Op::MUL_MAT_ID:
            work = elements(op, op.src[1]->ne[0]);
            if (!is_taken) cause = {ggml.type_name(op.src[0]->type), why_not_product(op)};
            break;
        case Op::FLASH_ATTN_EXT:
            work = elements(op, 2 * (op.src[3] ? op.src[3]->ne[0] : op.src[1]->ne[1]));
            if (!is_taken && settings.attention) cause.why = why_not_attention(op);
            break;
        default:
            return;
    }

    // Never destroyed, as ggml may be used while the program exits.
    static auto &work_of = *new std::map<Cause, double>;
    // Contexts that plan at once may lose each other's additions, which only moves a line.
    static std::atomic<double> total;
    const double all_work = total.load(std::memory_order_relaxed) + work;
    total.store(all_work, std::memory_order_relaxed);
    if (!cause.why) return;
    static std::mutex mutex;
    const std::lock_guard<std::mutex> lock(mutex);
    double &sum = work_of[cause] += work;
    if (all_work < LEAST_WORK || sum < LEAST_SHARE * all_work) return;
    // It never reaches the share again.
    sum = -HUGE_VAL;
    say((cause.type ? "ggml multiplies the " + std::string(cause.type) + " weights: "
                    : "ggml computes attention: ") +
        cause.why);
}

}  // namespace lowbit
