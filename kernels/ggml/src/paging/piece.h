// The unit of paging.
#pragma once

#include <algorithm>
#include <vector>

#include "../weights/weights.h"

namespace lowbit {

// Neighbouring rows of one matrix, which one read fetches and one thread multiplies. Most experts' matrices
// are a single piece. Larger ones are cut, so that the buffers stay small and all threads have work.
struct Piece {
    const Weights *weights;
    // The matrix's place in its stack, which is the number of its expert.
    size_t expert;
    // Its rows, counted within the matrix.
    size_t first_row, rows;
    // Where its bytes start in the tensor.
    size_t offset;

    size_t bytes() const { return rows * weights->tensor.nb[1]; }
    bool operator==(const Piece &other) const {
        return weights == other.weights && offset == other.offset && expert == other.expert &&
               first_row == other.first_row && rows == other.rows;
    }
};

// A multiple of this many rows takes as many bytes packed as raw.
constexpr size_t TILE_ROWS = 64;

// The rows in each piece of these weights but a matrix's last. Flash is at its full speed well below a
// mebibyte for a read.
inline size_t piece_rows(const Tensor &tensor) {
    const size_t rows = tensor.ne[1];
    const size_t most = std::max<size_t>((1 << 20) / tensor.nb[1] / TILE_ROWS, 1) * TILE_ROWS;
    const size_t pieces = (rows + most - 1) / most;
    return round_up((rows + pieces - 1) / pieces, TILE_ROWS);
}

// Room for any piece of these weights, raw or packed.
inline size_t piece_bytes(const Tensor &tensor) { return piece_rows(tensor) * tensor.nb[1]; }

// Appends the pieces of one matrix of `part`, which is the weights' tensor or a view of whole rows of it.
inline void cut(const Weights &weights, const Tensor &part, size_t i2, size_t i3,
                std::vector<Piece> &pieces) {
    const size_t rows = part.ne[1], step = piece_rows(weights.tensor);
    const size_t start = part.view_offs + i2 * part.nb[2] + i3 * part.nb[3];
    for (size_t row = 0; row < rows; row += step)
        pieces.push_back({&weights, i2, row, std::min(step, rows - row), start + row * part.nb[1]});
}

}  // namespace lowbit
