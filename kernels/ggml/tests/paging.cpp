// A mixture that is larger than its budget. Each scene needs LOWBIT_MAX_MIB, as the model takes 27.1 MiB: 1.1
// for its head, and 3.25 for each slot of its two layers.

#include <sys/stat.h>
#include <sys/uio.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>
#include <utility>

#include "loader.h"

namespace {

// The storage under every file of this program, which the plug-in reaches through `pread64` below.
struct {
    std::atomic<bool> is_slow{false}, is_broken{false};
    std::mutex mutex;
    // Where each read began, and the most that were under way at once.
    std::vector<size_t> places;
    int under_way = 0, most_at_once = 0;

    std::vector<size_t> take_places() {
        const std::lock_guard<std::mutex> lock(mutex);
        return std::exchange(places, {});
    }
} storage;

constexpr int LAYERS = 2, PER_LAYER = 8, USED = 2;

std::string name_of(int layer, const char *part) { return "blk." + std::to_string(layer) + "." + part; }

class Mixture : public Model {
  public:
    // A mixture that is not mapped is packed whole, whatever the budget.
    Mixture(ggml_backend_buffer_type_t type, bool mapped) : Model(type) {
        for (int layer = 0; layer < LAYERS; layer++) {
            offer(name_of(layer, "norm").c_str(), GGML_OP_MUL, GGML_TYPE_F32, 1);
            offer(name_of(layer, "router").c_str(), GGML_OP_MUL_MAT, GGML_TYPE_F32, PER_LAYER);
            // An expert's first matrix is paged in two pieces, and its second in one.
            offer(name_of(layer, "up").c_str(), GGML_OP_MUL_MAT_ID, GGML_TYPE_Q8_0, 1024, PER_LAYER);
            offer(name_of(layer, "down").c_str(), GGML_OP_MUL_MAT_ID, GGML_TYPE_Q4_K, 1024, PER_LAYER);
        }
        offer("output.weight", GGML_OP_MUL_MAT, GGML_TYPE_Q8_0, 1001);
        load(mapped);
    }

    // The logits of a batch, after the first `layers`. A layer adds only a little to the hidden state, after
    // it has multiplied that by `carried`.
    Floats logits(int batch, int64_t tokens, int threads, int layers = LAYERS, float carried = 1) const {
        Graph graph;
        ggml_context *context = graph.context();
        for (int skipped = 0; skipped < batch; skipped++) graph.noise();
        ggml_tensor *state = graph.input(1024, tokens), *sum = nullptr;
        for (int layer = 0; layer < layers; layer++) {
            const auto part = [&](const char *name) { return weights.at(name_of(layer, name)); };
            ggml_tensor *input = ggml_mul(context, ggml_rms_norm(context, state, 1e-6F), part("norm"));
            ggml_tensor *order =
                ggml_argsort(context, ggml_mul_mat(context, part("router"), input), GGML_SORT_ORDER_DESC);
            ggml_tensor *ids = ggml_view_2d(context, order, USED, tokens, order->nb[1], 0);
            ggml_tensor *rows = ggml_reshape_3d(context, input, 1024, 1, tokens);
            for (const char *name : {"up", "down"}) rows = ggml_mul_mat_id(context, part(name), rows, ids);
            const auto choice = [&](size_t rank) {
                return ggml_view_2d(context, rows, 1024, tokens, rows->nb[2], rank * rows->nb[1]);
            };
            ggml_tensor *branch = ggml_add(context, choice(0), choice(1));
            sum = sum ? ggml_add(context, sum, branch) : branch;
            state =
                ggml_add(context, ggml_scale(context, state, carried), ggml_scale(context, branch, 1e-8F));
        }
        ggml_tensor *result = ggml_mul_mat(context, weights.at("output.weight"), sum);
        graph.load(ggml_backend_cpu_buffer_type());
        return compute(result, threads);
    }

    // The logits of a prompt, of some single tokens and of a short batch, and products with views of weights.
    Floats everything(int threads) const {
        Floats all;
        const auto keep = [&](const Floats &more) { all.insert(all.end(), more.begin(), more.end()); };
        int batch = 0;
        for (const int64_t tokens : {35, 1, 1, 1, 1, 1, 3, 1}) keep(logits(batch++, tokens, threads));

        Graph graph;
        ggml_context *context = graph.context();
        ggml_tensor *stack = weights.at(name_of(0, "up"));
        ggml_tensor *part =
            ggml_view_3d(context, stack, 1024, 600, 4, stack->nb[1], 2 * stack->nb[2], 70 * stack->nb[1]);
        ggml_tensor *ids =
            graph.with(ggml_new_tensor_2d(context, GGML_TYPE_I32, 2, 2), bytes_of<int32_t>({3, 0, -1, 3}));
        ggml_tensor *results[] = {ggml_mul_mat_id(context, part, graph.input(1024, 2, 2), ids),
                                  ggml_mul_mat(context, part, graph.input(1024, 2, 4))};
        graph.load(ggml_backend_cpu_buffer_type());
        for (ggml_tensor *result : results) keep(compute(result, threads));
        return all;
    }

