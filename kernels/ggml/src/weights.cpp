#include "weights.h"

#include <algorithm>
#include <cstring>

#include "mapping.h"

namespace lowbit {
namespace {

// How much of a mapped file is resident at a time while it is packed.
constexpr size_t PIECE_BYTES = 2 << 20;
// No tile has more rows, and whole tiles are the fastest to pack.
constexpr size_t TILE_ROWS = 64;

bool lay_out(const ggml_tensor &tensor, lowbit_layout &layout) {
    const char *kernel = lowbit_kernel_for_type(tensor.type);
    lowbit_kernel_info info{};
    info.struct_size = sizeof info;
    if (!kernel || lowbit_kernel_describe(kernel, &info) != LOWBIT_OK) return false;
    // Forks of ggml have given the same type ids to other blocks.
    const bool same_blocks = info.block_len == static_cast<size_t>(ggml_blck_size(tensor.type)) &&
                             info.block_bytes == ggml_type_size(tensor.type);
    return same_blocks && !ggml_is_empty(&tensor) && ggml_is_contiguous(&tensor) &&
           lowbit_layout_init(&layout, &settings.cpu, kernel, ggml_nrows(&tensor), tensor.ne[0]) == LOWBIT_OK;
}

lowbit_sizes sizes_of(const lowbit_layout &layout, size_t batch) {
    lowbit_sizes sizes{};
    sizes.struct_size = sizeof sizes;
    must(lowbit_layout_sizes(&layout, batch, &sizes));
    return sizes;
}

}  // namespace

size_t Weights::packed_bytes(const ggml_tensor &tensor) {
    lowbit_layout layout;
    return lay_out(tensor, layout) ? sizes_of(layout, 0).packed_bytes : 0;
}

Weights::Weights(ggml_tensor &tensor)
    : tensor(tensor),
      layout(),
      matrix(),
      storage(tensor.data),
      row_bytes(ggml_row_size(tensor.type, tensor.ne[0])) {
    const bool has_form = lay_out(tensor, layout);
    GGML_ASSERT(has_form);
    storage_bytes = sizes_of(layout, 0).packed_bytes;
    spare_bytes = sizes_of(layout, 0).activation_bytes;
    token_bytes = sizes_of(layout, 1).activation_bytes - spare_bytes;
}

void Weights::settle() {
    std::call_once(settled, [this] { must(lowbit_matrix_zeroed(&matrix, &layout, storage, storage_bytes)); });
}

void Weights::write(const void *data, size_t offset, size_t bytes) {
    if (raw) std::memcpy(raw.get() + offset, data, bytes);
    // llama.cpp has made the whole file resident. It goes before the packed pages come, and then returns
    // from the system's cache a piece at a time.
    const Mapping mapping(data);
    mapping.release_all();
    settle();

    const size_t piece_bytes = GGML_PAD(PIECE_BYTES / row_bytes + 1, TILE_ROWS) * row_bytes;
    for (size_t done = 0; done < bytes;) {
        const char *next = static_cast<const char *>(data) + done;
        const size_t row = (offset + done) / row_bytes, within = (offset + done) % row_bytes,
                     left = bytes - done;
        size_t taken = std::min(piece_bytes, left - left % row_bytes);
        if (within == 0 && taken > 0) {
            must(lowbit_matrix_set_rows(&matrix, row, next, taken));
        } else {
            std::vector<char> blocks(row_bytes);
            taken = std::min(left, row_bytes - within);
            must(lowbit_matrix_read_row(&matrix, row, blocks.data(), row_bytes));
            std::memcpy(&blocks[within], next, taken);
            must(lowbit_matrix_set_rows(&matrix, row, blocks.data(), row_bytes));
        }
        mapping.release(next, taken);
        done += taken;
    }
    mapping.fence(data, bytes);
}

void Weights::fill(uint8_t value, size_t offset, size_t bytes) {
    const std::vector<uint8_t> piece(std::min(bytes, PIECE_BYTES), value);
    for (size_t done = 0; done < bytes; done += piece.size()) {
        write(piece.data(), offset + done, std::min(piece.size(), bytes - done));
    }
}

void Weights::read(void *data, size_t offset, size_t bytes) {
    settle();
    std::vector<char> blocks(row_bytes);
    for (size_t done = 0; done < bytes;) {
        const size_t within = (offset + done) % row_bytes, taken = std::min(bytes - done, row_bytes - within);
        must(lowbit_matrix_read_row(&matrix, (offset + done) / row_bytes, blocks.data(), row_bytes));
        std::memcpy(static_cast<char *>(data) + done, &blocks[within], taken);
        done += taken;
    }
}

void Weights::expose() {
    std::call_once(exposed, [this] {
        const size_t bytes = ggml_nbytes(&tensor);
        raw.reset(new (std::nothrow) char[bytes]);
        if (!raw) GGML_ABORT("lowbit: there is no memory for a second copy of %s", tensor.name);
        read(raw.get(), 0, bytes);
        tensor.data = raw.get();
    });
}

}  // namespace lowbit
