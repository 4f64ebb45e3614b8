// Guessing a layer's choices one layer early, so that flash has work while attention is computed.
//
// A layer changes the hidden state only a little. So the next layer's router, run on this layer's state,
// chooses most of the experts that it will choose on its own.
#pragma once

#include <lowbit.h>

#include <vector>

#include "../abi/ggml.h"

namespace lowbit {

class Guesser {
  public:
    // Finds the layer's router in the graph above a MUL_MAT_ID. Without one, it never guesses.
    explicit Guesser(const Tensor &op);

    // The experts that are worth reading for this layer, best first. `op` is the first MUL_MAT_ID of the
    // layer `before`, for one token.
    std::vector<uint32_t> guess(const Tensor &op, const Guesser &before);

    // Compares the last guess, if there was one, with the layer's choices for that token.
    void learn(const std::vector<lowbit_choice> &chosen);

  private:
    // The router's weights, and those of the norm before it. Either may be null.
    const Tensor *router = nullptr, *norm = nullptr;
    std::vector<lowbit_choice> guessed;
    lowbit_guess_record record{};
    size_t trusted = 0;
};

}  // namespace lowbit
