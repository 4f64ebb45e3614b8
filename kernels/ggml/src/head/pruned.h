// The head that LOWBIT_HEAD asks for, which scores only some of the tokens.
//
// The weights keep all their rows in their own order, since they also serve large batches and, where they are
// tied, the lookup of embeddings. A shortlist adds a sketch to them, and a subset a packed copy of its rows.
#pragma once

#include <optional>

#include "../weights/memory.h"
#include "../weights/weights.h"

namespace lowbit {

class PrunedHead {
  public:
    // Why the setting does not suit these weights, or nothing if it does.
    static std::string why_not(const Tensor &tensor);
    // The memory that it adds to them.
    static size_t bytes_for(const Tensor &tensor);

    // For a shortlist the weights must be packed.
    explicit PrunedHead(const Weights &weights);

    const size_t bytes;
    // Null if there was no memory for it.
    char *storage = nullptr;
    lowbit_head handle{};
    size_t scratch_bytes = 0;

  private:
    std::optional<Pages> pages;
};

}  // namespace lowbit
