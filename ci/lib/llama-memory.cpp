// usage: llama-memory MODEL.gguf CONTEXT
//
// Prints the bytes of cache and recurrent state that llama.cpp allocates for one sequence, with the
// settings that its programs have by default.

#include <llama-ext.h>
#include <llama.h>

#include <cstdio>
#include <string>

int main(int count, char **arguments) {
    if (count != 3) return 2;
    ggml_backend_load_all();
    llama_model *model = llama_model_load_from_file(arguments[1], llama_model_default_params());
    llama_context_params settings = llama_context_default_params();
    settings.n_ctx = std::stoul(arguments[2]);
    settings.swa_full = false;
    llama_context *context = model ? llama_init_from_model(model, settings) : nullptr;
    if (!context) return 1;
    size_t bytes = 0;
    for (const auto &[type, taken] : llama_get_memory_breakdown(context)) bytes += taken.context;
    std::printf("%zu\n", bytes);
    llama_free(context);
    llama_model_free(model);
    return 0;
}
