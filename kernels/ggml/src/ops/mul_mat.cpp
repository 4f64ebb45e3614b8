// MUL_MAT.

#include "lookahead.h"
#include "products.h"

namespace lowbit {
namespace {

// Weights of fewer bytes for each thread are done before threads could agree on who does what.
constexpr size_t SMALL_BYTES = 256 << 10;
// The least tokens for which a thread reads all the weights by itself.
constexpr size_t LEAST_BAND = 24;

// One matrix, and the tokens that it multiplies.
struct Plane {
    const Factor &factor;
    const Tensor &op;
    // The matrix's place in its stack.
    size_t i2, i3;
    const float *input;
    // The bytes from one token to the next.
    size_t stride;
    size_t batch, first_output;

    lowbit_tokens tokens(size_t first, size_t count) const {
        return tokens_of(*op.src[1], input + first * (stride / sizeof(float)), stride, count);
    }

    char *buffer_of(const Thread &thread) const {
        return thread.work + thread.index * factor.thread_bytes(batch);
    }
};

// The matrices of a product, each with tokens that are evenly spaced.
class Planes {
  public:
    Planes(const Factor &factor, const Tensor &op) : factor(factor), op(op), tokens(op.ne[1]) {
        const Tensor &stack = factor.tensor, &input = *op.src[1];
        // Neighbouring planes of the input that meet the same matrix are joined, as a decode's query heads
        // are.
        const bool is_even = input.ne[2] == 1 || tokens == 1 || input.nb[2] == input.nb[1] * tokens;
        if (input.ne[2] > 1 && tokens == 1) stride = input.nb[2];
        if (!is_even || stride < input.ne[0] * sizeof(float)) {
            stride = input.nb[1];
            return;
        }
        joined2 = stack.ne[2] == 1 ? op.ne[2] : op.ne[2] / stack.ne[2];
        if (stack.ne[2] * stack.ne[3] == 1 && input.nb[3] == stride * tokens * joined2) joined3 = op.ne[3];
    }

    size_t batch() const { return tokens * joined2 * joined3; }
    bool is_one() const { return joined2 * joined3 == static_cast<size_t>(op.ne[2] * op.ne[3]); }
    size_t count() const { return is_one() ? 1 : op.ne[2] / joined2 * op.ne[3]; }

    Plane operator[](size_t plane) const {
        if (plane == 0) return {factor, op, 0, 0, at<float>(*op.src[1], 0), stride, batch(), 0};
        const size_t across = op.ne[2] / joined2, i2 = plane % across * joined2, i3 = plane / across;
        const size_t per_matrix2 = op.ne[2] / factor.tensor.ne[2],
                     per_matrix3 = op.ne[3] / factor.tensor.ne[3];
        return {factor, op,      i2 / per_matrix2, i3 / per_matrix3, at<float>(*op.src[1], 0, 0, i2, i3),
                stride, batch(), plane * batch()};
    }

  private:
    const Factor &factor;
    const Tensor &op;
    const size_t tokens;
    size_t stride = op.src[1]->nb[1], joined2 = 1, joined3 = 1;
};

// The thread prepares the tokens for itself, so it waits for no other.
void multiply_apart(const Plane &plane, const Thread &thread, size_t part, size_t parts) {
    plane.factor.multiply(plane.i2, plane.i3, plane.tokens(0, plane.batch),
                          outputs_of(plane.op, plane.first_output), {plane.buffer_of(thread), plane.batch},
                          part, parts);
}

// The threads prepare the batch together, and then share the rows.
void multiply_by_rows(const Plane &plane, const lowbit_matrix &matrix, const Thread &thread) {
    const lowbit_tokens tokens = plane.tokens(0, plane.batch);
    const lowbit_outputs outputs = outputs_of(plane.op, plane.first_output);
    lowbit_activations activations;
    must(lowbit_prepare_part(&activations, &plane.factor.form.layout, &tokens, thread.work,
                             plane.factor.form.activation_bytes(plane.batch), thread.index, thread.count));
    const size_t parts = thread.count * PARTS_PER_THREAD;
    thread.share(parts,
                 [&](size_t part) { must(lowbit_mul_into(&matrix, &activations, &outputs, part, parts)); });
}

// The threads share the tokens, whose prepared form then stays in one core's cache.
void multiply_by_tokens(const Plane &plane, const lowbit_matrix &matrix, const Thread &thread) {
    const size_t bytes = plane.factor.activation_bytes(plane.batch), most = plane.factor.band_tokens();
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
    const Weights &weights = *plane.factor.weights;
    PagedProduct(weights, plane.buffer_of(thread), plane.factor.activation_bytes(plane.batch))
        .run(
            thread,
            [&] { return weights.pager->begin_matrix(weights, *plane.op.src[0], plane.i2, plane.i3); },
            [&](const Piece &) {
                return std::pair(plane.tokens(0, plane.batch), outputs_of(plane.op, plane.first_output));
            });
}

void multiply(const Plane &plane, const Thread &thread) {
    const Tensor &weights = plane.factor.tensor;
    if (thread.count == 1 || !plane.factor.is_at_hand ||
        (plane.batch == 1 && weights.ne[1] * weights.nb[1] < SMALL_BYTES * thread.count)) {
        multiply_apart(plane, thread, thread.index, thread.count);
    } else if (plane.batch < LEAST_BAND * thread.count) {
        multiply_by_rows(plane, plane.factor.matrix(0), thread);
    } else {
        multiply_by_tokens(plane, plane.factor.matrix(0), thread);
    }
}

size_t product_bytes(const Tensor &op, size_t threads) {
    // This also holds a batch that is shared by rows, which has less than a band for each thread.
    const Factor factor(*op.src[0]);
    return threads * factor.thread_bytes(Planes(factor, op).batch());
}

void run_product(const Tensor &op, const Thread &thread) {
    const Factor factor(*op.src[0]);
    look_ahead(factor.tensor, factor.weights);
    const Planes planes(factor, op);
    if (factor.is_paged) {
        for (size_t plane = 0; plane < planes.count(); plane++) multiply_from_file(planes[plane], thread);
    } else if (planes.is_one()) {
        multiply(planes[0], thread);
    } else {
        const size_t parts = divide_up(thread.count * PARTS_PER_THREAD / 2, planes.count());
        thread.share(planes.count() * parts,
                     [&](size_t item) { multiply_apart(planes[item / parts], thread, item % parts, parts); });
    }
}

}  // namespace

bool is_plain_product(const Tensor &op) {
    return has_known_params(op, 2) && is_float_rows(*op.src[1]) && op.type == TYPE_F32 &&
           ggml.is_contiguous(&op);
}

const Operator mul_mat = {[](const Tensor &op) { return !Factor::why_not(op) && is_plain_product(op); },
                          product_bytes, run_product};

}  // namespace lowbit
