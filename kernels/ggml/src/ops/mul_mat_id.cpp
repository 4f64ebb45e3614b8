// MUL_MAT_ID. Each token has a few choices, each of which names an expert and gives one row of the result.
// The row of a choice of NO_EXPERT is zeros.

#include <cstring>
#include <numeric>

#include "lookahead.h"
#include "products.h"

namespace lowbit {
namespace {

// The input has one row for each token, or one for each choice.
size_t input_stride(const Tensor &input) {
    return input.ne[1] == 1 && input.ne[2] > 1 ? input.nb[2] : input.nb[1];
}

// The choices of a batch sorted by expert, at the start of the work buffer.
struct Routes {
    // Where each expert's choices start in the next two lists, and then where the last one's end.
    uint32_t *starts;
    uint32_t *input_rows, *output_rows;

    static size_t bytes(const Tensor &op) {
        return round_up((op.src[0]->ne[2] + 2 + 2 * ggml.nrows(&op)) * sizeof(uint32_t), LINE);
    }

    Routes(const Tensor &op, char *work)
        : starts(reinterpret_cast<uint32_t *>(work)),
          input_rows(starts + op.src[0]->ne[2] + 2),
          output_rows(input_rows + ggml.nrows(&op)) {}

    size_t batch_of(size_t expert) const { return starts[expert + 1] - starts[expert]; }

