// FLASH_ATTN_EXT, on the KV cache as llama.cpp keeps it.

#include <cstring>
#include <iterator>
#include <utility>

#include "key_order.h"
#include "operators.h"

namespace lowbit {
namespace {

// Where keys are out of order, the queries that are computed at a time.
constexpr size_t BAND_QUERIES = 32;

struct Factors {
    float scale, max_bias, soft_cap;

    explicit Factors(const Tensor &op)
        : scale(float_param(op, 0)), max_bias(float_param(op, 1)), soft_cap(float_param(op, 2)) {}
};

bool is_in_range(float factor) { return factor >= 1e-9f && factor <= 1e9f; }

// Forks of ggml have given the same numbers to other types, so the names are compared too.
bool is_cache_type(int type) {
    static constexpr std::pair<uint32_t, const char *> TYPES[] = {
        {LOWBIT_TYPE_F16, "f16"},   {LOWBIT_TYPE_F32, "f32"},         {LOWBIT_TYPE_Q8_0, "q8_0"},
        {LOWBIT_TYPE_BF16, "bf16"}, {LOWBIT_TYPE_F8_E4M3, "f8_e4m3"}, {LOWBIT_TYPE_Q4_0, "q4_0"},
        {LOWBIT_TYPE_Q4_1, "q4_1"}, {LOWBIT_TYPE_IQ4_NL, "iq4_nl"},   {LOWBIT_TYPE_Q5_0, "q5_0"},
        {LOWBIT_TYPE_Q5_1, "q5_1"}};
    // This one is every graph's, and the probe has seen it.
    return type == TYPE_F16 || std::any_of(std::begin(TYPES), std::end(TYPES), [&](const auto &known) {
               return known.first == static_cast<uint32_t>(type) &&
                      std::strcmp(known.second, ggml.type_name(type)) == 0;
           });
}

bool has_whole_blocks(const Tensor &cache) {
    const size_t block = ggml.type_size(cache.type);
    return cache.nb[0] == block && cache.nb[1] % block == 0 && cache.nb[2] % block == 0;
}

// A unified cache gives each sequence a list of its rows, as the sixth source.
bool is_list(const Tensor &rows, const Tensor &queries) {
    return rows.type == TYPE_I32 && ggml.is_contiguous(&rows) && ggml.nrows(&rows) == queries.ne[3];
}

size_t positions_of(const Tensor &op) { return op.src[5] ? op.src[5]->ne[0] : op.src[1]->ne[1]; }

bool is_mask(const Tensor &mask, const Tensor &op) {
    const Tensor &queries = *op.src[0];
    return mask.type == TYPE_F16 && static_cast<size_t>(mask.ne[0]) >= positions_of(op) &&
           mask.ne[1] >= queries.ne[1] && ggml.is_contiguous(&mask) &&
           (mask.ne[2] == 1 || mask.ne[2] == queries.ne[2]);
}

// The shape and one thread's scratch, unless the kernel lacks that shape.
bool shape_of(const Tensor &op, lowbit_attention &attention, size_t &bytes) {
    const Tensor &queries = *op.src[0], &keys = *op.src[1];
    const bool exists =
        lowbit_attention_init(&attention, &settings.cpu, queries.ne[2], keys.ne[2], keys.ne[0]) ==
            LOWBIT_OK &&
        lowbit_attention_set_value_size(&attention, op.ne[0]) == LOWBIT_OK &&
        lowbit_attention_scratch_bytes(&attention, positions_of(op), queries.ne[1], &bytes) == LOWBIT_OK;
    bytes = round_up(bytes, LINE);
    return exists;
}

// A thread's copy of a band of the mask, in the order of the keys.
size_t band_bytes(const Tensor &op) {
    return round_up(std::min<size_t>(op.ne[2], BAND_QUERIES) * positions_of(op) * sizeof(uint16_t), LINE);
}

size_t attention_bytes(const Tensor &op, size_t threads) {
    lowbit_attention attention;
    size_t bytes = 0;
    shape_of(op, attention, bytes);
    return threads * (bytes + band_bytes(op));
}

// The bytes from the start of one sequence's part of a tensor to the end of it.
size_t sequence_bytes(const Tensor &tensor) {
    return ggml.nbytes(&tensor) - (tensor.ne[3] - 1) * tensor.nb[3];
}

lowbit_cache cache_of(const Tensor &cache, size_t sequence) {
    const auto elements = [&](size_t bytes) {
        return bytes / cache.nb[0] * static_cast<size_t>(ggml.blck_size(cache.type));
    };
    return {at<char>(cache, 0, 0, 0, sequence), sequence_bytes(cache), elements(cache.nb[1]),
            elements(cache.nb[2]), static_cast<uint32_t>(cache.type)};
}

lowbit_attention_inputs inputs_of(const Tensor &op, size_t sequence) {
    const Tensor &queries = *op.src[0], &keys = *op.src[1], &values = *op.src[2];
    const Factors factors(op);
    lowbit_attention_inputs inputs{};
    inputs.struct_size = sizeof inputs;
    inputs.queries = at<float>(queries, 0, 0, 0, sequence);
    inputs.queries_len = sequence_bytes(queries) / sizeof(float);
    inputs.batch = queries.ne[1];
    for (size_t axis : {0, 1}) {
        inputs.query_strides[axis] = queries.nb[1 + axis] / sizeof(float);
        inputs.output_strides[axis] = op.nb[2 - axis] / sizeof(float);
    }
    inputs.keys = cache_of(keys, sequence / (queries.ne[3] / keys.ne[3]));
    inputs.values = cache_of(values, sequence / (queries.ne[3] / values.ne[3]));
    inputs.positions = positions_of(op);
    if (const Tensor *rows = op.src[5]) {
        inputs.rows = at<int32_t>(*rows, 0, sequence);
        inputs.rows_len = inputs.positions;
    }
    inputs.scale = factors.scale;
    inputs.soft_cap = factors.soft_cap;
    inputs.pruning = settings.pruning;
    inputs.pruning_share = settings.pruning_share;
    if (const Tensor *mask = op.src[3]) {
        inputs.mask_f16 = at<uint16_t>(*mask, 0, 0, 0, sequence % mask->ne[3]);
        inputs.mask_len = sequence_bytes(*mask) / sizeof(uint16_t);
        inputs.mask_query_stride = mask->nb[1] / sizeof(uint16_t);
        inputs.mask_head_stride = mask->ne[2] == 1 ? 0 : mask->nb[2] / sizeof(uint16_t);
    }
    if (const Tensor *sinks = op.src[4]) {
        inputs.sinks = at<float>(*sinks, 0);
        inputs.sinks_len = sinks->ne[0];
    }
    return inputs;
}

// Gives `run` the inputs of each band of queries, with the keys listed from the oldest to the newest.
template <class Run>
void in_order(const Tensor &op, size_t sequence, const KeyOrder::List &list, uint16_t *mask, Run run) {
    const lowbit_attention_inputs all = inputs_of(op, sequence);
    const size_t keys = list.rows.size();
    for (size_t first = 0; first < all.batch; first += BAND_QUERIES) {
        lowbit_attention_inputs band = all;
        band.batch = std::min(BAND_QUERIES, all.batch - first);
        band.queries += first * all.query_strides[0];
        band.queries_len -= first * all.query_strides[0];
        band.rows = list.rows.data();
        band.positions = band.rows_len = band.mask_query_stride = keys;
        band.mask_f16 = mask;
        band.mask_len = band.batch * keys;
        for (size_t query = 0; query < band.batch; query++) {
            const uint16_t *biases = all.mask_f16 + (first + query) * all.mask_query_stride;
            std::transform(list.columns.begin(), list.columns.end(), mask + query * keys,
                           [&](int32_t column) { return biases[column]; });
        }
        run(band, first);
    }
}

void attend(const Tensor &op, const Thread &thread) {
    lowbit_attention attention;
    size_t bytes = 0;
    shape_of(op, attention, bytes);
    const auto compute = [&](const lowbit_attention_inputs &inputs, size_t first, size_t sequence,
                             size_t part, size_t parts) {
        must(lowbit_attention_run(&attention, &inputs, at<float>(op, 0, 0, first, sequence),
                                  (op.nb[3] - first * op.nb[2]) / sizeof(float),
                                  thread.work + thread.index * bytes, bytes, part, parts, nullptr));
    };
    const auto run = [&](size_t sequence, size_t part, size_t parts) {
        compute(inputs_of(op, sequence), 0, sequence, part, parts);
    };

    KeyOrder *order = KeyOrder::of(op);
    if (order && order->is_led_by(op)) {
        if (thread.index == 0) order->update();
        thread.barrier();
    }
    if (order && order->is_shuffled) {
        auto *mask =
            reinterpret_cast<uint16_t *>(thread.work + thread.count * bytes + thread.index * band_bytes(op));
        for (size_t sequence = 0; sequence < order->lists.size(); sequence++) {
            in_order(op, sequence, order->lists[sequence], mask,
                     [&](const lowbit_attention_inputs &band, size_t first) {
                         compute(band, first, sequence, thread.index, thread.count);
                     });
        }
        return;
    }
    // A mask makes a batch's parts unequal. More parts of one token would each read the same keys.
    const size_t sequences = op.ne[3], batch = op.ne[2];
    if (batch < 16 || thread.count == 1) {
        for (size_t sequence = 0; sequence < sequences; sequence++) run(sequence, thread.index, thread.count);
    } else {
        const size_t parts = thread.count * PARTS_PER_THREAD;
        thread.share(sequences * parts,
                     [&](size_t item) { run(item / parts, parts - 1 - item % parts, parts); });
    }
}

}  // namespace

const char *why_not_attention(const Tensor &op) {
    const Tensor &queries = *op.src[0], &keys = *op.src[1], &values = *op.src[2];
    const Tensor *mask = op.src[3], *rows = op.src[5];
    const Factors factors(op);
    if (!settings.attention) return "LOWBIT_ATTENTION is off";
    // After the factors come the precision of the sums, and a bound on the visible keys that is only a hint.
    if (!has_no_more_than(op, ggml.lists_rows ? 6 : 5, 5) || !allows_f32_sums(op.op_params[3]))
        return "it has a source or a parameter that lowbit does not know";
    if (factors.max_bias != 0) return "lowbit has no ALiBi";
    if (!is_cache_type(keys.type) || !is_cache_type(values.type)) return "lowbit lacks the type of its cache";
    lowbit_attention attention;
    size_t bytes = 0;
    if (!shape_of(op, attention, bytes)) return "its heads or its cache are beyond lowbit's limits";
    const bool is_plain =
        is_in_range(factors.scale) && (factors.soft_cap == 0 || is_in_range(factors.soft_cap)) &&
        is_float_rows(queries) && has_whole_blocks(keys) && has_whole_blocks(values) &&
        positions_of(op) > 0 && keys.ne[2] == values.ne[2] && (!mask || is_mask(*mask, op)) &&
        (!rows || is_list(*rows, queries)) && op.type == TYPE_F32 && ggml.is_contiguous(&op);
    return is_plain ? nullptr : "lowbit lacks its layout or its scale";
}

const Operator flash_attention = {[](const Tensor &op) { return !why_not_attention(op); }, attention_bytes,
                                  attend};

}  // namespace lowbit
