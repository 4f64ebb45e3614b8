// The MUL_MAT of a pruned head, and the soft cap that some models put after it.

#include <cmath>

#include "../head/pruned.h"
#include "products.h"

namespace lowbit {
namespace {

// A pruned head scores one row at a time, while the full product reads its weights once for all rows. So only
// small batches are pruned, up to the number of requests that llama-server serves at once by default.
constexpr int64_t MOST_PRUNED_ROWS = 4;
// Between a head and its soft cap there may be a scale, a bias and a LoRA adapter.
constexpr int MOST_STEPS_TO_CAP = 6;

// The work buffer holds a job, its parts, and the head's scratch.
size_t job_bytes(size_t threads) {
    return round_up(sizeof(lowbit_head_job) + threads * PARTS_PER_THREAD * sizeof(lowbit_head_part), LINE);
}

bool takes_head(const Tensor &op) {
    if (settings.head == Settings::FULL || op_of(op) != Op::MUL_MAT || op.src[0]->view_src) return false;
    const Weights *weights = weights_under(op.src[0]);
    return weights && weights->head && op.ne[1] <= MOST_PRUNED_ROWS && op.ne[2] * op.ne[3] == 1 &&
           mul_mat.takes(op);
}

size_t head_bytes(const Tensor &op, size_t threads) {
    return job_bytes(threads) + weights_under(op.src[0])->head->scratch_bytes;
}

void run_head(const Tensor &op, const Thread &thread) {
    const PrunedHead &head = *weights_under(op.src[0])->head;
    auto *job = reinterpret_cast<lowbit_head_job *>(thread.work);
    auto *parts = reinterpret_cast<lowbit_head_part *>(job + 1);
    const size_t count = thread.count * PARTS_PER_THREAD;
    for (int64_t row = 0; row < op.ne[1]; row++) {
        if (thread.index == 0) {
            lowbit_query query{};
            query.struct_size = sizeof query;
            query.hidden = at<float>(*op.src[1], 0, row);
            query.hidden_len = op.src[1]->ne[0];
            must(lowbit_head_begin(job, &head.handle, &query, thread.work + job_bytes(thread.count),
                                   head.scratch_bytes, parts, count));
        }
        thread.share(count, [&](size_t part) { must(lowbit_head_run(parts + part)); });
        thread.barrier();
        if (thread.index != 0) continue;
        lowbit_scores scores;
        must(lowbit_head_finish(&scores, job));
        must(lowbit_scores_scatter(&scores, at<float>(op, 0, row), op.ne[0]));
    }
}

bool takes_cap(const Tensor &op) {
    if (settings.head == Settings::FULL || function_of(op).number != LOWBIT_FUNCTION_TANH) return false;
    const Tensor *source = op.src[0];
    if (source->type != TYPE_F32 || op.type != TYPE_F32 || !ggml.is_contiguous(source) ||
        !ggml.is_contiguous(&op))
        return false;
    const Tensor *product = product_above(source, MOST_STEPS_TO_CAP);
    return product && takes_head(*product);
}

// A plain tanh would turn the -∞ of a token that was not scored into the lowest finite logit.
void run_cap(const Tensor &op, const Thread &thread) {
    const float *from = at<float>(*op.src[0], 0);
    float *to = at<float>(op, 0);
    const auto [first, count] = thread.part_of(elements_of(op));
    for (size_t index = first; index < first + count; index++) {
        to[index] = from[index];
        if (to[index] != -INFINITY)
            must(lowbit_apply(&settings.cpu, LOWBIT_FUNCTION_TANH, to + index, 1, nullptr, 0));
    }
}

}  // namespace

const Operator pruned_head = {takes_head, head_bytes, run_head};
const Operator pruned_soft_cap = {takes_cap, no_bytes, run_cap};

}  // namespace lowbit
