// The buffer type that holds packed weights.
#pragma once

#include "plugin.h"
#include "weights.h"

namespace lowbit {

// Makes the buffer type, once.
ggml_backend_buffer_type_t buffer_type(ggml_backend_dev_t cpu);

bool is_ours(const ggml_backend_buffer *buffer);

// The packed weights that `tensor` is, or is a view of; null for any other.
inline Weights *weights_under(const ggml_tensor *tensor) {
    if (tensor && tensor->view_src) tensor = tensor->view_src;
    return tensor && tensor->extra && is_ours(tensor->buffer) ? static_cast<Weights *>(tensor->extra)
                                                              : nullptr;
}

}  // namespace lowbit
