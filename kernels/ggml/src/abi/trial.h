// A small graph of the plug-in's own, computed on the calling thread by the program's ggml.
#pragma once

#include <memory>

#include "ggml.h"

namespace lowbit {

// ggml's objects, each with the function that frees it.
template <class Object>
using Owned = std::unique_ptr<Object, void (*)(Object *)>;

inline Owned<Context> new_context(bool no_alloc) {
    return {ggml.init({1 << 17, nullptr, no_alloc}), ggml.free};
}

// A CPU backend with a pool of one thread.
class Trial {
  public:
    explicit Trial(Device *cpu) : backend(ggml.backend_dev_init(cpu, nullptr), ggml.backend_free) {
        // Several times the size of ggml_threadpool_params, which only ggml reads and writes.
        std::vector<uint64_t> params(1024);
        ggml.threadpool_params_init(params.data(), 1);
        pool.reset(ggml.threadpool_new(params.data()));
        ggml.backend_cpu_set_n_threads(backend.get(), 1);
        ggml.backend_cpu_set_threadpool(backend.get(), pool.get());
    }

    bool compute(Context *context, Tensor *result) const {
        Graph *graph = ggml.new_graph_custom(context, 16, false);
        ggml.build_forward_expand(graph, result);
        return ggml.backend_graph_compute(backend.get(), graph) == STATUS_SUCCESS;
    }

    Owned<Threadpool> pool{nullptr, ggml.threadpool_free};

  private:
    Owned<Backend> backend;
};

}  // namespace lowbit
