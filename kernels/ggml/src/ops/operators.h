// The operations that the plug-in runs, and the hook through which the CPU backend offers it each one.
#pragma once

#include <algorithm>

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
    // Depends only on types, shapes and strides, so that the plan and every thread agree.
    bool (*takes)(const Tensor &op);
    size_t (*work_bytes)(const Tensor &op, size_t threads);
    void (*run)(const Tensor &op, const Thread &thread);
};

// The first source of these is weights of the plug-in's, or a view of whole rows of them. They are packed or,
// for a product, paged.
extern const Operator mul_mat, mul_mat_id, get_rows, pruned_head;
extern const Operator flash_attention, pruned_soft_cap;

// Why `flash_attention` does not take an operation, or null if it does.
const char *why_not_attention(const Tensor &op);

ExtraBufferType *operators();

// Whether the operation has no source and no parameter beyond the first so many. A newer ggml may have
// added one that changes the result.
inline bool has_no_more_than(const Tensor &op, size_t sources, size_t params) {
    return std::all_of(op.src + sources, op.src + MAX_SOURCES,
                       [](const Tensor *source) { return !source; }) &&
           std::all_of(op.op_params + params, op.op_params + MAX_PARAMS,
                       [](int32_t param) { return param == 0; });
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
