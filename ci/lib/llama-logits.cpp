// usage: llama-logits quantize MODEL.gguf OUTPUT.gguf
//        llama-logits write|compare|compare-unmapped MODEL.gguf LOGITS
//
// Makes a model of Q8_0 weights. Or computes its logits for a prompt and one more token, and writes them to a
// file or prints their normalized squared error against that file.

#include <llama.h>

#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

int main(int count, char **arguments) {
    if (count != 4) return 2;
    const std::string mode = arguments[1];
    llama_backend_init();
    if (mode == "quantize") {
        llama_model_quantize_params params = llama_model_quantize_default_params();
        params.ftype = LLAMA_FTYPE_MOSTLY_Q8_0;
        return llama_model_quantize(arguments[2], arguments[3], &params) != 0;
    }
    llama_model_params loading = llama_model_default_params();
    if (mode == "compare-unmapped") loading.load_mode = LLAMA_LOAD_MODE_NONE;
    llama_model *model = llama_model_load_from_file(arguments[2], loading);
    llama_context_params settings = llama_context_default_params();
    settings.n_threads = settings.n_threads_batch = 2;
    settings.kv_unified = true;
    settings.n_seq_max = 2;
    llama_context *context = model ? llama_init_from_model(model, settings) : nullptr;
    if (!context) return 1;

    const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    std::vector<float> logits;
    llama_batch_ext *batch = llama_batch_ext_init(context);
    llama_pos position = 0;
    for (const int tokens : {20, 1}) {
        llama_batch_ext_clear(batch);
        for (int index = 0; index < tokens; index++, position++) {
            // Some models have a position on each of four axes.
            const llama_pos axes[] = {position, position, position, 0};
            llama_batch_ext_add_token(batch, 0, (7 * position + 3) % vocabulary);
            llama_batch_ext_set_pos(batch, index, axes);
        }
        llama_batch_ext_set_output_logits(batch, tokens - 1, true);
        const bool is_done = llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch) == 0;
        const float *last = is_done ? llama_get_logits_ith(context, -1) : nullptr;
        if (!last) return 1;
        logits.insert(logits.end(), last, last + vocabulary);
    }
    llama_batch_ext_free(batch);
    llama_free(context);
    llama_model_free(model);

    const auto bytes = static_cast<std::streamsize>(logits.size() * sizeof(float));
    if (mode == "write")
        return !std::ofstream(arguments[3]).write(reinterpret_cast<char *>(logits.data()), bytes);
    std::vector<float> expected(logits.size());
    if (!std::ifstream(arguments[3]).read(reinterpret_cast<char *>(expected.data()), bytes)) return 1;
    double misses = 0, energy = 0;
    for (size_t index = 0; index < logits.size(); index++) {
        if (logits[index] != expected[index])
            misses += (logits[index] - expected[index]) * (logits[index] - expected[index]);
        if (expected[index] > -1e30F) energy += expected[index] * expected[index];
    }
    std::printf("%g\n", misses / energy);
}