    size_t start_of(int layer, const char *part) const { return places.at(weights.at(name_of(layer, part))); }
};

// Whether these reads are of whole pieces, and of none twice. A prompt of 35 tokens uses every expert.
bool reads_each_piece_once(std::vector<size_t> places) {
    std::sort(places.begin(), places.end());
    return places.size() == LAYERS * PER_LAYER * 3 &&
           std::adjacent_find(places.begin(), places.end()) == places.end();
}

void match_the_resident_model(ggml_backend_buffer_type_t type) {
    const Floats expected = Mixture(type, false).everything(1);
    const Mixture paged(type, true);
    CHECK(paged.everything(1) == expected);
    CHECK(paged.everything(3) == expected);
    // Now the readers take part, and two contexts share the model.
    storage.is_slow = true;
    std::thread other([&] { CHECK(paged.everything(2) == expected); });
    CHECK(paged.everything(2) == expected);
    other.join();

    // Weights that are written to leave the pager, and nothing of them may stay in a slot.
    ggml_tensor *last = paged.weights.at(name_of(0, "down"));
    ggml_backend_tensor_memset(last, 0, 0, ggml_nbytes(last));
    CHECK(paged.logits(7, 1, 2, 1) == Floats(1001, 0));
    CHECK(paged.logits(7, 1, 2) != Floats(1001, 0));
}

// It needs from two slots to seven.
void count_reads(ggml_backend_buffer_type_t type) {
    const Mixture model(type, true);
    Graph settling;
    ggml_tensor *product =
        ggml_mul_mat(settling.context(), model.weights.at("output.weight"), settling.input(1024));
    settling.load(type);
    compute(product);
    storage.is_slow = true;
    storage.take_places();
    model.logits(0, 35, 1);
    CHECK(reads_each_piece_once(storage.take_places()));
    CHECK(storage.most_at_once >= 3);
    model.logits(1, 1, 2);
    storage.take_places();
    model.logits(1, 1, 2);
    CHECK(storage.take_places().empty());

    // How many reads of the second layer begin while only the first is computed, over a few tokens.
    const auto early_reads = [&](int first_batch) {
        size_t count = 0;
        for (int batch = first_batch; batch < first_batch + 4; batch++) {
            storage.take_places();
            model.logits(batch, 1, 1, 1);
            std::this_thread::sleep_for(std::chrono::milliseconds(50));
            for (const size_t place : storage.take_places()) count += place >= model.start_of(1, "down");
        }
        return count;
    };
    CHECK(early_reads(10) > 0);
    // With the state turned round between the layers, every guess is wrong.
    for (int batch = 20; batch < 26; batch++) model.logits(batch, 1, 1, LAYERS, -1);
    CHECK(early_reads(30) == 0);
}

// A new mode of the file does no harm. The other faults end the program.
void meet_a_fault(ggml_backend_buffer_type_t type, const std::string &fault) {
    const Mixture model(type, true);
    const Floats expected = model.logits(0, 35, 2);
    storage.is_slow = true;
    struct stat before {};
    CHECK(fstat(model.file, &before) == 0);
    // A file's times may go in steps of some milliseconds.
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    if (fault == "unreadable") storage.is_broken = true;
    if (fault == "overwritten")
        CHECK(pwrite(model.file, "!", 1, static_cast<off_t>(model.start_of(1, "up"))) == 1);
    if (fault == "shortened") CHECK(ftruncate(model.file, before.st_size - 1) == 0);
    if (fault == "chmod") CHECK(fchmod(model.file, 0400) == 0);
    CHECK(model.logits(0, 35, 2) == expected);
}

}  // namespace

extern "C" ssize_t pread64(int file, void *to, size_t bytes, off64_t place) {
    {
        const std::lock_guard<std::mutex> lock(storage.mutex);
        storage.places.push_back(place);
        storage.most_at_once = std::max(storage.most_at_once, ++storage.under_way);
    }
    if (storage.is_slow) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    const iovec whole{to, bytes};
    const ssize_t count = storage.is_broken ? (errno = EIO, -1) : preadv64(file, &whole, 1, place);
    const std::lock_guard<std::mutex> lock(storage.mutex);
    storage.under_way--;
    return count;
}

void act_paged(const std::string &scene, ggml_backend_buffer_type_t type) {
    if (scene == "logits") {
        match_the_resident_model(type);
    } else if (scene == "reads") {
        count_reads(type);
    } else {
        meet_a_fault(type, scene);
    }
    std::puts("all is well.");
}
