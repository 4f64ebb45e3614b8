// Prefetching for the descriptions of weights. A token's weights drive all of those out of the caches, and a
// small model would wait for each in turn.
#pragma once

#include <atomic>

#include "operators.h"

namespace lowbit {

// Is called as each of a model's tensors is used. It starts to load the tensor that was used two calls after
// this one in the last graph, and what that one read first, which is `first` for this one.
inline void look_ahead(const Tensor &tensor, const void *first) {
    // The entries are found by a hash of a tensor's address. A stale one only wastes a prefetch.
    struct Later {
        std::atomic<const Tensor *> tensor;
        std::atomic<const void *> first;
    };
    static Later entries[1 << 10];
    thread_local Later *recent[2] = {entries, entries};
    Later **own = recent, &entry = entries[word_of(&tensor) / sizeof(Tensor) % std::size(entries)];
    Later &earlier = *std::exchange(own[0], std::exchange(own[1], &entry));
    if (earlier.tensor.load(std::memory_order_relaxed) != &tensor) {
        earlier.tensor.store(&tensor, std::memory_order_relaxed);
        earlier.first.store(first, std::memory_order_relaxed);
    }
    prefetch(entry.tensor.load(std::memory_order_relaxed));
    prefetch(static_cast<const Weights *>(entry.first.load(std::memory_order_relaxed)));
}

}  // namespace lowbit
