// The graphs that are computed with and without the plug-in.

#include "graph.h"

namespace {

constexpr int64_t COLS = 512, ROWS = 70, EXPERTS = 5;

ggml_tensor *product(Graph &graph, ggml_type type, ggml_tensor *input, int64_t stacked = 1) {
    return ggml_mul_mat(graph.context(), graph.weights(type, input->ne[0], ROWS, stacked), input);
}

// The ids are a view, as a top-k's are. A token may name an expert twice, and the last gets no token.
ggml_tensor *experts(Graph &graph, ggml_type type, ggml_tensor *input, int64_t slots,
                     bool with_gaps = false) {
    const int64_t tokens = input->ne[2];
    std::vector<int32_t> ids((slots + 1) * tokens);
    for (int32_t &id : ids) id = graph.below(EXPERTS - 1);
    for (size_t at = 1; with_gaps && at < ids.size(); at += 5) ids[at] = -1;
    ggml_tensor *all =
        graph.with(ggml_new_tensor_2d(graph.context(), GGML_TYPE_I32, slots + 1, tokens), bytes_of(ids));
    return ggml_mul_mat_id(graph.context(), graph.weights(type, input->ne[0], 33, EXPERTS), input,
                           ggml_view_2d(graph.context(), all, slots, tokens, all->nb[1], 0));
}

ggml_tensor *lookup(Graph &graph, ggml_type type, int64_t stacked) {
    std::vector<int32_t> ids(7 * stacked, ROWS - 1);
    for (size_t at = 1; at < ids.size(); at++) ids[at] = graph.below(ROWS);
    return ggml_get_rows(
        graph.context(), graph.weights(type, COLS, ROWS, stacked),
        graph.with(ggml_new_tensor_2d(graph.context(), GGML_TYPE_I32, 7, stacked), bytes_of(ids)));
}

void add_format(std::vector<Case> &cases, ggml_type type) {
    const auto add = [&](const char *name, By by, auto build) {
        cases.push_back({std::string(ggml_type_name(type)) + ", " + name, by, build});
    };
    const bool is_floats = ggml_blck_size(type) == 1;
    const By by_lowbit = is_floats ? By::LOWBIT_UNPACKED : By::LOWBIT;
    add("one token", by_lowbit, [=](Graph &graph) { return product(graph, type, graph.input(COLS)); });
    add("a few tokens", by_lowbit, [=](Graph &graph) { return product(graph, type, graph.input(COLS, 9)); });
    add("experts, one token", by_lowbit,
        [=](Graph &graph) { return experts(graph, type, graph.input(256), 3); });
    add("experts, a batch", by_lowbit,
        [=](Graph &graph) { return experts(graph, type, graph.input(256, 2, 9), 2); });
    add("lookup", is_floats ? By::GGML : By::LOWBIT_EXACTLY,
        [=](Graph &graph) { return lookup(graph, type, 1); });
}

void add_shapes(std::vector<Case> &cases) {
    constexpr ggml_type TYPE = GGML_TYPE_Q2_K;
    const auto add = [&](const char *name, By by, auto build) { cases.push_back({name, by, build}); };
    add("a long batch", By::LOWBIT, [](Graph &graph) { return product(graph, TYPE, graph.input(256, 151)); });
    add("a large matrix", By::LOWBIT, [](Graph &graph) {
        return ggml_mul_mat(graph.context(), graph.weights(GGML_TYPE_Q8_0, 512, 1500), graph.input(512));
    });
    add("outliers", By::LOWBIT, [](Graph &graph) {
        // ggml rounds these exactly. Without protection, the table kernel would be far off.
        Floats values(4 * COLS);
        for (size_t at = 0; at < values.size(); at++)
            values[at] = at % 256 == 9 ? 127 : std::round(graph.noise() * 1.4f);
        ggml_tensor *input =
            graph.with(ggml_new_tensor_2d(graph.context(), GGML_TYPE_F32, COLS, 4), bytes_of(values));
        return product(graph, TYPE, input);
    });
    add("several sequences", By::LOWBIT,
        [](Graph &graph) { return product(graph, TYPE, graph.input(256, 2, 3, 2)); });
    add("a broadcast", By::LOWBIT,
        [](Graph &graph) { return product(graph, TYPE, graph.input(256, 3, 4, 2), 2); });
    add("permuted tokens", By::LOWBIT, [](Graph &graph) {
        return product(graph, TYPE, ggml_permute(graph.context(), graph.input(256, 2, 3), 0, 2, 1, 3));
    });
    add("tokens with gaps", By::LOWBIT, [](Graph &graph) {
        ggml_tensor *wide = graph.input(259, 5);
        return product(graph, TYPE,
                       ggml_view_2d(graph.context(), wide, 256, 5, wide->nb[1], 3 * sizeof(float)));
    });
    add("a LoRA", By::LOWBIT, [](Graph &graph) {
        ggml_context *context = graph.context();
        ggml_tensor *input = graph.input(256, 3), *low = ggml_mul_mat(context, graph.input(256, 4), input);
        return ggml_add(context, product(graph, TYPE, input),
                        ggml_mul_mat(context, graph.input(4, ROWS), low));
    });
    add("experts with one input for a token", By::LOWBIT,
        [](Graph &graph) { return experts(graph, TYPE, graph.input(256, 1, 70), 3); });
    add("experts with an input for each slot", By::LOWBIT,
        [](Graph &graph) { return experts(graph, TYPE, graph.input(256, 4), 4); });
    // Only from ggml 1.0 on can a slot be empty.
    for (const int64_t tokens : {1, 6}) {
        if (ggml_version()[0] == '0') break;
        add("empty slots", By::LOWBIT,
            [=](Graph &graph) { return experts(graph, TYPE, graph.input(256, 1, tokens), 3, true); });
    }
    add("a stacked lookup", By::LOWBIT_EXACTLY, [](Graph &graph) { return lookup(graph, TYPE, 2); });

    add("a view of whole rows", By::LOWBIT, [](Graph &graph) {
        ggml_tensor *all = graph.weights(TYPE, COLS, ROWS);
        ggml_tensor *some = ggml_view_2d(graph.context(), all, COLS, 37, all->nb[1], 3 * all->nb[1]);
        return ggml_mul_mat(graph.context(), some, graph.input(COLS, 2));
    });
    add("a matrix reshaped to a stack", By::LOWBIT, [](Graph &graph) {
        ggml_tensor *stack = ggml_reshape_4d(graph.context(), graph.weights(TYPE, COLS, ROWS), COLS, 7, 5, 2);
        return ggml_mul_mat(graph.context(), stack, graph.input(COLS, 2, 5, 2));
    });
    add("the second half of each expert", By::LOWBIT, [](Graph &graph) {
        ggml_tensor *all = graph.weights(TYPE, 256, 66, EXPERTS);
        ggml_tensor *halves =
            ggml_view_3d(graph.context(), all, 256, 33, EXPERTS, all->nb[1], all->nb[2], 33 * all->nb[1]);
        const std::vector<int32_t> ids = {4, 0, 2, 4};
        return ggml_mul_mat_id(
            graph.context(), halves, graph.input(256, 1, 2),
            graph.with(ggml_new_tensor_2d(graph.context(), GGML_TYPE_I32, 2, 2), bytes_of(ids)));
    });
    add("a view of parts of rows", By::LOWBIT_UNPACKED, [](Graph &graph) {
        ggml_tensor *all = graph.weights(TYPE, COLS, ROWS);
        ggml_tensor *some = ggml_view_2d(graph.context(), all, 256, 9, 2 * all->nb[1], 3 * all->nb[1]);
        return ggml_mul_mat(graph.context(), some, graph.input(256, 2));
    });
    add("a cast of the weights", By::GGML, [](Graph &graph) {
        return ggml_cast(graph.context(), graph.weights(TYPE, COLS, ROWS), GGML_TYPE_F32);
    });
    add("tokens that are not floats", By::GGML, [](Graph &graph) {
        return product(graph, GGML_TYPE_Q8_0, graph.input(COLS, 2, 1, 1, GGML_TYPE_Q8_0));
    });
    add("a parameter from a later ggml", By::GGML, [](Graph &graph) {
        ggml_tensor *result = product(graph, TYPE, graph.input(COLS));
        result->op_params[9] = 1;
        return result;
    });
    add("a source from a later ggml", By::GGML, [](Graph &graph) {
        ggml_tensor *result = product(graph, TYPE, graph.input(COLS));
        result->src[2] = graph.input(ROWS);
        return result;
    });
    if (NO_KERNEL < GGML_TYPE_COUNT) {
        add("weights without a kernel", By::GGML,
            [](Graph &graph) { return product(graph, NO_KERNEL, graph.input(64, 2)); });
    }
    add("a long batch for weights in ggml's buffer", By::LOWBIT_UNPACKED, [](Graph &graph) {
        return ggml_mul_mat(graph.context(), graph.input(256, 130, 1, 1, TYPE), graph.input(256, 101));
    });
    add("experts in ggml's buffer", By::LOWBIT_UNPACKED, [](Graph &graph) {
        const std::vector<int32_t> ids(100, 1);
        return ggml_mul_mat_id(
            graph.context(), graph.input(256, 9, 2, 1, TYPE), graph.input(256, 1, 100),
            graph.with(ggml_new_tensor_2d(graph.context(), GGML_TYPE_I32, 1, 100), bytes_of(ids)));
    });
    add("floats of any length", By::LOWBIT_UNPACKED,
        [](Graph &graph) { return product(graph, GGML_TYPE_F16, graph.input(37, 60)); });
}

struct Attention {
    int64_t batch = 1, key_size = 64, value_size = 64, sequences = 1, mask_heads = 1;
    ggml_type key_type = GGML_TYPE_F16, value_type = GGML_TYPE_F16;
    float max_bias = 0, soft_cap = 0;
    // A later ggml might set these.
    int unknown_param = 0;
    bool unknown_source = false;
    bool sinks = false, listed = false, shared = false;

