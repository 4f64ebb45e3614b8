// The order in which the cells of a KV cache were written.
//
// The bits of attention depend on the order of the keys. llama.cpp gives them in the order of their cells,
// and puts a new key in any cell that is free: one that another request has left, or that has slid out of a
// window.
//
//   cell        | 0 | 1 | 2 | 3 | 4 | 5 |
//   position    | 6 | 7 | 2 | 3 | 4 | 5 |     attention takes cells 2, 3, 4, 5, 0, 1
//
// A sequence's keys are written in the order of their positions, so that is the order that attention follows.
// All layers with one mask have the same cells. The first of them leads: its cache is watched, and it works
// the order out once for each graph.
//
// llama.cpp saves a sequence in the order of its cells, and restores it so. llama-server's prompt cache does
// that all the time. So keys that are out of order are remembered by their bytes, with their places in the
// sequence.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "operators.h"

namespace lowbit {

// When each cell of one layer's K cache was written.
class History {
  public:
    explicit History(const Tensor &cache) : cache(cache) {}

    // Is told of each SET_ROWS as its graph is planned.
    static void plan(const Tensor &op);
    // That of the cache which a SET_ROWS writes, if the cache is watched.
    static History *written_by(const Tensor &op);

    // The cell so many bytes into the cache is the newest.
    void note_write(size_t offset) { cell(offset / cache.nb[1]) = {++clock, 0, State::NEW}; }
    // The program has copied so many bytes into the cache.
    void note_restore(size_t offset, size_t bytes);

    // Remembers a cell's key and place.
    void remember(size_t index);
    // Gives the restored cells of one sequence their places and times.
    void place_restored(std::vector<size_t> &indices);

    enum class State : uint8_t { RESTORED, NEW, PLACED, REMEMBERED };
    struct Cell {
        uint64_t time = 0;
        // How many keys of its sequence came before it.
        uint32_t place = 0;
        State state = State::RESTORED;
    };
    Cell &cell(size_t index) {
        if (index >= cells.size()) cells.resize(index + 1);
        return cells[index];
    }

    const Tensor &cache;

  private:
    uint64_t fingerprint_of(size_t index) const;
    // The place of the key that is now in a cell.
    std::optional<uint32_t> recall(size_t index) const;

    // Restored cells are given times below this.
    uint64_t clock = uint64_t{1} << 32;
    std::vector<Cell> cells;
    // Places by fingerprint. When the newer map is full, the older one is dropped.
    std::unordered_map<uint64_t, uint32_t> newer, older;
};

// The order of the keys under one mask of one graph. It stands in for the operator of each attention with
// that mask, which is how they find it.
class KeyOrder : public Operator {
  public:
    // Returns what is to run a FLASH_ATTN_EXT or a SOFT_MAX: an order if it reads a cache, or else `plain`.
    // `plan` tells graphs apart.
    static const Operator *plan(const Tensor &op, const Operator &plain, uint64_t plan);
    // What that has returned, if it was an order.
    static KeyOrder *of(const Tensor &op);

    bool is_led_by(const Tensor &op) const { return leader == &op; }
    // The leader calls this on one thread, before any uses the order.
    void update();

    // Whether the keys are out of order, so that the lists have to be followed.
    bool is_shuffled = false;
    // For each sequence of the mask, the keys that any query sees, from the oldest to the newest.
    struct List {
        // Their columns in the mask, and their rows in the cache.
        std::vector<int32_t> columns, rows;
    };
    std::vector<List> lists;

  private:
    History *history = nullptr;
    const Tensor *leader = nullptr, *mask = nullptr;
    uint64_t plan_number = 0;
    std::vector<uint8_t> is_seen;
};

}  // namespace lowbit
