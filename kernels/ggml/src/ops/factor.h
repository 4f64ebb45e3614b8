// The first source of a product, wherever it lies.
#pragma once

#include "operators.h"

namespace lowbit {

// Most are weights that the plug-in has packed, or pages. The rest are borrowed from ggml, in its layout:
// floats, which the kernels read where they lie, keys in a cache, and weights that stay in their file. Where
// the kernel cannot read those as they are, each panel of rows is packed just before it is multiplied.
class Factor {
  public:
    explicit Factor(const Tensor &tensor);

    // The plug-in's packed or paged weights of which `tensor` is whole rows, if it is.
    static const Weights *weights_of(const Tensor &tensor);
    // Why lowbit does not multiply by the first source of a product, or null if it does.
    static const char *why_not(const Tensor &op);

    // The tokens that one thread prepares at a time: enough to repay reading the weights for them.
    size_t band_tokens() const { return std::clamp<size_t>((512 << 10) / form.token_bytes, 32, 96); }
    // The work buffer of one thread, for a batch of so many tokens.
    size_t activation_bytes(size_t batch) const {
        return form.activation_bytes(std::min(batch, band_tokens()));
    }
    size_t thread_bytes(size_t batch) const;

    // One matrix of its stack. It must be at hand.
    lowbit_matrix matrix(size_t i2, size_t i3 = 0) const;

    // Multiplies a part of one matrix, with `own` as the thread's work buffer for a batch of `batch`. It must
    // not be paged.
    struct Buffer {
        char *own;
        size_t batch;
    };
    void multiply(size_t i2, size_t i3, lowbit_tokens tokens, lowbit_outputs outputs, Buffer buffer,
                  size_t part, size_t parts) const;

    const Tensor &tensor;
    const Weights *const weights;
    const Form form;
    // Whether it is paged, or else whether the kernel can read whole matrices.
    const bool is_paged, is_at_hand;

  private:
    lowbit_matrix panel(size_t i2, size_t i3, size_t first, size_t rows, char *room) const;
};

}  // namespace lowbit
