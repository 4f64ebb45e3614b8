// Preloaded into llama.cpp's test-backend-ops, after the plug-in.
//
// That program compares the CPU backend with a second one, in which ggml takes its plainest paths. The
// plug-in would serve both, and be compared with itself. This takes it out while the second one computes.

#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <utility>
#include <vector>

#include "ggml-backend-impl.h"
#include "ggml-cpu.h"

std::vector<ggml_backend_buffer_type_t> &ggml_backend_cpu_get_extra_buffer_types();

namespace {

ggml_status (*compute)(ggml_backend_t, ggml_cgraph *);
size_t graphs;

ggml_status compute_without_lowbit(ggml_backend_t backend, ggml_cgraph *graph) {
    std::vector<ggml_backend_buffer_type_t> &types = ggml_backend_cpu_get_extra_buffer_types(), all = types;
    for (auto *&type : types) {
        if (!type || std::strcmp(ggml_backend_buft_name(type), "CPU_LOWBIT") != 0) continue;
        type = nullptr;
        graphs++;
    }
    const ggml_status status = compute(backend, graph);
    types = all;
    return status;
}

__attribute__((destructor)) void report() {
    if (graphs > 0) std::printf("stock-reference: %zu graphs were computed without the plug-in\n", graphs);
}

}  // namespace

void ggml_backend_cpu_set_use_ref(ggml_backend_t backend, bool use_ref) {
    if (use_ref) compute = std::exchange(backend->iface.graph_compute, compute_without_lowbit);
    reinterpret_cast<decltype(&ggml_backend_cpu_set_use_ref)>(dlsym(RTLD_NEXT, __func__))(backend, use_ref);
}
