// Without flash attention: the MUL_MAT of the transposed V cache by the weights that a softmax has given the
// keys.
//
// A float product adds column `c` to sum `c % 16`, and folds the sums in halves. Turning the 16 sums round
// changes no bit of that, so zeros before and after a query's weights do no harm. Zeros between them would,
// and those are the cells of other sequences. So the keys that some queries see are first copied side by
// side, oldest first:
//
//   weights of query 0   | a 0 0 b 0 0 |        | a b 0 |
//   weights of query 1   | c 0 0 d 0 e |   ->   | c d e |
//
// If that still leaves a query with a gap, the queries are divided.

#include <numeric>

#include "key_order.h"
#include "products.h"
#include "rows.h"

namespace lowbit {
namespace {

// The most rows of weights, each of one query head, that share a copy of the values, and the rows of the
// transposed values that are copied at a time.
constexpr size_t BLOCK = 32, VALUE_ROWS = 16;

// The rows of weights that meet one matrix of values are numbered query by query.
struct Group {
    const Tensor &op;
    const size_t heads = op.ne[2] / op.src[0]->ne[2], rows = heads * op.ne[1], block = std::min(rows, BLOCK);

    Row row(size_t matrix, size_t sequence, size_t index) const {
        return {index / heads, matrix * heads + index % heads, sequence};
    }
};

// Neighbouring keys.
struct Run {
    uint32_t first, count;
};

class Blender {
  public:
    Blender(const Tensor &op, char *work) : group{op}, keys(op.src[0]->ne[0]), end(work) {}

    // The work buffer that it takes.
    static size_t bytes(const Tensor &op) { return reinterpret_cast<uintptr_t>(Blender(op, nullptr).end); }

    // Computes some rows of one matrix's group. `order` lists the keys, unless they are in order.
    void run(size_t matrix, size_t sequence, size_t first, size_t count, const std::vector<int32_t> *order) {
        const Tensor &op = group.op, &values = *op.src[0];
        const auto row = [&](size_t index) { return group.row(matrix, sequence, first + index); };
        std::fill_n(is_seen, keys, 0);
        for (size_t index = 0; index < count; index++) mark(row(index).of(*op.src[1]));
        const size_t len = find_runs(order), size = op.ne[0];
        for (size_t index = 0; index < count; index++) {
            gather(weights + index * len, row(index).of(*op.src[1]), sizeof(float));
            if (count == 1 || !has_gap(weights + index * len, len)) continue;
            run(matrix, sequence, first, count / 2, order);
            return run(matrix, sequence, first + count / 2, count - count / 2, order);
        }
        std::fill_n(sums, count * size, 0.0F);
        if (len > 0)
            multiply(at<char>(values, 0, 0, matrix, sequence / (op.ne[3] / values.ne[3])), count, len);
        for (size_t index = 0; index < count; index++) copied(row(index).of(op), sums + index * size, size);
    }

  private:
    template <class Element>
    Element *take(size_t count) {
        char *start = end;
        end = reinterpret_cast<char *>(reinterpret_cast<uintptr_t>(end) +
                                       round_up(count * sizeof(Element), LINE));  // NOLINT
        return reinterpret_cast<Element *>(start);
    }

    void mark(const float *row) {
        uint8_t *const marks = is_seen;
        for (size_t key = 0, count = keys; key < count; key++) marks[key] |= row[key] != 0;
    }

    // Returns the keys in all runs.
    size_t find_runs(const std::vector<int32_t> *order) {
        size_t len = 0;
        last_run = runs;
        for (size_t index = 0; index < (order ? order->size() : keys); index++) {
            const auto key = static_cast<uint32_t>(order ? (*order)[index] : index);
            if (!is_seen[key]) continue;
            if (len++ == 0 || key != last_run[-1].first + last_run[-1].count) *last_run++ = {key, 0};
            last_run[-1].count++;
        }
        return len;
    }

    void gather(void *to, const void *from, size_t each) const {
        auto *next = static_cast<char *>(to);
        for (const Run *run = runs; run < last_run; next += run++->count * each) {
            const char *start = static_cast<const char *>(from) + run->first * each;
            // Sequences that decode together take turns at the cells.
            run->count *each == 2 ? std::memcpy(next, start, 2) : std::memcpy(next, start, run->count * each);
        }
    }

    static bool has_gap(const float *row, size_t len) {
        while (len > 0 && row[len - 1] == 0) len--;
        const float *first = std::find_if(row, row + len, [](float weight) { return weight != 0; });
        return std::accumulate(first, row + len, 0U,
                               [](unsigned zeros, float weight) { return zeros | (weight == 0); }) != 0;
    }

    void multiply(const char *matrix, size_t count, size_t len) {
        const Tensor &values = *group.op.src[0];
        const size_t size = values.ne[1], each = values.nb[0];
        const lowbit_tokens tokens{sizeof tokens, weights, count * len, len, count, nullptr};
        lowbit_activations activations;
        for (size_t first = 0; first < size; first += VALUE_ROWS) {
            const size_t rows = std::min(VALUE_ROWS, size - first);
            lowbit_layout layout;
            must(lowbit_layout_init(&layout, &settings.cpu, kernel_for(values.type)->name, rows, len));
            if (first == 0)
                must(lowbit_prepare_part(&activations, &layout, &tokens, prepared, prepared_bytes, 0, 1));
            for (size_t row = 0; row < rows; row++)
                gather(panel + row * len * each, matrix + (first + row) * values.nb[1], each);
            lowbit_matrix raw;
            must(lowbit_matrix_raw(&raw, &layout, panel, rows * len * each));
            const lowbit_outputs outputs{sizeof outputs, sums + first, count * size - first, size, nullptr};
            must(lowbit_mul_into(&raw, &activations, &outputs, 0, 1));
        }
    }

    const Group group;
    const size_t keys, prepared_bytes = Form(*group.op.src[0], 1).activation_bytes(group.block);
    // The parts of the work buffer follow each other up to here.
    char *end;
    uint8_t *const is_seen = take<uint8_t>(keys);
    Run *const runs = take<Run>(keys), *last_run = runs;
    float *const weights = take<float>(group.block * keys), *const sums =
                                                                take<float>(group.block * group.op.ne[0]);
    char *const prepared = take<char>(prepared_bytes), *const panel = take<char>(VALUE_ROWS * keys *
                                                                                 group.op.src[0]->nb[0]);
};

bool takes_values(const Tensor &op) {
    const Tensor &values = *op.src[0];
    return op_of(*op.src[1]) == Op::SOFT_MAX && op.src[1]->src[1] && mul_mat.takes(op) &&
           kernel_for(values.type)->block_len == 1 && !weights_under(&values) && values.ne[0] <= INT32_MAX;
}

void run_values(const Tensor &op, const Thread &thread) {
    const Group group{op};
    const KeyOrder *order = KeyOrder::of(*op.src[1]);
    Blender blender(op, thread.work + thread.index * Blender::bytes(op));
    const size_t matrices = op.src[0]->ne[2], blocks = divide_up(group.rows, BLOCK);
    thread.share(op.ne[3] * matrices * blocks, [&](size_t item) {
        const size_t first = item % blocks * BLOCK, sequence = item / blocks / matrices;
        blender.run(item / blocks % matrices, sequence, first, std::min(BLOCK, group.rows - first),
                    order && order->is_shuffled ? &order->lists[sequence].columns : nullptr);
    });
}

}  // namespace

const Operator weighted_values = {
    takes_values, [](const Tensor &op, size_t threads) { return threads * Blender::bytes(op); }, run_values};

}  // namespace lowbit
