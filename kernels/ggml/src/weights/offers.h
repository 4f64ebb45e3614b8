// Which weights the plug-in asks a loader for.
#pragma once

#include <optional>

#include "../abi/ggml.h"

namespace lowbit {

// The token embedding. Most models also multiply by it, and the loader then offers it a second time.
constexpr char EMBEDDING[] = "token_embd.weight";
// The head, where it is not the embedding.
constexpr char OUTPUT[] = "output.weight";

// What a loader has offered of one model.
struct Offers {
    // All, and those that lowbit multiplies where ggml keeps them.
    uint64_t bytes = 0, borrowed_bytes = 0;
    bool is_any_taken = false, is_embedding_multiplied = false;
    // What the process had locked before the load.
    uint64_t locked_before = 0;
};

// Whether the plug-in asks for weights of this shape. It does not for a stack that is not of experts, as the
// pager would take it for one.
bool suits_shape(const Tensor &weights, Op op);

// Answers a loader that offers `weights`, with a sample of the operation that will use them.
bool choose(const Tensor &weights, const Tensor &sample);

// The offers that this thread has made since it was last asked, if any. A model is loaded on one thread.
std::optional<Offers> take_offers();

// A model of which nothing was taken gets no buffer, so its offers are still there when it computes.
std::optional<Offers> take_declined_offers();

}  // namespace lowbit
