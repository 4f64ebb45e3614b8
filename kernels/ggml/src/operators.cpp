#include "operators.h"

#include "buffer.h"
#include "choice.h"

namespace lowbit {
namespace {

const Operator *operator_for(const ggml_tensor &op) {
    const Operator *found = nullptr;
    switch (op.op) {
        case GGML_OP_MUL_MAT:
            found = &mul_mat;
            break;
        case GGML_OP_MUL_MAT_ID:
            found = &mul_mat_id;
            break;
        case GGML_OP_GET_ROWS:
            found = &get_rows;
            break;
        case GGML_OP_FLASH_ATTN_EXT:
            return !ggml_is_empty(&op) && flash_attention.takes(op) ? &flash_attention : nullptr;
        default:
            return nullptr;
    }
    const bool is_packed = !op.src[0]->view_src && weights_under(op.src[0]);
    return is_packed && !ggml_is_empty(&op) && found->takes(op) ? found : nullptr;
}

bool only_names_memory(const ggml_tensor &op) { return ggml_op_is_empty(op.op) || ggml_is_empty(&op); }

// Lets an operation read packed weights in ggml's layout, from source `first` on: one on a view of them, say.
void expose_sources(const ggml_tensor &op, size_t first) {
    if (weights_under(&op)) GGML_ABORT("lowbit: %s would write to packed weights", ggml_op_desc(&op));
    for (size_t index = first; index < GGML_MAX_SRC; index++) {
        ggml_tensor *source = op.src[index];
        Weights *weights = weights_under(source);
        if (!weights) continue;
        weights->expose();
        if (source->view_src) source->data = static_cast<char *>(weights->tensor.data) + source->view_offs;
    }
}

// What the CPU backend would answer if the sources were in its own buffers.
bool ggml_supports(ggml_backend_dev_t cpu, const ggml_tensor &op) {
    ggml_tensor plain = op, sources[GGML_MAX_SRC];
    for (size_t index = 0; index < GGML_MAX_SRC; index++) {
        if (!op.src[index] || !is_ours(op.src[index]->buffer)) continue;
        sources[index] = *op.src[index];
        sources[index].buffer = nullptr;
        plain.src[index] = &sources[index];
    }
    return ggml_backend_dev_supports_op(cpu, &plain);
}

// A loader tries a buffer type by putting a weight in an empty buffer of it. It marks the empty buffers
// of a rehearsed load as weights.
const ggml_tensor *offered_weight(const ggml_tensor &op) {
    for (const ggml_tensor *source : op.src) {
        const ggml_backend_buffer *buffer = source ? source->buffer : nullptr;
        if (is_ours(buffer) && buffer->size == 0 && buffer->usage != GGML_BACKEND_BUFFER_USAGE_WEIGHTS)
            return source;
    }
    return nullptr;
}

class Hook final : public ggml::cpu::extra_buffer_type, ggml::cpu::tensor_traits {
    bool supports_op(ggml_backend_dev_t cpu, const ggml_tensor *op) override {
        if (const ggml_tensor *weight = offered_weight(*op)) return choose(*weight, *op);
        return !weights_under(op) && ggml_supports(cpu, *op);
    }

    ggml::cpu::tensor_traits *get_tensor_traits(const ggml_tensor *) override { return this; }

    // Called on one thread for every operation of a graph, before any of them runs.
    bool work_size(int threads, const ggml_tensor *op, size_t &bytes) override {
        announce();
        if (only_names_memory(*op)) return false;
        const Operator *ours = operator_for(*op);
        const bool reads_packed = ours && ours != &flash_attention;
        if (reads_packed) weights_under(op->src[0])->settle();
        expose_sources(*op, reads_packed ? 1 : 0);
        if (!ours) return false;
        bytes = ours->work_bytes(*op, threads);
        return true;
    }

    bool compute_forward(ggml_compute_params *params, ggml_tensor *op) override {
        const Operator *ours = operator_for(*op);
        if (ours) ours->run(*op, Thread(*params));
        return ours != nullptr;
    }
};

}  // namespace

ggml::cpu::extra_buffer_type *operators() {
    // Never destroyed, as a model may be freed while the program exits.
    static Hook *const hook = new Hook;
    return hook;
}

}  // namespace lowbit
