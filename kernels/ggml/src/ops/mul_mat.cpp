// MUL_MAT.

#include "products.h"

namespace lowbit {
namespace {

// Weights of fewer bytes for each thread are done before threads could agree on who does what.
constexpr size_t SMALL_BYTES = 256 << 10;
// The least tokens for which a thread reads all the weights by itself.
constexpr size_t LEAST_BAND = 24;

// One matrix, and the tokens that it multiplies.
struct Plane {
    const Weights &weights;
    const Tensor &op;
    // The matrix's place in its stack.
    size_t i2, i3;
    const float *input;
    size_t batch, first_output;

    lowbit_tokens tokens(size_t first, size_t count) const {
        const size_t stride = op.src[1]->nb[1];
        return tokens_of(*op.src[1], input + first * (stride / sizeof(float)), stride, count);
    }
};

size_t own_bytes(const Weights &weights, size_t batch) {
    return weights.activation_bytes(std::min(batch, band_tokens(weights)));
}

// Each thread prepares the few tokens for itself and has fixed rows, so none waits for another.
void multiply_apart(const Plane &plane, const lowbit_matrix &matrix, const Thread &thread) {
    const size_t bytes = own_bytes(plane.weights, plane.batch);
    const lowbit_tokens tokens = plane.tokens(0, plane.batch);
    const lowbit_outputs outputs = outputs_of(plane.op, plane.first_output);
    must(lowbit_mul_tokens(&matrix, &tokens, &outputs, thread.work + thread.index * bytes, bytes,
                           thread.index, thread.count));
}

// The threads prepare the batch together, and then share the rows.
void multiply_by_rows(const Plane &plane, const lowbit_matrix &matrix, const Thread &thread) {
    const lowbit_tokens tokens = plane.tokens(0, plane.batch);
    const lowbit_outputs outputs = outputs_of(plane.op, plane.first_output);
    lowbit_activations activations;
    must(lowbit_prepare_part(&activations, &plane.weights.layout, &tokens, thread.work,
                             plane.weights.activation_bytes(plane.batch), thread.index, thread.count));
    const size_t parts = thread.count * PARTS_PER_THREAD;
    thread.share(parts,
                 [&](size_t part) { must(lowbit_mul_into(&matrix, &activations, &outputs, part, parts)); });
}

// The threads share the tokens, whose prepared form then stays in one core's cache.
void multiply_by_tokens(const Plane &plane, const lowbit_matrix &matrix, const Thread &thread) {
    const size_t bytes = own_bytes(plane.weights, plane.batch), most = band_tokens(plane.weights);
    // The batch is cut into equal shares, one for each thread, and every share into `rounds` bands. Loops
    // take 4, 6 or 8 tokens at once, and any that are left over cost another pass over the weights. So all
    // but the last band of a share are whole groups.
    const size_t group = most < 48 ? 8 : 24, share = round_up(divide_up(plane.batch, thread.count), 8);
    const size_t groups = divide_up(share, group), rounds = divide_up(groups, most / group);
    thread.share(rounds * thread.count, [&](size_t band) {
        const auto start = [&](size_t round) {
            const size_t within = std::min(share, divide_up(groups * round, rounds) * group);
            return std::min(plane.batch, band % thread.count * share + within);
        };
        const size_t first = start(band / thread.count), count = start(band / thread.count + 1) - first;
        if (count == 0) return;
        const lowbit_tokens tokens = plane.tokens(first, count);
        const lowbit_outputs outputs = outputs_of(plane.op, plane.first_output + first);
        must(lowbit_mul_tokens(&matrix, &tokens, &outputs, thread.work + thread.index * bytes, bytes, 0, 1));
    });
}

void multiply_from_file(const Plane &plane, const Thread &thread) {
    const Weights &weights = plane.weights;
    const size_t bytes = own_bytes(weights, plane.batch);
    PagedProduct(weights, thread.work + thread.index * PagedProduct::thread_bytes(weights, bytes), bytes)
        .run(
            thread,
            [&] { return weights.pager->begin_matrix(weights, *plane.op.src[0], plane.i2, plane.i3); },
            [&](const Piece &) {
                return std::pair(plane.tokens(0, plane.batch), outputs_of(plane.op, plane.first_output));
            });
}

void multiply(const Plane &plane, const Thread &thread) {
    if (plane.weights.pager) return multiply_from_file(plane, thread);
    const Tensor &weights = *plane.op.src[0];
    const lowbit_matrix matrix = plane.weights.matrix_of(weights, plane.i2, plane.i3);
    if (thread.count == 1 ||
        (plane.batch == 1 && weights.ne[1] * weights.nb[1] < SMALL_BYTES * thread.count)) {
        multiply_apart(plane, matrix, thread);
    } else if (plane.batch < LEAST_BAND * thread.count) {
        multiply_by_rows(plane, matrix, thread);
    } else {
        multiply_by_tokens(plane, matrix, thread);
    }
}

// Whether one matrix meets all the tokens, and these are evenly spaced.
bool is_one_plane(const Tensor &op) {
    const Tensor &input = *op.src[1];
    return op.src[0]->ne[2] * op.src[0]->ne[3] == 1 &&
           (input.ne[2] == 1 || input.nb[2] == input.nb[1] * input.ne[1]) &&
           (input.ne[3] == 1 || input.nb[3] == input.nb[1] * input.ne[1] * input.ne[2]);
}

bool takes_product(const Tensor &op) {
    return has_known_params(op, 2) && is_float_rows(*op.src[1]) && op.type == TYPE_F32 &&
           ggml.is_contiguous(&op);
}

size_t product_bytes(const Tensor &op, size_t threads) {
    // This also holds a batch that is shared by rows, which has less than a band for each thread.
    const Weights &weights = *weights_under(op.src[0]);
    return threads * PagedProduct::thread_bytes(
                         weights, own_bytes(weights, is_one_plane(op) ? ggml.nrows(&op) : op.ne[1]));
}

void run_product(const Tensor &op, const Thread &thread) {
    const Tensor &stack = *op.src[0], &input = *op.src[1];
    const Weights &weights = *weights_under(&stack);
    if (is_one_plane(op)) {
        return multiply({weights, op, 0, 0, at<float>(input, 0), static_cast<size_t>(ggml.nrows(&op)), 0},
                        thread);
    }
    const size_t batch = op.ne[1];
    for (int64_t plane = 0; plane < op.ne[2] * op.ne[3]; plane++) {
        // The last plane's buffer and counter are about to be used again.
        if (plane > 0) thread.barrier();
        const size_t i2 = plane % op.ne[2], i3 = plane / op.ne[2];
        const size_t per_matrix2 = op.ne[2] / stack.ne[2], per_matrix3 = op.ne[3] / stack.ne[3];
        multiply({weights, op, i2 / per_matrix2, i3 / per_matrix3, at<float>(input, 0, 0, i2, i3), batch,
                  static_cast<size_t>(plane) * batch},
                 thread);
    }
}

}  // namespace

const Operator mul_mat = {takes_product, product_bytes, run_product};

}  // namespace lowbit
