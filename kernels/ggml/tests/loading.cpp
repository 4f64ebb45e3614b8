// Where a model's weights end up, and what the plug-in says of them.

#include <sys/resource.h>

#include <fstream>
#include <thread>

#include "ggml-backend-impl.h"
#include "loader.h"

namespace {

constexpr int64_t MIB = 1 << 20;

void offer_a_small_model(Model &model, bool tied) {
    model.offer("token_embd.weight", GGML_OP_GET_ROWS, GGML_TYPE_Q8_0, 1024);
    model.offer(tied ? "token_embd.weight" : "output.weight", GGML_OP_MUL_MAT, GGML_TYPE_Q8_0, 1024);
    model.offer("experts", GGML_OP_MUL_MAT_ID, GGML_TYPE_Q8_0, 512, 4);
    model.offer("matrix", GGML_OP_MUL_MAT, GGML_TYPE_Q8_0, 1024);
    model.offer("table", GGML_OP_GET_ROWS, GGML_TYPE_Q8_0, 64);
    model.offer("floats", GGML_OP_MUL_MAT, GGML_TYPE_F16, 512);
    model.offer("narrow", GGML_OP_MUL_MAT, GGML_TYPE_Q8_0, 8);
    model.offer("stack", GGML_OP_MUL_MAT, GGML_TYPE_Q8_0, 64, 8);
    model.offer("norm", GGML_OP_MUL, GGML_TYPE_F32, 1);
}

// Returns the names of the weights that were taken.
std::string run_a_small_model(ggml_backend_buffer_type_t type, bool tied, bool mapped = true) {
    Model stock(nullptr), model(type);
    for (Model *it : {&stock, &model}) {
        offer_a_small_model(*it, tied);
        it->load(mapped);
    }
    const Floats ours = model.run();
    CHECK(error_of(ours, stock.run()) <= MAX_ERROR);
    return model.taken;
}

int64_t status_bytes(const std::string &key) {
    std::ifstream status("/proc/self/status");
    int64_t kibibytes = 0;
    for (std::string word; status >> word && word != key + ":";) {
    }
    CHECK(static_cast<bool>(status >> kibibytes));
    return kibibytes * 1024;
}

// 17 MiB that are only looked up, and eight matrices of 8.5 MiB.
void offer_a_large_model(Model &model) {
    model.offer("token_embd.weight", GGML_OP_GET_ROWS, GGML_TYPE_Q8_0, 16384);
    for (const char *name : {"a", "b", "c", "d", "e", "f", "g", "h"})
        model.offer(name, GGML_OP_MUL_MAT, GGML_TYPE_Q8_0, 8192);
    model.offer("norm", GGML_OP_MUL, GGML_TYPE_F32, 1);
}

// Prints the private and the resident MiB that a large model adds, each to the nearest 17.
void weigh(ggml_backend_buffer_type_t type, bool mapped) {
    const int64_t private_before = status_bytes("RssAnon"), resident_before = status_bytes("VmRSS");
    Model model(type);
    offer_a_large_model(model);
    model.load(mapped);
    model.run();
    // Later graphs view most rows of a matrix, and its two halves, which are read from the file.
    for (const char *name : {"a", "b", "c", "d"}) {
        Graph graph;
        ggml_context *context = graph.context();
        ggml_tensor *all = model.weights[name], *input = graph.input(1024);
        ggml_tensor *whole = ggml_mul_mat(context, all, input);
        ggml_tensor *rows =
            ggml_mul_mat(context, ggml_view_2d(context, all, 1024, 8185, all->nb[1], 7 * all->nb[1]), input);
        const auto half = [&](size_t index) {
            return ggml_mul_mat(context,
                                ggml_view_2d(context, all, 512, 8192, all->nb[1], index * all->nb[1] / 2),
                                ggml_view_1d(context, input, 512, index * input->nb[1] / 2));
        };
        ggml_tensor *halves = ggml_add(context, half(0), half(1));
        graph.load(type);
        const Floats expected = compute(whole);
        CHECK(compute(rows) == Floats(expected.begin() + 7, expected.end()));
        if (mapped && name[0] == 'a') CHECK(error_of(compute(halves), expected) <= MAX_ERROR);
    }
    const auto added = [](int64_t bytes) {
        return 17 * std::lround(static_cast<double>(bytes) / (17 * MIB) - 0.2);
    };
    std::printf("private: %ld, resident: %ld.\n", added(status_bytes("RssAnon") - private_before),
                added(status_bytes("VmRSS") - resident_before));
}

// Prints the private MiB that 31 MiB of IQ2_S add, to the nearest 31.
void weigh_codebooks(ggml_backend_buffer_type_t type) {
    Model stock(nullptr), model(type);
    for (Model *it : {&stock, &model}) {
        it->offer("matrix", GGML_OP_MUL_MAT, GGML_TYPE_IQ2_S, 65536);
        it->offer("experts", GGML_OP_MUL_MAT_ID, GGML_TYPE_IQ2_S, 8192, 4);
    }
    stock.load(true);
    const Floats expected = stock.run();
    const int64_t before = status_bytes("RssAnon");
    model.load(true);
    CHECK(error_of(model.run(), expected) <= MAX_ERROR);
    const int copies = static_cast<int>((status_bytes("RssAnon") - before + 15 * MIB) / (31 * MIB));
    std::printf("private: %d.\n", copies * 31);
}

// Under a limit that leaves `spare` MiB beyond what ggml alone needs, with a cache that comes after the load.
void run_under_limit(ggml_backend_buffer_type_t type, int resource, int64_t spare) {
    const bool is_data = resource == RLIMIT_DATA;
    const rlim_t most =
        status_bytes(is_data ? "VmData" : "VmSize") + ((is_data ? 0 : 85) + 200 + spare) * MIB;
    const rlimit limit{most, most};
    CHECK(setrlimit(resource, &limit) == 0);
    Model model(type);
    offer_a_large_model(model);
    model.load(true);
    const ggml_backend_buffer_ptr cache(
        ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), 200 * MIB));
    CHECK(cache != nullptr);
    model.run();
}

