// FLASH_ATTN_EXT, on the KV cache as llama.cpp keeps it.

#include <cstring>

#include "operators.h"

namespace lowbit {
namespace {

struct Factors {
    float scale, max_bias, soft_cap;

    explicit Factors(const ggml_tensor &op) : scale(), max_bias(), soft_cap() {
        std::memcpy(&scale, &op.op_params[0], sizeof(float));
        std::memcpy(&max_bias, &op.op_params[1], sizeof(float));
        std::memcpy(&soft_cap, &op.op_params[2], sizeof(float));
    }
};

bool is_in_range(float factor) { return factor >= 1e-9f && factor <= 1e9f; }

bool is_cache(const ggml_tensor &cache) {
    const size_t block = ggml_type_size(cache.type);
    return (cache.type == GGML_TYPE_F16 || cache.type == GGML_TYPE_F32 || cache.type == GGML_TYPE_Q8_0) &&
           cache.nb[0] == block && cache.nb[1] % block == 0 && cache.nb[2] % block == 0;
}

bool is_mask(const ggml_tensor &mask, const ggml_tensor &queries) {
    return mask.type == GGML_TYPE_F16 && ggml_is_contiguous(&mask) &&
           (mask.ne[2] == 1 || mask.ne[2] == queries.ne[2]);
}

// The shape and one thread's scratch, unless the kernel lacks that shape.
bool shape_of(const ggml_tensor &op, lowbit_attention &attention, size_t &bytes) {
    const ggml_tensor &queries = *op.src[0], &keys = *op.src[1];
    const bool exists =
        lowbit_attention_init(&attention, &settings.cpu, queries.ne[2], keys.ne[2], keys.ne[0]) ==
            LOWBIT_OK &&
        lowbit_attention_set_value_size(&attention, op.ne[0]) == LOWBIT_OK &&
        lowbit_attention_scratch_bytes(&attention, keys.ne[1], queries.ne[1], &bytes) == LOWBIT_OK;
    bytes = GGML_PAD(bytes, LINE);
    return exists;
}

bool takes_attention(const ggml_tensor &op) {
    const ggml_tensor &queries = *op.src[0], &keys = *op.src[1], &values = *op.src[2], *mask = op.src[3];
    const Factors factors(op);
    lowbit_attention attention;
    size_t bytes = 0;
    // ALiBi scales the mask for each head, and a sixth source lists the rows of the cache.
    return settings.attention && factors.max_bias == 0 && !op.src[5] && is_in_range(factors.scale) &&
           (factors.soft_cap == 0 || is_in_range(factors.soft_cap)) && is_float_rows(queries) &&
           is_cache(keys) && is_cache(values) && keys.ne[1] > 0 && keys.ne[2] == values.ne[2] &&
           (!mask || is_mask(*mask, queries)) && op.type == GGML_TYPE_F32 && ggml_is_contiguous(&op) &&
           shape_of(op, attention, bytes);
}

size_t attention_bytes(const ggml_tensor &op, size_t threads) {
    lowbit_attention attention;
    size_t bytes = 0;
    shape_of(op, attention, bytes);
    return threads * bytes;
}

// The bytes from the start of one sequence's part of a tensor to the end of it.
size_t sequence_bytes(const ggml_tensor &tensor) {
    return ggml_nbytes(&tensor) - (tensor.ne[3] - 1) * tensor.nb[3];
}

lowbit_cache cache_of(const ggml_tensor &cache, size_t sequence) {
    const auto elements = [&](size_t bytes) {
        return bytes / cache.nb[0] * static_cast<size_t>(ggml_blck_size(cache.type));
    };
    return {at<char>(cache, 0, 0, 0, sequence), sequence_bytes(cache), elements(cache.nb[1]),
            elements(cache.nb[2]), cache.type};
}

lowbit_attention_inputs inputs_of(const ggml_tensor &op, size_t sequence) {
    const ggml_tensor &queries = *op.src[0], &keys = *op.src[1], &values = *op.src[2];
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
    inputs.positions = keys.ne[1];
    inputs.scale = factors.scale;
    inputs.soft_cap = factors.soft_cap;
    inputs.pruning = settings.pruning;
    inputs.pruning_share = settings.pruning_share;
    if (const ggml_tensor *mask = op.src[3]) {
        inputs.mask_f16 = at<uint16_t>(*mask, 0, 0, 0, sequence % mask->ne[3]);
        inputs.mask_len = sequence_bytes(*mask) / sizeof(uint16_t);
        inputs.mask_query_stride = mask->nb[1] / sizeof(uint16_t);
        inputs.mask_head_stride = mask->ne[2] == 1 ? 0 : mask->nb[2] / sizeof(uint16_t);
    }
    if (const ggml_tensor *sinks = op.src[4]) {
        inputs.sinks = at<float>(*sinks, 0);
        inputs.sinks_len = sinks->ne[0];
    }
    return inputs;
}

void attend(const ggml_tensor &op, const Thread &thread) {
    lowbit_attention attention;
    size_t bytes = 0;
    shape_of(op, attention, bytes);
    const auto run = [&](size_t sequence, size_t part, size_t parts) {
        const lowbit_attention_inputs inputs = inputs_of(op, sequence);
        must(lowbit_attention_run(&attention, &inputs, at<float>(op, 0, 0, 0, sequence),
                                  op.nb[3] / sizeof(float), thread.work + thread.index * bytes, bytes, part,
                                  parts, nullptr));
    };
    // A mask makes a batch's parts unequal. More parts of one token would each read the same keys.
    const size_t sequences = op.ne[3], batch = op.ne[2];
    if (batch < 16 || thread.count == 1) {
        for (size_t sequence = 0; sequence < sequences; sequence++) run(sequence, thread.index, thread.count);
    } else {
        const size_t parts = thread.count * PIECES_PER_THREAD;
        thread.share(sequences * parts,
                     [&](size_t item) { run(item / parts, parts - 1 - item % parts, parts); });
    }
}

}  // namespace

const Operator flash_attention = {takes_attention, attention_bytes, attend};

}  // namespace lowbit