    // As in llama.cpp, the heads of a position lie together, and the cache is longer than what is visible.
    ggml_tensor *operator()(Graph &graph) const {
        constexpr int64_t HEADS = 4, KV_HEADS = 2, POSITIONS = 96, FILLED = 41;
        ggml_context *context = graph.context();
        const auto by_head = [&](int64_t size, int64_t heads, int64_t rows, ggml_type type, int64_t streams) {
            return ggml_permute(context, graph.input(size, heads, rows, streams, type), 0, 2, 1, 3);
        };
        ggml_tensor *queries = by_head(key_size, HEADS, batch, GGML_TYPE_F32, sequences), *mask = nullptr;
        ggml_tensor *keys = by_head(key_size, KV_HEADS, POSITIONS, key_type, listed ? 1 : sequences);
        ggml_tensor *values = by_head(value_size, KV_HEADS, POSITIONS, value_type, listed ? 1 : sequences);
        if (mask_heads > 0) {
            mask = ggml_new_tensor_4d(context, GGML_TYPE_F16, POSITIONS, batch, mask_heads, sequences);
            std::vector<ggml_fp16_t> biases(ggml_nelements(mask));
            for (int64_t at = 0; at < ggml_nelements(mask); at++) {
                const int64_t position = at % POSITIONS, query = at / POSITIONS % batch;
                const bool hidden =
                    position > FILLED - batch + query || (shared && position % 4 != query % 4);
                biases[at] = ggml_fp32_to_fp16(hidden ? -INFINITY : graph.noise());
            }
            graph.with(mask, bytes_of(biases));
        }
        ggml_tensor *result = nullptr;
#ifdef LISTS_ROWS
        if (listed) {
            // Each sequence has rows of its own, and then padding.
            std::vector<int32_t> rows(POSITIONS * sequences, -1);
            for (size_t at = 0; at < rows.size(); at++) {
                if (at % POSITIONS < FILLED + 1) rows[at] = graph.below(POSITIONS);
            }
            ggml_tensor *list =
                graph.with(ggml_new_tensor_2d(context, GGML_TYPE_I32, POSITIONS, sequences), bytes_of(rows));
            result = ggml_flash_attn_ext_rows(context, queries, keys, values, mask, list, 0.5f, max_bias,
                                              soft_cap);
        }
#endif
        if (!result)
            result = ggml_flash_attn_ext(context, queries, keys, values, mask, 0.5f, max_bias, soft_cap);
        result->op_params[7] = unknown_param;
        if (unknown_source) result->src[6] = graph.input(4);
        if (sinks) ggml_flash_attn_ext_add_sinks(result, ggml_scale(context, graph.input(HEADS), 5));
        return result;
    }
};

void add_attention(std::vector<Case> &cases) {
    const auto add = [&](const std::string &name, By by, auto change) {
        Attention attention;
        change(attention);
        cases.push_back({"attention, " + name, by, attention});
    };
    add("one token", By::LOWBIT, [](Attention &) {});
    add("a batch", By::LOWBIT, [](Attention &it) { it.batch = 19, it.sequences = 2; });
    add("no mask", By::LOWBIT,
        [](Attention &it) { it.batch = 2, it.mask_heads = 0, it.key_type = it.value_type = GGML_TYPE_F32; });
    add("a mask for each head", By::LOWBIT,
        [](Attention &it) { it.batch = 3, it.mask_heads = 4, it.sequences = 2; });
    // The last is F8_E4M3, which older versions lack.
    for (const int number : {0, 2, 3, 6, 7, 8, 20, 30, 43}) {
        if (number >= GGML_TYPE_COUNT) continue;
        const auto type = static_cast<ggml_type>(number);
        const std::string name = ggml_type_name(type);
        add(name + " keys", By::LOWBIT, [=](Attention &it) { it.batch = 2, it.key_type = type; });
        add(name + " values", By::LOWBIT, [=](Attention &it) { it.batch = 2, it.value_type = type; });
    }
    add("sequences that share a cache", By::LOWBIT, [](Attention &it) { it.batch = 5, it.shared = true; });
#ifdef LISTS_ROWS
    add("listed rows", By::LOWBIT, [](Attention &it) { it.sequences = 3, it.listed = true; });
    add("listed rows for a batch", By::LOWBIT, [](Attention &it) {
        it.batch = 19, it.sequences = 2, it.listed = true, it.key_type = GGML_TYPE_Q4_0;
    });
#endif
    add("two sizes", By::LOWBIT, [](Attention &it) { it.batch = 2, it.key_size = 72, it.value_size = 40; });
    add("a cap and sinks", By::LOWBIT,
        [](Attention &it) { it.batch = 2, it.soft_cap = 1.5f, it.sinks = true; });
    add("ALiBi", By::GGML, [](Attention &it) { it.max_bias = 8; });
    add("a type that is no cache's", By::GGML,
        [](Attention &it) { it.value_size = 256, it.value_type = GGML_TYPE_Q6_K; });
    add("a parameter from a later ggml", By::GGML, [](Attention &it) { it.unknown_param = 1; });
    add("a source from a later ggml", By::GGML, [](Attention &it) { it.unknown_source = true; });
    add("an odd size", By::GGML, [](Attention &it) { it.key_size = 30; });
    add("a mask for every other head", By::GGML, [](Attention &it) { it.mask_heads = 2; });
}

}  // namespace

std::vector<Case> all_cases() {
    std::vector<Case> cases;
    for (int type = 0; type < GGML_TYPE_COUNT; type++) {
        if (lowbit_kernel_for_type(type)) add_format(cases, static_cast<ggml_type>(type));
    }
    add_shapes(cases);
    add_attention(cases);
    return cases;
}