// Small enough for the usual limit of 8 MiB on locked memory, which two copies would exceed.
void lock(ggml_backend_buffer_type_t type, bool mapped) {
    Model model(type);
    model.offer("token_embd.weight", GGML_OP_GET_ROWS, GGML_TYPE_Q8_0, 1024);
    model.offer("matrix", GGML_OP_MUL_MAT, GGML_TYPE_Q8_0, 4096);
    model.offer("norm", GGML_OP_MUL, GGML_TYPE_F32, 1);
    model.load(mapped, true);
    model.run();
    std::printf("locked: %.1f.\n", static_cast<double>(status_bytes("VmLck")) / MIB);
}

void add_a_gpu() {
    static ggml_backend_device gpu{};
    gpu.iface.get_name = gpu.iface.get_description = [](ggml_backend_dev_t) { return "mock"; };
    gpu.iface.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
    gpu.iface.offload_op = [](ggml_backend_dev_t, const ggml_tensor *) { return true; };
    ggml_backend_device_register(&gpu);
}

}  // namespace

void test_loading(ggml_backend_buffer_type_t type) {
    for (const bool mapped : {false, true}) {
        CHECK(run_a_small_model(type, true, mapped) == " token_embd.weight experts matrix floats narrow");
    }
}

void act(const std::string &scene, ggml_backend_buffer_type_t type) {
    if (scene == "gpu") add_a_gpu();
    if (scene == "tied" || scene == "untied" || scene == "gpu" || scene == "late") {
        const std::string taken = run_a_small_model(type, scene != "untied");
        std::printf("taken:%s.\n", taken.empty() ? " nothing" : taken.c_str());
    } else if (scene == "together") {
        std::thread other([&] { run_a_small_model(type, false); });
        run_a_small_model(type, true);
        other.join();
    } else if (scene == "unknown-type") {
        Model model(type);
        model.offer("matrix", GGML_OP_MUL_MAT, NO_KERNEL, 1024);
        model.load(true);
        for (int turn = 0; turn < 2; turn++) model.run(1024);
    } else if (scene == "mapped" || scene == "read") {
        weigh(type, scene == "mapped");
    } else if (scene == "codebooks") {
        weigh_codebooks(type);
    } else if (scene == "data-limit" || scene == "address-limit") {
        run_under_limit(type, scene == "data-limit" ? RLIMIT_DATA : RLIMIT_AS, 24);
    } else {
        CHECK(scene == "mlock" || scene == "mmap+mlock");
        lock(type, scene != "mlock");
    }
}
