// The operations that the plug-in runs, and the hook through which the CPU backend offers it each one.
#pragma once

#include <algorithm>
#include <utility>

#include "../abi/ggml.h"
#include "../report.h"
#include "../settings.h"
#include "../weights/weights.h"

namespace lowbit {

// With more parts than threads, a fast core takes work from a slow or busy one.
constexpr size_t PARTS_PER_THREAD = 4;

// One thread's view of one operation. Every thread makes the same calls.
class Thread {
  public:
    explicit Thread(const ComputeParams &params)
        : index(params.thread),
          count(params.threads),
          work(static_cast<char *>(params.work)),
          pool(params.pool) {}

    const size_t index, count;
    char *const work;

    void barrier() const { ggml.barrier(pool); }

    // The first of this thread's fixed share of `0..items`, and how many it has. The first thread always has
    // one.
    std::pair<size_t, size_t> part_of(size_t items) const {
        if (items == 1 || count == 1)
            return index == 0 ? std::pair(size_t{0}, items) : std::pair(items, size_t{0});
        const size_t each = divide_up(items, count), first = std::min(items, index * each);
        return {first, std::min(each, items - first)};
    }

    // Waits for all threads, then hands out `0..items`, each to whichever thread is free.
    template <class Task>
    void share(size_t items, Task task) const {
        if (index == 0) ggml.threadpool_chunk_set(pool, static_cast<int>(count));
        barrier();
        for (size_t item = index; item < items; item = ggml.threadpool_chunk_add(pool, 1)) task(item);
    }

  private:
    Threadpool *const pool;
};

struct Operator {
    // Is asked as a graph is planned. The operator that takes an operation is kept in its `extra`.
    bool (*takes)(const Tensor &op);
    size_t (*work_bytes)(const Tensor &op, size_t threads);
    void (*run)(const Tensor &op, const Thread &thread);
};

// Asks for all the cache lines of an object at once, which is quicker than missing them one by one.
template <class Object>
void prefetch(const Object *object) {
    for (size_t offset = 0; offset < sizeof(Object) + LINE - 1; offset += LINE)
        __builtin_prefetch(reinterpret_cast<const char *>(object) + offset);
}

inline size_t no_bytes(const Tensor &, size_t) { return 0; }

extern const Operator mul_mat, mul_mat_id, weighted_values, flash_attention, soft_max, set_rows;
extern const Operator unary, gated, logarithm, scaled, combined, norm, row_sums, rope, ranking, convolution,
    delta_rule;
extern const Operator get_rows, pruned_head, pruned_soft_cap;
// This one only looks at an operation, which ggml then computes.
extern const Operator watch_rows;

// Why `flash_attention` does not take an operation, or null if it does.
const char *why_not_attention(const Tensor &op);

ExtraBufferType *operators();

// Whether the operation has no source and no parameter beyond the first so many. A newer ggml may have
// added one that changes the result.
inline bool has_no_more_than(const Tensor &op, size_t sources, size_t params) {
    Word any = 0;
    for (size_t index = sources; index < MAX_SOURCES; index++) any |= word_of(op.src[index]);
    for (size_t index = params; index < MAX_PARAMS; index++)
        any |= static_cast<uint32_t>(op.op_params[index]);
    return any == 0;
}

// The values of enum ggml_prec, from the finest to the coarsest.
enum Precision : int32_t { ANY = 0, F32 = 10, BF16 = 15, F16 = 20, Q8 = 30, Q4 = 40 };

// Whether sums in f32 are what a parameter asks for, or better.
inline bool allows_f32_sums(int32_t param) {
    return param == ANY || param == F32 || param == BF16 || param == F16;
}

// Whether the tensor is rows of floats that do not overlap, whatever lies between them.
inline bool is_float_rows(const Tensor &tensor) {
    const auto is_whole = [](size_t bytes) { return bytes % sizeof(float) == 0; };
    return tensor.type == TYPE_F32 && tensor.nb[0] == sizeof(float) && is_whole(tensor.view_offs) &&
           is_whole(tensor.nb[1]) && is_whole(tensor.nb[2]) && is_whole(tensor.nb[3]) &&
           tensor.nb[1] >= tensor.ne[0] * sizeof(float);
}

}  // namespace lowbit
