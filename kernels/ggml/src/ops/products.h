// What MUL_MAT and MUL_MAT_ID share.
#pragma once

#include <algorithm>

#include "../weights/buffer.h"
#include "factor.h"

namespace lowbit {

// A product's parameters are the precision of its sums, a hint that changes the operation, one that is
// unused, and the precision that the activations may be rounded to.
inline bool has_known_params(const Tensor &op, size_t sources) {
    const int32_t *params = op.op_params;
    return has_no_more_than(op, sources, 4) && allows_f32_sums(params[0]) && params[1] == 0 &&
           params[2] == 0 && (params[3] == ANY || params[3] == Q8 || params[3] == Q4);
}

// Whether lowbit knows all of an operation but its first source.
bool is_plain_product(const Tensor &op), is_plain_mixture(const Tensor &op),
    is_plain_lookup(const Tensor &op);

// `batch` rows of `tensor`, or the listed ones, which start `stride` bytes apart from `first` on.
inline lowbit_tokens tokens_of(const Tensor &tensor, const float *first, size_t stride, size_t batch,
                               const uint32_t *listed = nullptr) {
    const size_t left = ggml.nbytes(&tensor) / sizeof(float) - (first - at<float>(tensor, 0));
    return {sizeof(lowbit_tokens), first, left, stride / sizeof(float), batch, listed};
}

// The rows of a contiguous result from `first` on, or the listed ones.
inline lowbit_outputs outputs_of(const Tensor &op, size_t first, const uint32_t *listed = nullptr) {
    const size_t stride = op.ne[0], left = ggml.nelements(&op) - first * stride;
    return {sizeof(lowbit_outputs), at<float>(op, 0, first), left, stride, listed};
}

// One thread's part in a product with paged weights.
class PagedProduct {
  public:
    PagedProduct(const Weights &weights, char *own, size_t activation_bytes)
        : weights(weights), buffer(own), bytes(activation_bytes) {}

    // `begin` is called on one thread, and returns the pager's turn. `operands` gives the tokens of a piece,
    // and the outputs of its whole matrix.
    template <class Begin, class Operands>
    void run(const Thread &thread, Begin begin, Operands operands) {
        const Pager::Turn turn = thread.index == 0 ? begin() : Pager::Turn();
        thread.barrier();
        weights.pager->share(buffer + bytes, [&](const Piece &piece, const lowbit_matrix &matrix) {
            auto [tokens, outputs] = operands(piece);
            outputs.output += piece.first_row;
            outputs.output_len -= piece.first_row;
            multiply(matrix, tokens, outputs);
        });
        thread.barrier();
    }

  private:
    // Pieces often have the same tokens as the one before, which are then not prepared again.
    void multiply(const lowbit_matrix &matrix, const lowbit_tokens &tokens, const lowbit_outputs &outputs) {
        if (weights.form.activation_bytes(tokens.batch) > bytes) {
            prepared = {};
            return must(lowbit_mul_tokens(&matrix, &tokens, &outputs, buffer, bytes, 0, 1));
        }
        if (prepared.batch != tokens.batch ||
            (tokens.rows && !std::equal(tokens.rows, tokens.rows + tokens.batch, prepared.rows))) {
            must(lowbit_prepare_part(&activations, &weights.form.layout, &tokens, buffer, bytes, 0, 1));
            prepared = tokens;
        }
        must(lowbit_mul_into(&matrix, &activations, &outputs, 0, 1));
    }

    const Weights &weights;
    char *const buffer;
    const size_t bytes;
    lowbit_tokens prepared{};
    lowbit_activations activations{};
};

}  // namespace lowbit
