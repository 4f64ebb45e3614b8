// Which experts stay in memory, and where.
//
// A layer has a few stacks of experts, such as its gate, up and down matrices, and ggml multiplies by one
// stack at a time. The layer decides which slot is meant for which expert. Each stack has its own memory for
// every slot, in cells of one piece each, and a cell is filled when its piece is next multiplied:
//
//             up        gate      down
//   slot 0  [ 7  7 ]  [ 7  7 ]  [ 7  7 ]    expert 7 is all there, in two pieces for each matrix
//   slot 1  [ 4  4 ]  [ 4  9 ]  [ 9  9 ]    expert 4 is taking the place of expert 9
//
// Only the number in a cell says what it holds, so no order of operations can make a slot stale.
#pragma once

#include <atomic>

#include "piece.h"

namespace lowbit {

constexpr int32_t NO_EXPERT = -1, NO_SLOT = -1;

// The experts that a MUL_MAT_ID has chosen for one of its tokens, best first.
std::vector<lowbit_choice> choices_of(const Tensor &op, size_t token);

// One layer's resident set, and the slot of each member.
class Residents {
  public:
    Residents(size_t experts, size_t slots);
    Residents(const Residents &) = delete;
    Residents &operator=(const Residents &) = delete;

    // Moves the set on by the tokens of a MUL_MAT_ID, which together have `chosen` those experts.
    void record(const Tensor &op, const std::vector<uint32_t> &chosen);

    // For an expert of the last batch, the slot that it is to stay in, or NO_SLOT.
    int32_t slot_of(size_t expert) const { return slots_by_expert[expert]; }

  private:
    // Empty if there are no slots.
    std::vector<char> storage;
    lowbit_slot_cache cache{};
    std::vector<int32_t> slots_by_expert;
};

struct Cell {
    int32_t expert = NO_EXPERT;
    // Whether the present operation has yet to multiply by what it holds.
    std::atomic<bool> is_awaited{false};
    char *memory = nullptr;
    lowbit_matrix matrix{};
};

// A piece that is in a cell.
struct Hit {
    Piece piece;
    Cell *cell;
};

// The slots of one stack.
class Stack {
  public:
    static size_t slot_bytes(const Tensor &tensor) {
        return round_up(tensor.ne[1], TILE_ROWS) * tensor.nb[1];
    }

    Stack(const Weights &weights, char *memory, size_t slots);

    // Appends each piece of these experts to one of the lists. `hits` may be null.
    void look_up(const std::vector<uint32_t> &experts, std::vector<Hit> *hits, std::vector<Piece> &misses);

    Cell &cell(size_t slot, const Piece &piece) { return cells[slot * pieces + piece.first_row / rows]; }

    const Weights &weights;

  private:
    // The rows of a piece, and the pieces of a matrix.
    const size_t rows, pieces;
    std::vector<Cell> cells;
};

}  // namespace lowbit