    // The tokens of one expert, and where its results go.
    std::pair<lowbit_tokens, lowbit_outputs> operands(const Tensor &op, size_t expert) const {
        const Tensor &input = *op.src[1];
        const size_t first = starts[expert];
        return {
            tokens_of(input, at<float>(input, 0), input_stride(input), batch_of(expert), input_rows + first),
            outputs_of(op, 0, output_rows + first)};
    }
};

int32_t expert_of(const Tensor &op, size_t token, size_t choice) {
    const int32_t expert = *at<int32_t>(*op.src[2], choice, token);
    if (expert < NO_EXPERT || expert >= op.src[0]->ne[2])
        fail("there is no expert " + std::to_string(expert));
    return expert;
}

void clear_row(const Tensor &op, size_t row) { std::memset(at<float>(op, 0, row), 0, op.nb[1]); }

// A counting sort, which keeps each expert's output rows ascending.
void sort_choices(const Tensor &op, const Routes &routes) {
    const Tensor &input = *op.src[1];
    const size_t experts = op.src[0]->ne[2], choices = op.ne[1], tokens = op.ne[2];
    const size_t rows_per_token = input.nb[2] / input_stride(input), inputs = input.ne[1];
    // Two places on, the sums are the ends. One place on they are the starts, which filling moves to the
    // ends.
    std::fill_n(routes.starts, experts + 2, 0);
    for (size_t token = 0; token < tokens; token++) {
        for (size_t choice = 0; choice < choices; choice++) {
            const int32_t expert = expert_of(op, token, choice);
            if (expert != NO_EXPERT) routes.starts[expert + 2]++;
        }
    }
    std::partial_sum(routes.starts, routes.starts + experts + 2, routes.starts);
    for (size_t token = 0; token < tokens; token++) {
        for (size_t choice = 0; choice < choices; choice++) {
            const int32_t expert = expert_of(op, token, choice);
            if (expert == NO_EXPERT) {
                clear_row(op, token * choices + choice);
                continue;
            }
            const uint32_t place = routes.starts[expert + 1]++;
            routes.input_rows[place] = token * rows_per_token + choice % inputs;
            routes.output_rows[place] = token * choices + choice;
        }
    }
}

// Each thread has a fixed run of the choices' rows, so none waits for another.
void multiply_one_token(const Tensor &op, const Factor &factor, const Thread &thread, char *buffer) {
    const Tensor &input = *op.src[1];
    const size_t choices = op.ne[1], parts = thread.count / std::gcd(choices, thread.count);
    const size_t items = choices * parts / thread.count;
    const float *prepared = nullptr;
    lowbit_activations activations;
    for (size_t item = thread.index * items; item < (thread.index + 1) * items; item++) {
        const size_t choice = item / parts, part = item % parts;
        const int32_t expert = expert_of(op, 0, choice);
        if (expert == NO_EXPERT) {
            if (part == 0) clear_row(op, choice);
            continue;
        }
        if (const float *row = at<float>(input, 0, choice % input.ne[1]); row != prepared) {
            const lowbit_tokens token = tokens_of(input, row, input.nb[1], 1);
            must(lowbit_prepare_part(&activations, &factor.form.layout, &token, buffer,
                                     factor.activation_bytes(1), 0, 1));
            prepared = row;
        }
        const lowbit_matrix matrix = factor.matrix(expert);
        const lowbit_outputs outputs = outputs_of(op, choice);
        must(lowbit_mul_into(&matrix, &activations, &outputs, part, parts));
    }
}

// Each expert is read once for all its tokens, by whichever thread is free.
void multiply_batch(const Tensor &op, const Factor &factor, const Thread &thread, char *buffer) {
    const Routes routes(op, thread.work);
    if (thread.index == 0) sort_choices(op, routes);
    const size_t experts = op.src[0]->ne[2], busy = std::min<size_t>(experts, ggml.nrows(&op));
    const size_t parts = thread.count == 1 ? 1 : (thread.count * PARTS_PER_THREAD + busy - 1) / busy;
    thread.share(experts * parts, [&](size_t item) {
        const size_t expert = item / parts;
        if (routes.batch_of(expert) == 0) return;
        const auto [tokens, outputs] = routes.operands(op, expert);
        factor.multiply(expert, 0, tokens, outputs, {buffer, static_cast<size_t>(op.ne[2])}, item % parts,
                        parts);
    });
}

// Each piece of a chosen expert is multiplied by all that expert's tokens, as soon as the pager has it.
void multiply_paged(const Tensor &op, const Factor &factor, const Thread &thread, char *buffer) {
    const Weights &weights = *factor.weights;
    const Routes routes(op, thread.work);
    const auto begin = [&] {
        sort_choices(op, routes);
        std::vector<uint32_t> chosen;
        for (uint32_t expert = 0; expert < op.src[0]->ne[2]; expert++) {
            if (routes.batch_of(expert) > 0) chosen.push_back(expert);
        }
        return weights.pager->begin_experts(weights, op, chosen);
    };
    PagedProduct(weights, buffer, factor.activation_bytes(op.ne[2]))
        .run(thread, begin, [&](const Piece &piece) { return routes.operands(op, piece.expert); });
}

size_t experts_bytes(const Tensor &op, size_t threads) {
    return Routes::bytes(op) + threads * Factor(*op.src[0]).thread_bytes(op.ne[2]);
}

void run_experts(const Tensor &op, const Thread &thread) {
    const Factor factor(*op.src[0]);
    look_ahead(factor.tensor, factor.weights);
    char *buffer = thread.work + Routes::bytes(op) + thread.index * factor.thread_bytes(op.ne[2]);
    const auto way = factor.is_paged                      ? multiply_paged
                     : op.ne[2] == 1 && factor.is_at_hand ? multiply_one_token
                                                          : multiply_batch;
    way(op, factor, thread, buffer);
}

}  // namespace

bool is_plain_mixture(const Tensor &op) {
    const Tensor &input = *op.src[1];
    const size_t stride = input_stride(input);
    // Every row of the input is a whole number of strides from the first, and has a 32-bit index.
    return has_known_params(op, 3) && is_float_rows(input) && stride >= input.ne[0] * sizeof(float) &&
           (op.ne[2] == 1 || input.nb[2] % stride == 0) && ggml.nbytes(&input) / stride < INT32_MAX &&
           ggml.nrows(&op) < INT32_MAX && op.src[2]->type == TYPE_I32 && op.type == TYPE_F32 &&
           ggml.is_contiguous(&op);
}

const Operator mul_mat_id = {[](const Tensor &op) { return !Factor::why_not(op) && is_plain_mixture(op); },
                             experts_bytes, run_experts};

}  // namespace lowbit
