// The layers of hybrid models: SSM_CONV and GATED_DELTA_NET.

#include "rows.h"

namespace lowbit {
namespace {

// The channels that lowbit convolves side by side.
constexpr size_t CHANNELS = 16;

// Whether the first two axes lie side by side.
bool has_dense_planes(const Tensor &tensor) {
    return has_float_rows(tensor) && (tensor.ne[1] == 1 || tensor.nb[1] == tensor.ne[0] * sizeof(float));
}

bool takes_convolution(const Tensor &op) {
    return has_no_more_than(op, 2, 0) && has_dense_planes(op) && has_dense_planes(*op.src[0]) &&
           has_dense_planes(*op.src[1]) && op.src[1]->ne[0] <= LOWBIT_MAX_TAPS;
}

void run_convolution(const Tensor &op, const Thread &thread) {
    const Tensor &input = *op.src[0], &weights = *op.src[1];
    const size_t all = op.ne[0], taps = weights.ne[0];
    const auto [first_group, groups] = thread.part_of(divide_up(all, CHANNELS));
    const size_t first = first_group * CHANNELS, count = std::min(groups * CHANNELS, all - first);
    for (int64_t sequence = 0; groups > 0 && sequence < op.ne[2]; sequence++) {
        must(lowbit_convolve(&settings.cpu, taps, at<float>(weights, 0, first), count * taps,
                             at<float>(input, 0, first, sequence), count * input.ne[0],
                             at<float>(op, first, 0, sequence), all * op.ne[1] - first, all));
    }
}

// The sources of GATED_DELTA_NET. Its one parameter is how many of the last tokens' states it keeps. The
// result is
//
//   | outputs of each sequence | newest state of each | state of each a token earlier | ...
struct DeltaRule {
    const Tensor &queries, &keys, &values, &decays, &betas, &state;
    const size_t size = values.ne[0], heads = values.ne[1], tokens = values.ne[2], sequences = values.ne[3];
    const size_t width = heads * size, state_len = width * size;

    static DeltaRule of(const Tensor &op) {
        return {*op.src[0], *op.src[1], *op.src[2], *op.src[3], *op.src[4], *op.src[5]};
    }

    bool make_layer(lowbit_deltanet &layer, size_t &bytes) const {
        return lowbit_deltanet_init(&layer, &settings.cpu, heads, keys.ne[1], size, size) == LOWBIT_OK &&
               lowbit_deltanet_scratch_bytes(&layer, &bytes) == LOWBIT_OK;
    }

    lowbit_deltanet_inputs inputs(size_t sequence, size_t first, size_t count) const {
        lowbit_deltanet_inputs made{};
        made.struct_size = sizeof made;
        made.grouping = LOWBIT_GROUPING_TILED;
        size_t *stride = made.token_strides;
        const auto take = [&](const Tensor &tensor, const float *&start, size_t &len) {
            start = at<float>(tensor, 0, 0, first, sequence / (sequences / tensor.ne[3]));
            len = (count - 1) * (tensor.nb[2] / sizeof(float)) + tensor.ne[0] * tensor.ne[1];
            return tensor.nb[2] / sizeof(float);
        };
        stride[0] = take(queries, made.queries, made.queries_len);
        stride[1] = take(keys, made.keys, made.keys_len);
        stride[2] = take(values, made.values, made.values_len);
        take(decays, made.log_decays, made.log_decays_len);
        take(betas, made.betas, made.betas_len);
        return made;
    }
};

// Before ggml had the parameter, the layout of the state and the grouping of the heads were still changing.
bool takes_delta_rule(const Tensor &op) {
    if (!has_no_more_than(op, 6, 1) || op.op_params[0] < 1 || !op.src[5]) return false;
    const DeltaRule rule = DeltaRule::of(op);
    const auto is_dense = [](const Tensor &tensor) {
        return tensor.type == TYPE_F32 && ggml.is_contiguous(&tensor);
    };
    lowbit_deltanet layer;
    size_t bytes = 0;
    return has_dense_planes(rule.queries) && has_dense_planes(rule.keys) && has_dense_planes(rule.values) &&
           std::equal(rule.keys.ne, rule.keys.ne + 3, rule.queries.ne) &&
           rule.keys.ne[0] == rule.values.ne[0] && is_dense(rule.decays) && is_dense(rule.betas) &&
           is_dense(rule.state) && is_dense(op) &&
           elements_of(rule.state) == rule.sequences * rule.state_len &&
           elements_of(op) ==
               rule.sequences * (rule.tokens * rule.width + op.op_params[0] * rule.state_len) &&
           rule.make_layer(layer, bytes);
}

size_t delta_rule_bytes(const Tensor &op, size_t threads) {
    lowbit_deltanet layer;
    size_t bytes = 0;
    DeltaRule::of(op).make_layer(layer, bytes);
    return threads * round_up(bytes, LINE);
}

void run_delta_rule(const Tensor &op, const Thread &thread) {
    const DeltaRule rule = DeltaRule::of(op);
    lowbit_deltanet layer;
    size_t bytes = 0;
    rule.make_layer(layer, bytes);
    auto *outputs = static_cast<float *>(op.data);
    const auto *before = static_cast<const float *>(rule.state.data);
    const auto [first_float, floats] = thread.part_of(rule.state_len);
    // The oldest state that is kept takes all tokens up to its own. Each newer one starts as a copy, and
    // takes one.
    for (size_t age = std::min<size_t>(op.op_params[0], rule.tokens), first = 0; age-- > 0;) {
        float *states = outputs + rule.sequences * (rule.tokens * rule.width + age * rule.state_len);
        if (first > 0) thread.barrier();
        for (size_t start = first_float; start < rule.sequences * rule.state_len; start += rule.state_len)
            copied(states + start, before + start, floats);
        thread.barrier();
        const size_t count = rule.tokens - age - first;
        for (size_t sequence = 0; sequence < rule.sequences; sequence++) {
            const lowbit_deltanet_inputs inputs = rule.inputs(sequence, first, count);
            must(lowbit_deltanet_run(&layer, &inputs, states + sequence * rule.state_len, rule.state_len,
                                     outputs + (sequence * rule.tokens + first) * rule.width,
                                     count * rule.width, thread.work + thread.index * round_up(bytes, LINE),
                                     bytes, thread.index, thread.count));
        }
        before = states;
        first += count;
    }
}

}  // namespace

const Operator convolution = {takes_convolution, no_bytes, run_convolution};
const Operator delta_rule = {takes_delta_rule, delta_rule_bytes, run_delta_rule};

}  // namespace lowbit
