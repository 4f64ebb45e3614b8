#include "operators.h"

#include "../weights/buffer.h"
#include "coverage.h"
#include "fallbacks.h"
#include "key_order.h"
#include "memo.h"
#include "products.h"

namespace lowbit {
namespace {

// The first of these that takes the operation.
template <class... Operators>
const Operator *first_of(const Tensor &op, const Operators &...candidates) {
    const Operator *found = nullptr;
    static_cast<void>(((candidates.takes(op) && (found = &candidates)) || ...));
    return found;
}

const Operator *operator_for(const Tensor &op) {
    switch (op_of(op)) {
        case Op::MUL_MAT:
            return first_of(op, pruned_head, weighted_values, mul_mat);
        case Op::MUL_MAT_ID:
            return first_of(op, mul_mat_id);
        case Op::GET_ROWS:
            return first_of(op, get_rows);
        case Op::SET_ROWS:
            return first_of(op, set_rows, watch_rows);
        case Op::FLASH_ATTN_EXT:
            return first_of(op, flash_attention);
        case Op::SOFT_MAX:
            return first_of(op, soft_max);
        case Op::ROPE:
            return first_of(op, rope);
        case Op::UNARY:
            return first_of(op, pruned_soft_cap, unary);
        case Op::GLU:
            return first_of(op, gated);
        case Op::LOG:
            return first_of(op, logarithm);
        case Op::SCALE:
            return first_of(op, scaled);
        case Op::ADD:
        case Op::MUL:
            return first_of(op, combined);
        case Op::RMS_NORM:
        case Op::NORM:
        case Op::L2_NORM:
            return first_of(op, norm);
        case Op::SUM_ROWS:
        case Op::MEAN:
            return first_of(op, row_sums);
        case Op::ARGSORT:
        case Op::TOP_K:
            return first_of(op, ranking);
        case Op::SSM_CONV:
            return first_of(op, convolution);
        case Op::GATED_DELTA_NET:
            return first_of(op, delta_rule);
        default:
            return nullptr;
    }
}

bool computes_nothing(const Tensor &op) { return op_of(op) == Op::VIEW || elements_of(op) == 0; }

// Whether lowbit would read the first source of `op` in its packed form, if it had one.
bool suits_packed(const Tensor &op) {
    const Weights *weights = weights_under(op.src[0]);
    if (!weights || !weights->has_matrices_of(*op.src[0])) return false;
    const Op kind = op_of(op);
    return kind == Op::MUL_MAT      ? is_plain_product(op)
           : kind == Op::MUL_MAT_ID ? is_plain_mixture(op)
                                    : kind == Op::GET_ROWS && is_plain_lookup(op);
}

// Tells weights what this operation would have lowbit and ggml do with them, while they may yet be packed.
void note_uses(const Tensor &op) {
    const bool is_suited = suits_packed(op);
    if (is_suited && op_of(op) != Op::GET_ROWS) weights_under(op.src[0])->note_product();
    for (size_t index = is_suited ? 1 : 0; index < MAX_SOURCES; index++) {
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
    const bool has_others = written || std::any_of(op.src + 1, op.src + MAX_SOURCES, is_weights);
    Weights *first = weights_under(op.src[0]);
    if (!first && !has_others) return operator_for(op);

    // Every token comes this way, and finds the weights settled.
    if (has_others || !first->buffer.is_settled) {
        note_uses(op);
        for (const Tensor *source : op.src) {
            if (Weights *weights = weights_under(source)) weights->buffer.settle();
        }
    }
    if (written) {
        written->buffer.settle();
        if (written->is_packed) fail(std::string(ggml.op_name(op.op)) + " would write to packed weights");
        written->buffer.make_private(*written);
        expose(const_cast<Tensor &>(op), *written);
    }
    for (size_t index = 1; has_others && index < MAX_SOURCES; index++) {
        if (Weights *weights = weights_under(op.src[index])) expose(*op.src[index], *weights);
    }
    const Op kind = op_of(op);
    const bool may_be_packed = kind == Op::MUL_MAT || kind == Op::MUL_MAT_ID || kind == Op::GET_ROWS;
    const Operator *ours = may_be_packed && Factor::weights_of(*op.src[0]) ? operator_for(op) : nullptr;
    if (ours == &mul_mat_id && first->pager) first->pager->plan(op);
    if (ours) return ours;
    if (first) expose(*op.src[0], *first);
    return operator_for(op);
}

// Notes the products that something else has taken before the hook could see them, such as a matrix engine or
// BLAS.
void note_unseen_products(const Tensor &op) {
    for (const Tensor *source : {op.src[0], op.src[1]}) {
        if (source && source->view_src) source = source->view_src;
        if (source && !source->extra && (op_of(*source) == Op::MUL_MAT || op_of(*source) == Op::MUL_MAT_ID) &&
            !computes_nothing(*source))
            note_left(*source);
    }
}

// Leaves the operator that is to run `op` in its `extra`, and returns whether that computes it.
bool decide(Tensor &op, int threads, uint64_t plan, size_t &bytes) {
    if (op_of(op) == Op::MUL_MAT) {
        if (const std::optional<Offers> declined = take_declined_offers()) announce_share(0, *declined);
    }
    const Operator *ours = prepare(op);
    if (ours == &flash_attention || ours == &soft_max) ours = KeyOrder::plan(op, *ours, plan);
    if (ours == &set_rows || ours == &watch_rows) History::plan(op);
    // Unless this is an output, ggml computes it together with the MUL after it, and does not ask the hook.
    if (ours && op_of(op) == Op::RMS_NORM && !op.view_src) ggml.set_output(&op);
    op.extra = const_cast<Operator *>(ours);
    note_unseen_products(op);
    if (!ours || ours == &watch_rows) {
        note_left(op);
        return false;
    }
    bytes = ours->work_bytes(op, threads);
    return true;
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
        // The next operations usually lie after this one.
        prefetch(op + 4);
        if (computes_nothing(*op)) return false;
        const Op kind = op_of(*op);
        const uint64_t plan = open_plan();
        // Operations on the cache also tell of the order of its keys.
        const bool is_on_cache = kind == Op::FLASH_ATTN_EXT || kind == Op::SOFT_MAX || kind == Op::SET_ROWS;
        Memo memo(*op, threads, plan);
        size_t own_bytes = 0;
        const bool is_taken = (!is_on_cache && memo.recalls(own_bytes)) ||
                              decide(const_cast<Tensor &>(*op), threads, plan, own_bytes);
        memo.keep(own_bytes);
        count_work(*op, is_taken);
        if (is_taken) bytes = own_bytes;
        return is_taken;
    }

    bool compute_forward(ComputeParams *params, Tensor *op) override {
        if (params->thread == 0) close_plan();
        // The `extra` of a view is not the plug-in's.
        const auto *ours = op_of(*op) == Op::VIEW ? nullptr : static_cast<const Operator *>(op->extra);
        prefetch(op + 2);
        if (ours) ours->run(*op, Thread(*params));
        return ours && ours != &watch_rows;
    }
};

}  // namespace

ExtraBufferType *operators() {
    // Never destroyed, as a model may be freed while the program exits.
    static Hook *const hook = new Hook;
    return hook;
}

}  // namespace lowbit
