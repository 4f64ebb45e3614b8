#include "guesser.h"

#include <algorithm>

#include "../report.h"
#include "../settings.h"
#include "../weights/buffer.h"

namespace lowbit {
namespace {

// From the ids back to the router's product there are a top-k, a softmax, and in some models biases and
// groups.
constexpr int MOST_STEPS = 16;

// Whether a tensor is one of the model's own, with its bytes as they are in the file. It then lasts as long
// as the experts do.
bool is_plain_weights(const Tensor *tensor) {
    const Weights *ours = weights_under(tensor);
    return tensor && tensor->buffer && !tensor->view_src &&
           (ours ? ours->is_floats() : ggml.backend_buffer_is_host(tensor->buffer)) &&
           ggml.backend_buffer_get_usage(tensor->buffer) == USAGE_WEIGHTS && ggml.is_contiguous(tensor);
}

}  // namespace

Guesser::Guesser(const Tensor &op) {
    const Tensor *product = product_above(op.src[2], MOST_STEPS);
    if (!product || !is_plain_weights(product->src[0]) || ggml.nrows(product->src[0]) != op.src[0]->ne[2])
        return;
    router = product->src[0];
    const Tensor &input = *product->src[1], *factors = input.src[1];
    if (op_of(input) == Op::MUL && is_plain_weights(factors) && factors->type == TYPE_F32 &&
        ggml.nelements(factors) == router->ne[0]) {
        norm = factors;
    }
}

std::vector<uint32_t> Guesser::guess(const Tensor &op, const Guesser &before) {
    const size_t width = op.src[1]->ne[0];
    if (!router || router->ne[0] != op.src[1]->ne[0]) return {};
    std::vector<float> state(at<float>(*op.src[1], 0), at<float>(*op.src[1], width)), logits(router->ne[1]);
    // The state comes with the factors of the earlier layer's norm, and the router expects those of its own.
    if (norm && before.norm && ggml.nelements(before.norm) == router->ne[0]) {
        const auto *own = static_cast<const float *>(norm->data);
        const auto *earlier = static_cast<const float *>(before.norm->data);
        for (size_t index = 0; index < width; index++)
            state[index] = earlier[index] == 0 ? 0 : state[index] / earlier[index] * own[index];
    }

    lowbit_router choice{};
    choice.struct_size = sizeof choice;
    choice.experts = logits.size();
    choice.used = op.ne[1];
    guessed.resize(choice.used);
    // These fail for a router that is not floats, and for a state that is not numbers.
    lowbit_float_matrix matrix;
    if (lowbit_float_matrix_init(&matrix, &settings.cpu, router->type, logits.size(), width, router->data,
                                 ggml.nbytes(router)) != LOWBIT_OK ||
        lowbit_float_mul(&matrix, state.data(), width, logits.data(), logits.size(), logits.size(), 0, 1) !=
            LOWBIT_OK ||
        lowbit_route(&settings.cpu, &choice, logits.data(), logits.size(), nullptr, guessed.data(),
                     guessed.size()) != LOWBIT_OK) {
        guessed.clear();
    }
    std::vector<uint32_t> experts;
    for (size_t rank = 0; rank < std::min(trusted, guessed.size()); rank++)
        experts.push_back(guessed[rank].expert);
    return experts;
}

void Guesser::learn(const std::vector<lowbit_choice> &chosen) {
    must(lowbit_guess_record_update(&record, guessed.data(), guessed.size(), chosen.data(), chosen.size(),
                                    &trusted));
    guessed.clear();
}

}  // namespace lowbit
