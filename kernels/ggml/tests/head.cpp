// A head that LOWBIT_HEAD prunes, against the same head in a batch that is too large for that.

#include <numeric>

#include "loader.h"

void act_pruned(const std::string &scene, ggml_backend_buffer_type_t type) {
    constexpr int64_t TOKENS = 2000, FULL_BATCH = 5;
    Model model(type);
    const ggml_type format = scene == "q6_k"   ? GGML_TYPE_Q6_K
                             : scene == "q2_k" ? GGML_TYPE_Q2_K
                             : scene == "f16"  ? GGML_TYPE_F16
                                               : GGML_TYPE_Q8_0;
    const char *name = scene == "untied" ? "output.weight" : "token_embd.weight";
    model.offer("token_embd.weight", GGML_OP_GET_ROWS, format, TOKENS);
    model.offer(name, GGML_OP_MUL_MAT, format, TOKENS);
    model.offer("matrix", GGML_OP_MUL_MAT, GGML_TYPE_Q8_0, 64);
    model.load(scene != "unmapped");

    // The states are the embeddings of the first tokens, which then rank those tokens highest.
    const auto logits = [&](int64_t rows, bool is_capped, int threads) {
        Graph graph;
        ggml_context *context = graph.context();
        std::vector<int32_t> ids(rows);
        std::iota(ids.begin(), ids.end(), 0);
        ggml_tensor *tokens = graph.with(ggml_new_tensor_1d(context, GGML_TYPE_I32, rows), bytes_of(ids));
        ggml_tensor *result = ggml_mul_mat(
            context, model.weights[name], ggml_get_rows(context, model.weights["token_embd.weight"], tokens));
        if (is_capped)
            result = ggml_scale(context, ggml_tanh(context, ggml_scale(context, result, 1.0F / 30)), 30);
        graph.load(type);
        return compute(result, threads);
    };
    model.run();
    std::string scored;
    for (const bool is_capped : {false, true}) {
        const Floats full = logits(FULL_BATCH, is_capped, 2);
        CHECK(std::all_of(full.begin(), full.end(), [](float logit) { return std::isfinite(logit); }));
        const Floats one = logits(1, is_capped, 1), pruned = logits(FULL_BATCH - 1, is_capped, 3);
        CHECK(std::equal(one.begin(), one.end(), pruned.begin()));
        std::vector<size_t> ids;
        for (size_t index = 0; index < pruned.size(); index++) {
            if (pruned[index] == -INFINITY) continue;
            CHECK(pruned[index] == full[index]);
            ids.push_back(index);
        }
        const std::string found = std::to_string(ids.size() / (FULL_BATCH - 1)) + " from " +
                                  std::to_string(ids[0]) + " to " + std::to_string(ids.back() % TOKENS);
        CHECK(!is_capped || found == scored);
        scored = found;
    }
    std::printf("scored: %s.\n", scored.c_str());
}
