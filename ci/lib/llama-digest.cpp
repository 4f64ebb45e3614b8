// usage: llama-digest MODEL.gguf TOKENS [SETTING=VALUE...]
//
// Prints a digest of the logits that llama.cpp gives after each of so many fixed tokens. With the plug-in,
// only the model, the number of tokens, `flash` and `cache` should change it.
//
//   batch=N    the tokens of each step [all]
//   threads=N  [1]
//   company=N  other sequences, which share the steps and the cache, and now and then start again [0]
//   streams=1  gives each sequence a cache of its own
//   drafts=N   wrong tokens after each step, which are then removed, as in speculative decoding [0]
//   restore=N  after every Nth step, saves the sequence, clears the cache, and restores it
//   flash=0    turns flash attention off
//   cache=N    ggml's number for the type of the keys and values [f16]

#include <llama.h>

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <map>
#include <string>
#include <vector>

// The newer calls for batches are not in older builds of llama.cpp.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace {

// The most tokens that another sequence holds before it starts again.
constexpr int LONGEST_STAY = 40;

void require(bool holds, const char *what) {
    if (holds) return;
    std::fprintf(stderr, "llama-digest: %s\n", what);
    std::exit(1);
}

class Sequences {
  public:
    Sequences(llama_context *context, int count) : context(context), lengths(count) {}
    Sequences(const Sequences &) = delete;
    ~Sequences() { llama_batch_free(batch); }

    // Adds tokens to the next step. Those of one seed are the same wherever they stand.
    void add(int sequence, int count, uint32_t seed) {
        for (int done = 0; done < count; done++) {
            const int at = batch.n_tokens++;
            batch.pos[at] = lengths[sequence]++;
            batch.token[at] =
                static_cast<llama_token>(((seed + batch.pos[at]) * 2654435761U >> 8) % vocabulary);
            batch.n_seq_id[at] = 1;
            batch.logits[at] = 1;
            batch.seq_id[at][0] = sequence;
        }
    }

    // Runs the step, and adds the logits of its first tokens to the digest, by FNV-1a over words.
    void step(int digested) {
        require(llama_decode(context, batch) == 0, "a step failed");
        for (int token = 0; token < digested; token++) {
            const float *logits = llama_get_logits_ith(context, token);
            require(std::none_of(logits, logits + vocabulary, [](float it) { return std::isnan(it); }),
                    "a logit is NaN");
            std::vector<uint32_t> words(vocabulary);
            std::memcpy(words.data(), logits, vocabulary * sizeof(float));
            for (const uint32_t word : words) digest = (digest ^ word) * 0x100000001b3;
        }
        batch.n_tokens = 0;
    }

    void cut(int sequence, int length) {
        require(llama_memory_seq_rm(llama_get_memory(context), sequence, length, -1),
                "the cache cannot drop tokens");
        lengths[sequence] = length;
    }

    void save_and_restore() {
        std::vector<uint8_t> state(llama_state_seq_get_size(context, 0));
        llama_state_seq_get_data(context, state.data(), state.size(), 0);
        llama_memory_clear(llama_get_memory(context), false);
        std::fill(lengths.begin() + 1, lengths.end(), 0);
        require(llama_state_seq_set_data(context, state.data(), state.size(), 0) > 0,
                "the state was not restored");
    }

    llama_context *const context;
    std::vector<int> lengths;
    uint64_t digest = 0xcbf29ce484222325;

  private:
    llama_batch batch = llama_batch_init(static_cast<int32_t>(llama_n_batch(context)), 0, 1);
    const uint32_t vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
};

}  // namespace

int main(int count, char **arguments) {
    require(count >= 3, "name a model and a number of tokens");
    const int tokens = std::stoi(arguments[2]);
    std::map<std::string, int> settings = {{"batch", tokens}, {"threads", 1},          {"company", 0},
                                           {"streams", 0},    {"drafts", 0},           {"restore", 0},
                                           {"flash", 1},      {"cache", GGML_TYPE_F16}};
    for (const std::string &argument : std::vector<std::string>(arguments + 3, arguments + count))
        settings.at(argument.substr(0, argument.find('='))) =
            std::stoi(argument.substr(argument.find('=') + 1));
    const int batch = settings["batch"], company = settings["company"], drafts = settings["drafts"];

    llama_log_set(
        [](ggml_log_level level, const char *text, void *) {
            if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
        },
        nullptr);
    llama_backend_init();
    ggml_backend_load_all();
    llama_model *model = llama_model_load_from_file(arguments[1], llama_model_default_params());
    llama_context_params params = llama_context_default_params();
    params.n_threads = params.n_threads_batch = settings["threads"];
    params.n_seq_max = 1 + company;
    params.kv_unified = settings["streams"] == 0;
    params.n_ctx = params.n_seq_max * (tokens + drafts + LONGEST_STAY);
    params.n_batch = params.n_ubatch = batch + drafts + 3 * company;
    // As in llama.cpp's programs, the keys of a sliding window take the cells of those that have left it.
    params.swa_full = false;
    params.flash_attn_type =
        settings["flash"] != 0 ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    params.type_k = static_cast<ggml_type>(settings["cache"]);
    if (settings["flash"] != 0) params.type_v = params.type_k;
    llama_context *context = model ? llama_init_from_model(model, params) : nullptr;
    require(context != nullptr, "the model did not load");

    {
        Sequences all(context, 1 + company);
        for (int step = 0; all.lengths[0] < tokens; step++) {
            const int own = std::min(batch, tokens - all.lengths[0]);
            all.add(0, own, 0);
            all.add(0, drafts, 1000);
            for (int other = 1; other <= company; other++) {
                if ((step + other) % (2 + other) == 0 || all.lengths[other] + 3 > LONGEST_STAY)
                    all.cut(other, 0);
                all.add(other, 1 + (step + other) % 3, 100 * other);
            }
            all.step(own);
            if (drafts > 0) all.cut(0, all.lengths[0] - drafts);
            if (settings["restore"] != 0 && (step + 1) % settings["restore"] == 0) all.save_and_restore();
        }
        std::printf("%016" PRIx64 "\n", all.digest);
    }
    llama_free(context);
    llama_model_free(model);
    return 0;
}
