#include "weights.h"

#include <algorithm>
#include <cstring>

#include "../report.h"
#include "../settings.h"

namespace lowbit {
namespace {

// If ggml needs no more than this of a tensor, such as one row, the tensor is still packed and that part is
// copied for it without a message.
constexpr size_t SMALL_COPY_BYTES = 256 << 10;

lowbit_status lay_out(const Tensor &tensor, size_t rows, lowbit_layout &layout) {
    return lowbit_layout_init(&layout, &settings.cpu, kernel_for(tensor.type)->name, rows, tensor.ne[0]);
}

// The part of a range of bytes that lies in one row.
struct RowPart {
    size_t row, offset_in_row, offset_in_range, bytes;
};

// Calls `visit(part, blocks)` for each row that the range touches, with that row in ggml's layout.
template <class Visit>
void unpack_rows(const lowbit_matrix &matrix, size_t row_bytes, size_t offset, size_t bytes, Visit visit) {
    std::vector<char> blocks(row_bytes);
    for (size_t done = 0; done < bytes;) {
        const size_t within = (offset + done) % row_bytes;
        const RowPart part{(offset + done) / row_bytes, within, done,
                           std::min(bytes - done, row_bytes - within)};
        must(lowbit_matrix_read_row(&matrix, part.row, blocks.data(), row_bytes));
        visit(part, blocks.data());
        done += part.bytes;
    }
}

}  // namespace

size_t Weights::packed_bytes(const Tensor &tensor) {
    lowbit_layout layout;
    const bool has_layout = kernel_for(tensor.type) && !ggml.is_empty(&tensor) &&
                            ggml.is_contiguous(&tensor) &&
                            lay_out(tensor, ggml.nrows(&tensor), layout) == LOWBIT_OK;
    return has_layout ? sizes_of(layout, 0).packed_bytes : 0;
}

lowbit_layout Weights::layout_of(const Tensor &tensor, size_t rows) {
    lowbit_layout layout;
    must(lay_out(tensor, rows, layout));
    return layout;
}

size_t Weights::memory_bytes(const Tensor &tensor) {
    return std::max(packed_bytes(tensor), ggml.nbytes(&tensor));
}

bool Weights::is_never_rearranged() const {
    return packed_bytes(tensor) > 0 && sizes_of(layout_of(tensor, ggml.nrows(&tensor)), 0).scratch_bytes == 0;
}

bool Weights::refer_to_file(const void *data, size_t offset, size_t bytes) {
    if (memory || file || offset > 0 || bytes < ggml.nbytes(&tensor)) return false;
    file = FileRange::behind(data, bytes);
    return file != nullptr;
}

void Weights::move_to(char *private_memory) {
    memory = private_memory;
    if (file) file->read(memory, 0, ggml.nbytes(&tensor));
}

void Weights::pack(bool keep_rows) {
    form = Form(tensor, ggml.nrows(&tensor));
    is_packed = true;
    if (keep_rows && lowbit_matrix_raw(&matrix, &form.layout, memory, ggml.nbytes(&tensor)) == LOWBIT_OK)
        return;
    const lowbit_sizes sizes = sizes_of(form.layout, 0);
    std::vector<char> scratch(sizes.scratch_bytes);
    must(lowbit_matrix_pack_in_place(&matrix, &form.layout, memory, sizes.packed_bytes, scratch.data(),
                                     scratch.size()));
    is_rearranged = true;
}

void Weights::page_through(Pager &new_pager) {
    form = Form(tensor, ggml.nrows(&tensor));
    pager = &new_pager;
    file->expect_scattered_reads();
}

lowbit_matrix Weights::pack_rows(const char *raw, size_t rows, char *storage) const {
    const lowbit_layout shape = layout_of(tensor, rows);
    lowbit_matrix packed;
    must(lowbit_matrix_pack(&packed, &shape, raw, rows * tensor.nb[1], storage,
                            sizes_of(shape, 0).packed_bytes));
    return packed;
}

void Weights::write(const void *data, size_t offset, size_t bytes) {
    file.reset();
    copies.clear();
    head = nullptr;
    if (!is_rearranged) {
        std::memcpy(memory + offset, data, bytes);
        return;
    }
    unpack_rows(matrix, tensor.nb[1], offset, bytes, [&](const RowPart &part, char *blocks) {
        std::memcpy(blocks + part.offset_in_row, static_cast<const char *>(data) + part.offset_in_range,
                    part.bytes);
        must(lowbit_matrix_set_rows(&matrix, part.row, blocks, tensor.nb[1]));
    });
}

void Weights::read(void *data, size_t offset, size_t bytes) const {
    if (is_rearranged) {
        unpack_rows(matrix, tensor.nb[1], offset, bytes, [&](const RowPart &part, const char *blocks) {
            std::memcpy(static_cast<char *>(data) + part.offset_in_range, blocks + part.offset_in_row,
                        part.bytes);
        });
    } else if (memory) {
        std::memcpy(data, memory + offset, bytes);
    } else if (file) {
        file->read(data, offset, bytes);
    } else {
        // Weights that were never written are zeros.
        std::memset(data, 0, bytes);
    }
}

const char *Weights::in_ggml_layout(size_t offset, size_t bytes) {
    if (memory && !is_rearranged) return memory + offset;
    const std::lock_guard<std::mutex> lock(mutex);
    if (file) return file->map() + offset;
    std::vector<char> &copy = copies[{offset, bytes}];
    if (copy.empty()) {
        if (bytes > SMALL_COPY_BYTES) {
            say("ggml needs " + mebibytes(bytes) + " MiB of " + tensor.name +
                " in its own layout, which takes a copy because the model's file is not mapped");
        }
        copy.resize(bytes);
        read(copy.data(), offset, bytes);
    }
    return copy.data();
}

bool Weights::has_matrices_of(const Tensor &part) const {
    if (&part == &tensor) return true;
    const size_t row_bytes = tensor.nb[1];
    return part.type == tensor.type && part.ne[0] == tensor.ne[0] && part.nb[0] == tensor.nb[0] &&
           part.nb[1] == row_bytes && part.view_offs % row_bytes == 0 && part.nb[2] % row_bytes == 0 &&
           part.nb[3] % row_bytes == 0;
}

lowbit_matrix Weights::matrix_of(const Tensor &part, size_t i2, size_t i3) const {
    lowbit_matrix slice;
    const size_t offset = part.view_offs + i2 * part.nb[2] + i3 * part.nb[3];
    must(lowbit_matrix_slice(&slice, &matrix, offset / tensor.nb[1], part.ne[1]));
    return slice;
}

void Weights::note_product() {
    static std::atomic<Word> products;
    if (first_product == 0) first_product = ++products;
}

void Weights::note_read_by_ggml(size_t bytes) {
    if (bytes > SMALL_COPY_BYTES) is_needed_by_ggml.store(true, std::memory_order_relaxed);
}

}  // namespace lowbit
