// usage: llama-trace ids MODEL.gguf <TEXT
//        llama-trace logits MODEL.gguf <STEPS
//        llama-trace copy MODEL.gguf OUTPUT.gguf [KEY VALUE]...
//
// llama.cpp's side of harness/examples/trace.rs. It prints a text's token ids. Or it is fed the ids of each
// of lowbit's steps, and prints as JSON how the logits compare. Or it copies a model with other metadata.

#include <gguf.h>
#include <llama.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdio>
#include <iostream>
#include <iterator>
#include <numeric>
#include <string>
#include <vector>

namespace {

bool print_ids(const llama_model *model) {
    const std::string text(std::istreambuf_iterator<char>(std::cin), {});
    std::vector<llama_token> ids(text.size() + 8);
    const int count = llama_tokenize(llama_model_get_vocab(model), text.data(), static_cast<int>(text.size()),
                                     ids.data(), static_cast<int>(ids.size()), true, true);
    for (int index = 0; index < count; index++) std::printf("%d\n", ids[index]);
    return count > 0;
}

template <typename Word>
bool read(Word *words, size_t count) {
    return std::fread(words, sizeof(Word), count, stdin) == count;
}

double covariance(const float *first, const float *second, int count) {
    double products = 0;
    for (int index = 0; index < count; index++) products += double{first[index]} * second[index];
    return products -
           std::accumulate(first, first + count, 0.0) * std::accumulate(second, second + count, 0.0) / count;
}

// A step's margin is how far lowbit's top token lies below llama.cpp's, in llama.cpp's logits.
bool compare_logits(llama_model *model) {
    llama_context_params settings = llama_context_default_params();
    settings.n_threads = settings.n_threads_batch = 1;
    llama_context *context = llama_init_from_model(model, settings);
    if (!context) return false;
    llama_batch_ext *batch = llama_batch_ext_init(context);
    const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    std::vector<float> step(vocabulary);
    float *ours = step.data();
    llama_pos position = 0;
    for (int count = 0; read(&count, 1);) {
        llama_batch_ext_clear(batch);
        for (int index = 0; index < count; index++, position++) {
            llama_token id = 0;
            if (!read(&id, 1)) return false;
            const llama_pos axes[] = {position, position, position, 0};
            llama_batch_ext_add_token(batch, 0, id);
            llama_batch_ext_set_pos(batch, index, axes);
        }
        llama_batch_ext_set_output_logits(batch, count - 1, true);
        if (!read(ours, vocabulary) || llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch)) return false;
        const float *theirs = llama_get_logits_ith(context, -1);
        const double spreads = covariance(ours, ours, vocabulary) * covariance(theirs, theirs, vocabulary);
        const float chosen = theirs[std::max_element(ours, ours + vocabulary) - ours];
        std::printf("{\"correlation\": %g, \"margin\": %g}\n",
                    covariance(ours, theirs, vocabulary) / std::sqrt(spreads),
                    *std::max_element(theirs, theirs + vocabulary) - chosen);
    }
    llama_batch_ext_free(batch);
    llama_free(context);
    return position > 0;
}

// A value is a float if it has a point, a u32 if it starts with a digit, and else a string.
bool copy(const char *source, const char *target, char **pairs) {
    ggml_context *tensors = nullptr;
    gguf_context *from = gguf_init_from_file(source, {false, &tensors});
    if (!from) return false;
    gguf_context *to = gguf_init_empty();
    gguf_set_kv(to, from);
    for (; pairs[0] && pairs[1]; pairs += 2) {
        const std::string value = pairs[1];
        if (value.find('.') != std::string::npos)
            gguf_set_val_f32(to, pairs[0], std::stof(value));
        else if (std::isdigit(value[0]))
            gguf_set_val_u32(to, pairs[0], std::stoul(value));
        else
            gguf_set_val_str(to, pairs[0], pairs[1]);
    }
    for (int64_t index = 0; index < gguf_get_n_tensors(from); index++)
        gguf_add_tensor(to, ggml_get_tensor(tensors, gguf_get_tensor_name(from, index)));
    return gguf_write_to_file(to, target, false);
}

}  // namespace

int main(int count, char **arguments) {
    if (count < 3) return 2;
    const std::string mode = arguments[1];
    if (mode == "copy") return count < 4 || !copy(arguments[2], arguments[3], arguments + 4);
    llama_backend_init();
    llama_model_params loading = llama_model_default_params();
    loading.vocab_only = mode == "ids";
    llama_model *model = llama_model_load_from_file(arguments[2], loading);
    return !model || !(mode == "ids" ? print_ids(model) : compare_logits(model));
}
