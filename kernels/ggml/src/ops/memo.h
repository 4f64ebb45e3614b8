// What the hook decided for each operation of the last graph that this thread planned.
//
// llama.cpp computes one graph for token after token, and ggml plans it anew each time. Deciding again would
// read every source, and the weights that pass in between have driven those out of the caches.
#pragma once

#include <array>
#include <vector>

#include "../weights/buffer.h"
#include "operators.h"

namespace lowbit {

class Memo {
  public:
    // The next operation of a plan.
    Memo(const Tensor &op, int threads, uint64_t plan) : op(op), threads(threads), entry(next_entry(plan)) {}

    // Whether this very operation was last taken, with so many bytes of work buffer. A new tensor has no
    // `extra`.
    bool recalls(size_t &bytes) const {
        bytes = entry.bytes;
        return op.extra && entry.key == key();
    }

    void keep(size_t bytes) { entry = {key(), bytes}; }

  private:
    using Key = std::array<Word, 10>;
    struct Entry {
        Key key;
        size_t bytes;
    };

    Key key() const {
        const auto size = [&](size_t axis) { return static_cast<Word>(op.ne[axis]); };
        return {word_of(&op),
                word_of(op.extra),
                word_of(op.src[0]),
                word_of(op.src[1]),
                word_of(op.data),
                size(0),
                size(1),
                size(2) * size(3),
                static_cast<Word>(threads),
                changes_to_weights.load(std::memory_order_relaxed)};
    }

    static Entry &next_entry(uint64_t plan) {
        thread_local struct {
            uint64_t plan = 0;
            size_t next = 0;
            std::vector<Entry> entries;
        } last;
        auto &own = last;
        if (own.plan != plan || own.next == MOST_ENTRIES) own.next = 0;
        own.plan = plan;
        if (own.next == own.entries.size()) own.entries.emplace_back();
        return own.entries[own.next++];
    }

    // A program may plan graphs and never compute them.
    static constexpr size_t MOST_ENTRIES = 1 << 16;

    const Tensor &op;
    const int threads;
    Entry &entry;
};

}  // namespace lowbit
