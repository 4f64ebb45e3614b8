// The operations that the plug-in runs, and the hook through which the CPU backend offers it each one.
#pragma once

#include "plugin.h"

namespace lowbit {

// With more pieces than threads, a fast core takes work from a slow or busy one.
constexpr size_t PIECES_PER_THREAD = 4;

struct Operator {
    // Depends only on types, shapes and strides, so that the plan and every thread agree.
    bool (*takes)(const ggml_tensor &op);
    size_t (*work_bytes)(const ggml_tensor &op, size_t threads);
    void (*run)(const ggml_tensor &op, const Thread &thread);
};

// The first source of these is a whole tensor of packed weights.
extern const Operator mul_mat, mul_mat_id, get_rows;
extern const Operator flash_attention;

ggml::cpu::extra_buffer_type *operators();

// Whether the tensor is rows of floats that do not overlap, whatever lies between them.
inline bool is_float_rows(const ggml_tensor &tensor) {
    const auto is_whole = [](size_t bytes) { return bytes % sizeof(float) == 0; };
    return tensor.type == GGML_TYPE_F32 && tensor.nb[0] == sizeof(float) && is_whole(tensor.view_offs) &&
           is_whole(tensor.nb[1]) && is_whole(tensor.nb[2]) && is_whole(tensor.nb[3]) &&
           tensor.nb[1] >= tensor.ne[0] * sizeof(float);
}

template <class Element>
Element *at(const ggml_tensor &tensor, size_t i0, size_t i1 = 0, size_t i2 = 0, size_t i3 = 0) {
    const size_t offset = i0 * tensor.nb[0] + i1 * tensor.nb[1] + i2 * tensor.nb[2] + i3 * tensor.nb[3];
    return reinterpret_cast<Element *>(static_cast<char *>(tensor.data) + offset);
}

}  // namespace lowbit
