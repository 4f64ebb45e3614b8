#include "factor.h"

#include <cstring>

#include "../weights/buffer.h"

namespace lowbit {
namespace {

bool has_neighbouring_rows(const Tensor &tensor) {
    return tensor.ne[1] == 1 || tensor.nb[1] == row_bytes_of(tensor);
}

}  // namespace

Factor::Factor(const Tensor &tensor)
    : tensor(tensor),
      weights(weights_of(tensor)),
      form(weights ? weights->form : Form(tensor, tensor.ne[1])),
      is_paged(weights && weights->pager),
      is_at_hand(weights ? !is_paged : kernel_for(tensor.type)->runs_raw && has_neighbouring_rows(tensor)) {}

const Weights *Factor::weights_of(const Tensor &tensor) {
    const Weights *weights = weights_under(&tensor);
    return weights && (weights->is_packed || weights->pager) && weights->has_matrices_of(tensor) ? weights
                                                                                                 : nullptr;
}

const char *Factor::why_not(const Tensor &op) {
    const Tensor &tensor = *op.src[0];
    if (weights_of(tensor)) return nullptr;
    const KernelInfo *kernel = kernel_for(tensor.type);
    if (!kernel) return "lowbit has no kernel for that type";
    if (tensor.nb[0] != kernel->block_bytes) return "the operation has a form that lowbit does not know";
    const Tensor &whole = tensor.view_src ? *tensor.view_src : tensor;
    if (!whole.buffer || is_ours(whole.buffer)) return nullptr;
    // Quantized weights that were not offered stay with ggml, which is faster than packing them for each
    // product.
    const bool is_withheld = kernel->block_len > 1 && suits_shape(whole, op_of(op)) &&
                             ggml.backend_buffer_get_usage(whole.buffer) == USAGE_WEIGHTS;
    return is_withheld || !ggml.backend_buffer_is_host(whole.buffer)
               ? "they were not given to lowbit, as with --no-repack, or where a GPU or a matrix engine "
                 "comes first"
               : nullptr;
}

size_t Factor::thread_bytes(size_t batch) const {
    // A panel may be copied together and then packed.
    const size_t staged = is_paged     ? Pager::thread_bytes(*weights)
                          : is_at_hand ? 0
                                       : 2 * TILE_ROWS * row_bytes_of(tensor);
    return activation_bytes(batch) + round_up(staged, LINE);
}

lowbit_matrix Factor::matrix(size_t i2, size_t i3) const {
    if (weights) return weights->matrix_of(tensor, i2, i3);
    lowbit_matrix raw;
    must(lowbit_matrix_raw(&raw, &form.layout, at<char>(tensor, 0, 0, i2, i3),
                           tensor.ne[1] * row_bytes_of(tensor)));
    return raw;
}

lowbit_matrix Factor::panel(size_t i2, size_t i3, size_t first, size_t rows, char *room) const {
    const size_t row_bytes = row_bytes_of(tensor);
    const char *raw = at<char>(tensor, 0, first, i2, i3);
    if (!has_neighbouring_rows(tensor)) {
        for (size_t row = 0; row < rows; row++)
            std::memcpy(room + row * row_bytes, raw + row * tensor.nb[1], row_bytes);
        raw = room;
    }
    const lowbit_layout layout = Weights::layout_of(tensor, rows);
    lowbit_matrix made;
    must(kernel_for(tensor.type)->runs_raw
             ? lowbit_matrix_raw(&made, &layout, raw, rows * row_bytes)
             : lowbit_matrix_pack(&made, &layout, raw, rows * row_bytes, room + TILE_ROWS * row_bytes,
                                  TILE_ROWS * row_bytes));
    return made;
}

void Factor::multiply(size_t i2, size_t i3, lowbit_tokens tokens, lowbit_outputs outputs, Buffer buffer,
                      size_t part, size_t parts) const {
    const size_t bytes = activation_bytes(buffer.batch);
    if (is_at_hand) {
        const lowbit_matrix whole = matrix(i2, i3);
        return must(lowbit_mul_tokens(&whole, &tokens, &outputs, buffer.own, bytes, part, parts));
    }
    const size_t rows = tensor.ne[1], panels = divide_up(rows, TILE_ROWS);
    const size_t start = panels * part / parts * TILE_ROWS,
                 end = std::min(rows, panels * (part + 1) / parts * TILE_ROWS);
    for (size_t left = start < end ? tokens.batch : 0; left > 0; left -= tokens.batch) {
        tokens.batch = divide_up(left, divide_up(left, std::min(buffer.batch, band_tokens())));
        lowbit_activations activations;
        must(lowbit_prepare_part(&activations, &form.layout, &tokens, buffer.own, bytes, 0, 1));
        for (size_t first = start; first < end; first += TILE_ROWS) {
            const lowbit_matrix some =
                panel(i2, i3, first, std::min(TILE_ROWS, end - first), buffer.own + bytes);
            lowbit_outputs own = outputs;
            own.output += first;
            own.output_len -= first;
            must(lowbit_mul_into(&some, &activations, &own, 0, 1));
        }
        if (left == tokens.batch) return;
        // On to the next band.
        const auto skip = [&](auto *&values, size_t &len, size_t stride, const uint32_t *&listed) {
            if (listed) return void(listed += tokens.batch);
            values += tokens.batch * stride;
            len -= tokens.batch * stride;
        };
        skip(tokens.input, tokens.input_len, tokens.stride, tokens.rows);
        skip(outputs.output, outputs.output_len, outputs.stride, outputs.rows);
    }
}

}  // namespace lowbit
