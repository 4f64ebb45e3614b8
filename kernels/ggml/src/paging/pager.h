// Multiplying by weights that stay in their file, with the bits that they would give from memory.
//
// An operation's matrices are cut into pieces. Those that are in a slot are multiplied first, while the
// readers fetch the others, and after them those that the rest of the layer will need. A piece that has been
// read is packed into its expert's slot, or into the thread's own buffer if that expert is not to stay.
#pragma once

#include <deque>
#include <functional>
#include <map>

#include "../weights/memory.h"
#include "guesser.h"
#include "readers.h"
#include "slots.h"

namespace lowbit {

class Pager {
  public:
    // Takes over these weights, and spends up to `budget` bytes on read buffers and on slots for the stacks
    // among them. A few buffers are there whatever the budget.
    Pager(const std::vector<Weights *> &paged, uint64_t budget);
    // Tells the user how much has been read.
    ~Pager();

    // Learns from a MUL_MAT_ID, as its graph is planned, which layer its stack belongs to.
    void plan(const Tensor &op);

    // One thread begins an operation, and keeps the result until all threads have ended it. Contexts that
    // share a model thus take turns.
    using Turn = std::unique_lock<std::mutex>;
    // A MUL_MAT_ID, whose tokens together have `chosen` those experts.
    Turn begin_experts(const Weights &weights, const Tensor &op, const std::vector<uint32_t> &chosen);
    // One matrix of `part`, which is paged weights or a view of whole rows of them.
    Turn begin_matrix(const Weights &weights, const Tensor &part, size_t i2, size_t i3);

    // Then all threads call this, and each piece is given to one of them. `own` is `thread_bytes` for each.
    void share(char *own, const std::function<void(const Piece &, const lowbit_matrix &)> &multiply);
    static size_t thread_bytes(const Weights &weights) { return 2 * piece_bytes(weights.tensor); }

    // Hands back weights that are about to be written.
    void forget(Weights &weights);

    size_t slots() const { return slot_count; }
    // Its buffers and slots.
    std::pair<char *, size_t> memory() const { return {start, size}; }

  private:
    struct Layer {
        Layer(const Tensor &op, size_t slots)
            : residents(op.src[0]->ne[2], slots), guesser(op), ids(op.src[2]) {}

        Residents residents;
        Guesser guesser;
        // In the order in which the graph multiplies by them.
        std::vector<Stack *> stacks;
        // Only compared, to find the operations that share their choices.
        const Tensor *ids;
    };

    // Batches, and what was read for them.
    struct Traffic {
        uint64_t batches = 0, reads = 0, bytes = 0;
    };

    void begin_layer(const Tensor &op, size_t layer, const std::vector<uint32_t> &chosen);
    void begin(const std::vector<Piece> &misses, std::vector<Piece> later);
    void count_traffic();

    std::optional<Pages> pages;
    char *start = nullptr;
    size_t size = 0, slot_count = 0;

    std::mutex turn;
    std::map<const Tensor *, Stack> stacks;
    // In the order of the graph, and the place there of each stack's layer.
    std::deque<Layer> layers;
    std::map<const Tensor *, size_t> layer_of;
    // What the next layer will probably need.
    std::vector<Piece> guessed;

    // The present operation. It has a stack and a layer only if it may use slots.
    Stack *stack = nullptr;
    const Layer *layer = nullptr;
    std::vector<Hit> hits;
    std::atomic<size_t> next_hit{0};

    Traffic single_tokens, larger_batches, *present_traffic = &larger_batches;
    // Last, so that its threads end before the memory goes.
    std::optional<Readers> readers;
};

}  // namespace lowbit
