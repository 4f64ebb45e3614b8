// Preloaded into llama.cpp's test-backend-ops, after the plug-in.
//
// That program compares the CPU backend with a second one, in which ggml takes its plainest paths. The
// plug-in would serve both, and be compared with itself. This takes it out while the second one computes.

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "ggml-backend.h"
#include "ggml-cpu.h"

std::vector<ggml_backend_buffer_type_t> &ggml_backend_cpu_get_extra_buffer_types();

namespace {

ggml_backend_t reference;
size_t graphs;

template <class Function>
Function *next(Function *, const char *name) {
    return reinterpret_cast<Function *>(dlsym(RTLD_NEXT, name));
}

__attribute__((destructor)) void report() {
    if (graphs > 0) std::printf("stock-reference: %zu graphs were computed without the plug-in\n", graphs);
}

}  // namespace

void ggml_backend_cpu_set_use_ref(ggml_backend_t backend, bool use_ref) {
    if (use_ref) reference = backend;
    next(ggml_backend_cpu_set_use_ref, __func__)(backend, use_ref);
}

ggml_status ggml_backend_graph_compute(ggml_backend_t backend, ggml_cgraph *graph) {
    std::vector<ggml_backend_buffer_type_t> &types = ggml_backend_cpu_get_extra_buffer_types(), all = types;
    for (auto *&type : types) {
        if (backend != reference || !type || std::strcmp(ggml_backend_buft_name(type), "CPU_LOWBIT") != 0)
            continue;
        type = nullptr;
        graphs++;
    }
    const ggml_status status = next(ggml_backend_graph_compute, __func__)(backend, graph);
    types = all;
    return status;
}
