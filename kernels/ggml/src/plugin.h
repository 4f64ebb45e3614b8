// What the whole plug-in shares: its settings, its way into the CPU backend, and its log.
#pragma once

#include <lowbit.h>

#include <cstdint>
#include <string>
#include <vector>

#include "ggml-cpu/traits.h"

namespace lowbit {

// The CPU backend's private functions. A loaded plug-in looks them up, and a linked one names them.
struct Backend {
    decltype(&ggml_backend_cpu_get_extra_buffer_types) buffer_types;
    decltype(&ggml_barrier) barrier;
    decltype(&ggml_threadpool_chunk_set) chunk_set;
    decltype(&ggml_threadpool_chunk_add) chunk_add;
};

// Written once, before ggml can call the plug-in.
struct Settings {
    Backend backend;
    lowbit_cpu cpu;
    // The most bytes of weights to pack, over all models.
    uint64_t max_bytes;
    // Whether to take weights that a GPU would multiply for long batches.
    bool beside_gpu;
    bool attention;
    uint32_t pruning;
    float pruning_share;
};
extern Settings settings;

// Whether say() goes to stderr rather than ggml's log, which a program that knows nothing of the plug-in
// may have silenced.
extern bool speak_aloud;
void say(const std::string &line);

// Reads the environment and the CPU into `settings`. If the plug-in is to stay out, says why.
bool configure();

// Joins the CPU backend, or says why not. Only the first call does anything.
bool install(const Backend &backend);

// For calls whose arguments the plug-in has checked.
inline void must(lowbit_status status) {
    if (status != LOWBIT_OK) GGML_ABORT("lowbit: %s", lowbit_last_error());
}

// One thread's view of one operation. Every thread makes the same calls.
class Thread {
  public:
    explicit Thread(const ggml_compute_params &params)
        : index(params.ith),
          count(params.nth),
          work(static_cast<char *>(params.wdata)),
          pool(params.threadpool) {}

    const size_t index, count;
    char *const work;

    void barrier() const { settings.backend.barrier(pool); }

    // Waits for all threads, then hands out `0..items`, each to whichever thread is free.
    template <class Task>
    void share(size_t items, Task task) const {
        if (index == 0) settings.backend.chunk_set(pool, static_cast<int>(count));
        barrier();
        for (size_t item = index; item < items; item = settings.backend.chunk_add(pool, 1)) task(item);
    }

  private:
    ggml_threadpool *const pool;
};

// Sizes in the work buffer are multiples of this, so that threads seldom share a cache line.
constexpr size_t LINE = 64;

}  // namespace lowbit
