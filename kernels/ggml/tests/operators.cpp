// The graphs of the operations between the products, and attention without the flash.
//
// Their results are compared between builds. So no call draws two inputs, as compilers differ in the order in
// which they evaluate arguments.

#include "graph.h"

namespace {

ggml_tensor *integers(Graph &graph, int64_t count, int32_t first, int32_t step) {
    std::vector<int32_t> values(count);
    for (int64_t at = 0; at < count; at++) values[at] = first + static_cast<int32_t>(at) * step;
    return graph.with(ggml_new_tensor_1d(graph.context(), GGML_TYPE_I32, count), bytes_of(values));
}

// Rows with gaps between them.
ggml_tensor *spaced(Graph &graph, int64_t cols) {
    ggml_tensor *wide = graph.input(cols + 3, 5, 2, 2);
    return ggml_view_4d(graph.context(), wide, cols, 5, 2, 2, wide->nb[1], wide->nb[2], wide->nb[3],
                        sizeof(float));
}

// Query `q` sees the keys up to `20 + 3 q`; with `period` only one in so many of them.
ggml_tensor *mask_of(Graph &graph, int64_t keys, int64_t queries, int64_t period) {
    Floats biases(keys * queries);
    for (int64_t at = 0; at < keys * queries; at++) {
        const int64_t key = at % keys, query = at / keys;
        biases[at] = key > 20 + 3 * query || key % period != query % period ? -INFINITY : graph.noise();
    }
    return graph.with(ggml_new_tensor_2d(graph.context(), GGML_TYPE_F32, keys, queries), bytes_of(biases));
}

template <class Build>
void add_operator(std::vector<Case> &cases, const std::string &name, Build build, By by = By::OPERATOR) {
    cases.push_back({name, by, [=](Graph &graph) { return build(graph, graph.context()); }});
}

void add_elementwise(std::vector<Case> &cases) {
    const auto add = [&](const std::string &name, auto build, By by = By::OPERATOR) {
        add_operator(cases, name, build, by);
    };
    for (const ggml_unary_op op :
         {GGML_UNARY_OP_EXP, GGML_UNARY_OP_SIGMOID, GGML_UNARY_OP_TANH, GGML_UNARY_OP_SOFTPLUS,
          GGML_UNARY_OP_SILU, GGML_UNARY_OP_GELU, GGML_UNARY_OP_GELU_ERF, GGML_UNARY_OP_GELU_QUICK}) {
        add(ggml_unary_op_name(op),
            [=](Graph &graph, auto context) { return ggml_unary(context, graph.input(1500, 3), op); });
    }
    add("a function of spaced rows",
        [](Graph &graph, auto context) { return ggml_silu(context, spaced(graph, 37)); });
    add(
        "RELU", [](Graph &graph, auto context) { return ggml_relu(context, graph.input(37)); }, By::GGML);
    for (const ggml_glu_op op :
         {GGML_GLU_OP_SWIGLU, GGML_GLU_OP_GEGLU, GGML_GLU_OP_GEGLU_ERF, GGML_GLU_OP_GEGLU_QUICK}) {
        add(ggml_glu_op_name(op), [=](Graph &graph, auto context) {
            ggml_tensor *gate = graph.input(70, 5), *up = graph.input(70, 5);
            return ggml_glu_split(context, gate, up, op);
        });
    }
    for (const bool is_swapped : {false, true}) {
        add("a gate in the same row", [=](Graph &graph, auto context) {
            return ggml_glu(context, graph.input(70, 5), GGML_GLU_OP_SWIGLU, is_swapped);
        });
    }
    add("gpt-oss's gate", [](Graph &graph, auto context) {
        ggml_tensor *gate = graph.input(70, 5), *up = graph.input(70, 5);
        return ggml_swiglu_oai(context, gate, up, 1.702F, 0.6F);
    });
    add("a scale, a bias and a logarithm", [](Graph &graph, auto context) {
        return ggml_log(context, ggml_scale_bias(context, graph.input(70, 5), 500, 501));
    });
    add("a repeated row", [](Graph &graph, auto context) {
        ggml_tensor *rows = spaced(graph, 70);
        return ggml_add(context, rows, graph.input(70, 1, 2));
    });
    add("a factor for each row", [](Graph &graph, auto context) {
        ggml_tensor *rows = graph.input(70, 4, 3);
        return ggml_mul(context, rows, graph.input(1, 4, 3));
    });
    add(
        "a repeated part of a row",
        [](Graph &graph, auto context) {
            ggml_tensor *rows = graph.input(70, 4);
            return ggml_mul(context, rows, graph.input(35));
        },
        By::GGML);
}

void add_reductions(std::vector<Case> &cases) {
    const auto add = [&](const std::string &name, auto build) { add_operator(cases, name, build); };
    add("a weighted RMS norm", [](Graph &graph, auto context) {
        ggml_tensor *rows = spaced(graph, 600);
        return ggml_mul(context, ggml_rms_norm(context, rows, 0.01F), graph.input(600));
    });
    add("a layer norm",
        [](Graph &graph, auto context) { return ggml_norm(context, spaced(graph, 70), 0.01F); });
    add("an L2 norm",
        [](Graph &graph, auto context) { return ggml_l2_norm(context, spaced(graph, 70), 4.8F); });
    add("sums", [](Graph &graph, auto context) { return ggml_sum_rows(context, spaced(graph, 70)); });
    add("means", [](Graph &graph, auto context) { return ggml_mean(context, spaced(graph, 70)); });
    add("a softmax", [](Graph &graph, auto context) { return ggml_soft_max(context, graph.input(33, 4)); });
    add("a softmax with ALiBi and sinks", [](Graph &graph, auto context) {
        ggml_tensor *scores = graph.input(50, 4, 6);
        ggml_tensor *result = ggml_soft_max_ext(context, scores, mask_of(graph, 50, 4, 1), 3, 8);
        ggml_soft_max_add_sinks(result, graph.input(6));
        return result;
    });
    add("a mask of f16", [](Graph &graph, auto context) {
        ggml_tensor *scores = graph.input(50, 4, 2);
        return ggml_soft_max_ext(context, scores, graph.input(50, 4, 1, 1, GGML_TYPE_F16), 3, 0);
    });
    for (const ggml_sort_order order : {GGML_SORT_ORDER_ASC, GGML_SORT_ORDER_DESC}) {
        add("a sort",
            [=](Graph &graph, auto context) { return ggml_argsort(context, graph.input(9, 4), order); });
    }
}

void add_positions(std::vector<Case> &cases) {
    for (const int mode : {GGML_ROPE_TYPE_NORMAL, GGML_ROPE_TYPE_NEOX}) {
        for (const float sparing : {0.0F, 0.7F}) {
            add_operator(cases, "RoPE", [=](Graph &graph, auto context) {
                ggml_tensor *divisors =
                    graph.with(ggml_new_tensor_1d(context, GGML_TYPE_F32, 36), bytes_of(Floats(36, 1.5F)));
                return ggml_rope_ext(context, graph.input(80, 3, 5, 2), integers(graph, 5, 0, 77),
                                     sparing == 0 ? divisors : nullptr, 72, mode, 512, 10000, 0.25F, sparing,
                                     1.1F, 32, 1);
            });
        }
    }
    for (const int mode : {GGML_ROPE_TYPE_MROPE, GGML_ROPE_TYPE_IMROPE, GGML_ROPE_TYPE_VISION}) {
        add_operator(cases, "RoPE on four axes", [=](Graph &graph, auto context) {
            int sections[] = {11, 9, 7, 2};
            return ggml_rope_multi(context, graph.input(64, 3, 5), integers(graph, 20, 3, 13), nullptr,
                                   mode == GGML_ROPE_TYPE_VISION ? 32 : 64, sections, mode, 0, 10000, 1, 0, 1,
                                   32, 1);
        });
    }
}

void add_layers(std::vector<Case> &cases) {
    for (const int64_t tokens : {1, 7}) {
        add_operator(cases, "a convolution", [=](Graph &graph, auto context) {
            ggml_tensor *values = graph.input(3 + tokens, 70, 2);
            return ggml_ssm_conv(context, values, graph.input(4, 70));
        });
        // Every state that is kept must be written, or the result would hold the NaNs that it started with.
        add_operator(cases, "the delta rule", [=](Graph &graph, auto context) {
            const auto unit = [&] { return ggml_l2_norm(context, graph.input(32, 2, tokens, 2), 1e-6F); };
            ggml_tensor *queries = unit(), *keys = unit(), *values = graph.input(32, 4, tokens, 2);
            ggml_tensor *decays = graph.input(tokens == 1 ? 32 : 1, 4, tokens, 2),
                        *betas = graph.input(1, 4, tokens, 2);
            return ggml_gated_delta_net(context, queries, keys, values, decays, betas,
                                        graph.input(32, 32, 4, 2), tokens == 1 ? 1 : 3);
        });
        for (const int64_t period : {1, 3}) {
            add_operator(
                cases, "attention without the flash",
                [=](Graph &graph, auto context) {
                    ggml_tensor *keys =
                        ggml_permute(context, graph.input(32, 2, 100, 1, GGML_TYPE_F16), 0, 2, 1, 3);
                    ggml_tensor *scores = ggml_mul_mat(
                        context, keys, ggml_permute(context, graph.input(32, 12, tokens), 0, 2, 1, 3));
                    ggml_tensor *weights =
                        ggml_soft_max_ext(context, scores, mask_of(graph, 100, tokens, period), 1, 0);
                    return ggml_mul_mat(context, graph.input(100, 40, 2, 1, GGML_TYPE_F16), weights);
                },
                By::LOWBIT_UNPACKED);
        }
    }
    for (const ggml_type type : {GGML_TYPE_F16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_Q5_1}) {
        add_operator(cases, std::string("rows of a cache of ") + ggml_type_name(type),
                     [=](Graph &graph, auto context) {
                         ggml_tensor *cache = ggml_new_tensor_2d(context, type, 64, 9),
                                     *rows = integers(graph, 3, 8, -3);
                         return ggml_get_rows(context,
                                              ggml_set_rows(context, cache, graph.input(64, 3), rows), rows);
                     });
    }
}

}  // namespace

void add_operators(std::vector<Case> &cases) {
    add_elementwise(cases);
    add_reductions(cases);
    add_positions(cases);
    add_layers(cases);
}

void test_ties() {
    Graph graph;
    const Floats values = {1, -0.0F, 2, NAN, 0, 2, 1, -INFINITY, 2};
    ggml_context *context = graph.context();
    ggml_tensor *row = graph.with(ggml_new_tensor_1d(context, GGML_TYPE_F32, 9), bytes_of(values));
    const std::pair<ggml_tensor *, std::vector<int32_t>> rankings[] = {
        {ggml_argsort(context, row, GGML_SORT_ORDER_DESC), {3, 2, 5, 8, 0, 6, 1, 4, 7}},
        {ggml_argsort(context, row, GGML_SORT_ORDER_ASC), {7, 1, 4, 0, 6, 2, 5, 8, 3}},
        {ggml_top_k(context, row, 3), {3, 2, 5}}};
    graph.load(ggml_backend_cpu_buffer_type());
    for (const auto &[result, expected] : rankings) CHECK(bytes_of(compute(result)) == bytes_of(expected));
}
