#include "operators.h"

#include "../weights/buffer.h"
#include "fallbacks.h"

namespace lowbit {
namespace {

// The operator that would take `op` if its first source were packed.
const Operator *operator_on_weights(const Tensor &op) {
    const Op kind = op_of(op);
    const Operator *found = kind == Op::MUL_MAT      ? &mul_mat
                            : kind == Op::MUL_MAT_ID ? &mul_mat_id
                            : kind == Op::GET_ROWS   ? &get_rows
                                                     : nullptr;
    const Weights *weights = found ? weights_under(op.src[0]) : nullptr;
    return weights && weights->has_matrices_of(*op.src[0]) && found->takes(op) ? found : nullptr;
}

const Operator *operator_for(const Tensor &op) {
    if (op_of(op) == Op::FLASH_ATTN_EXT) return flash_attention.takes(op) ? &flash_attention : nullptr;
    if (op_of(op) == Op::UNARY) return pruned_soft_cap.takes(op) ? &pruned_soft_cap : nullptr;
    const Operator *found = operator_on_weights(op);
    if (!found) return nullptr;
    const Weights &weights = *weights_under(op.src[0]);
    if (weights.head && pruned_head.takes(op)) return &pruned_head;
    return weights.is_packed || (weights.pager && found != &get_rows) ? found : nullptr;
}

bool computes_nothing(const Tensor &op) { return op_of(op) == Op::VIEW || ggml.is_empty(&op); }

// Tells weights what this operation would have lowbit and ggml do with them, while they may yet be packed.
void note_uses(const Tensor &op) {
    const Operator *ours = operator_on_weights(op);
    if (ours && ours != &get_rows)
        weights_under(op.src[0])->is_multiplied.store(true, std::memory_order_relaxed);
    for (size_t index = ours ? 1 : 0; index < MAX_SOURCES; index++) {
        if (Weights *weights = weights_under(op.src[index]))
            weights->note_read_by_ggml(ggml.nbytes(op.src[index]));
    }
    if (Weights *written = weights_under(&op)) written->is_needed_by_ggml = true;
}

// Points a tensor of ours, or a view of one, at its bytes in ggml's layout.
void expose(Tensor &tensor, Weights &weights) {
    const char *bytes = weights.in_ggml_layout(tensor.view_offs, ggml.nbytes(&tensor));
    // Other contexts may be reading the same pointer.
    if (tensor.data != bytes) tensor.data = const_cast<char *>(bytes);
}

// Makes the weights that an operation uses ready, and returns the operator that takes it, if any does.
const Operator *prepare(const Tensor &op) {
    Weights *written = weights_under(&op);
    const auto is_weights = [](const Tensor *source) { return weights_under(source) != nullptr; };
    if (!written && std::none_of(op.src, op.src + MAX_SOURCES, is_weights)) return operator_for(op);

    note_uses(op);
    for (const Tensor *source : op.src) {
        if (Weights *weights = weights_under(source)) weights->buffer.settle();
    }
    if (written) {
        written->buffer.settle();
        if (written->is_packed) fail(std::string(ggml.op_name(op.op)) + " would write to packed weights");
        written->buffer.make_private(*written);
        expose(const_cast<Tensor &>(op), *written);
    }
    const Operator *ours = operator_for(op);
    if (Pager *pager = ours == &mul_mat_id ? weights_under(op.src[0])->pager : nullptr) pager->plan(op);
    for (size_t index = ours && ours != &flash_attention ? 1 : 0; index < MAX_SOURCES; index++) {
        if (Weights *weights = weights_under(op.src[index])) expose(*op.src[index], *weights);
    }
    return ours;
}

// What the CPU backend would answer if the sources were in its own buffers.
bool ggml_supports(Device *cpu, const Tensor &op) {
    Tensor plain = op, sources[MAX_SOURCES];
    for (size_t index = 0; index < MAX_SOURCES; index++) {
        if (!op.src[index] || !is_ours(op.src[index]->buffer)) continue;
        sources[index] = *op.src[index];
        sources[index].buffer = nullptr;
        plain.src[index] = &sources[index];
    }
    return ggml.backend_dev_supports_op(cpu, &plain);
}

// A loader tries a buffer type by putting a weight in an empty buffer of it. It marks the empty buffers
// of a rehearsed load as weights.
const Tensor *offered_weights(const Tensor &op) {
    for (const Tensor *source : op.src) {
        BackendBuffer *buffer = source ? source->buffer : nullptr;
        if (is_ours(buffer) && ggml.backend_buffer_get_size(buffer) == 0 &&
            ggml.backend_buffer_get_usage(buffer) != USAGE_WEIGHTS) {
            return source;
        }
    }
    return nullptr;
}

class Hook final : public ExtraBufferType, TensorTraits {
    // The scheduler asks this of each operation on our weights, before the first graph runs.
    bool supports_op(Device *cpu, const Tensor *op) override {
        if (const Tensor *weights = offered_weights(*op)) return choose(*weights, *op);
        if (weights_under(op)) return false;
        if (!computes_nothing(*op)) note_uses(*op);
        return ggml_supports(cpu, *op);
    }

    TensorTraits *get_tensor_traits(const Tensor *) override { return this; }

    // Called on one thread for every operation of a graph, before any of them runs.
    bool work_size(int threads, const Tensor *op, size_t &bytes) override {
        if (computes_nothing(*op)) return false;
        if (op_of(*op) == Op::MUL_MAT) {
            if (const std::optional<Offers> declined = take_declined_offers())
                announce_share(0, declined->bytes);
        }
        const Operator *ours = prepare(*op);
        count_work(*op, ours != nullptr);
        if (ours) bytes = ours->work_bytes(*op, threads);
        return ours != nullptr;
    }

    bool compute_forward(ComputeParams *params, Tensor *op) override {
        const Operator *ours = operator_for(*op);
        if (ours) ours->run(*op, Thread(*params));
        return ours != nullptr;
    }
};

}  // namespace

ExtraBufferType *operators() {
    // Never destroyed, as a model may be freed while the program exits.
    static Hook *const hook = new Hook;
    return hook;
}

}  // namespace lowbit
