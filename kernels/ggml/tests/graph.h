// A small graph with seeded inputs, whose weights go to a buffer type of the test's choice.
#pragma once

#include <lowbit.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

#include "ggml-cpp.h"

inline void require(bool holds, const std::string &what) {
    if (holds) return;
    std::fprintf(stderr, "failed: %s\n", what.c_str());
    std::exit(1);
}
#define CHECK(condition) require(condition, #condition)

// F8_E4M3, which lowbit has no kernel for. Older versions of ggml lack it, and have no other such type.
constexpr auto NO_KERNEL = static_cast<ggml_type>(43);

// ggml's quantizers for these first build large tables, and most need an importance matrix.
inline bool is_codebook(ggml_type type) {
    const std::string family = std::string(ggml_type_name(type)).substr(0, 3);
    return family == "iq1" || family == "iq2" || family == "iq3";
}

using Bytes = std::vector<uint8_t>;
using Floats = std::vector<float>;

template <class Element>
Bytes bytes_of(const std::vector<Element> &elements) {
    const auto *start = reinterpret_cast<const uint8_t *>(elements.data());
    return {start, start + elements.size() * sizeof(Element)};
}

// ggml's own tests allow this between two of its backends.
constexpr double MAX_ERROR = 5e-4;
// ggml looks GELU up by the nearest f16.
constexpr double MAX_OPERATOR_ERROR = 1e-6;

inline double error_of(const Floats &actual, const Floats &expected) {
    double misses = 0, energy = 0;
    for (size_t at = 0; at < expected.size(); at++) {
        misses += std::pow(actual[at] - expected[at], 2);
        energy += std::pow(expected[at], 2);
    }
    return misses / energy;
}

inline ggml_context_ptr new_context() {
    return ggml_context_ptr(ggml_init({64 * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true}));
}

inline ggml_backend_dev_t cpu_device() { return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU); }

// A function of the CPU backend's, which may be a module of its own.
template <class Function>
Function cpu_function(const char *name) {
    return reinterpret_cast<Function>(
        ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(cpu_device()), name));
}

// Overwrites `result` with NaN, computes it, and returns it.
inline Floats compute(ggml_tensor *result, int threads = 1) {
    const ggml_context_ptr scratch = new_context();
    const ggml_backend_ptr cpu(ggml_backend_dev_init(cpu_device(), nullptr));
    ggml_cgraph *graph = ggml_new_graph(scratch.get());
    ggml_build_forward_expand(graph, result);
    for (int node = 0; node < ggml_graph_n_nodes(graph); node++) {
        CHECK(ggml_backend_supports_op(cpu.get(), ggml_graph_node(graph, node)));
    }
    Floats output(ggml_nelements(result), NAN);
    ggml_backend_tensor_set(result, output.data(), 0, ggml_nbytes(result));
    cpu_function<ggml_backend_set_n_threads_t>("ggml_backend_set_n_threads")(cpu.get(), threads);
    CHECK(ggml_backend_graph_compute(cpu.get(), graph) == GGML_STATUS_SUCCESS);
    ggml_backend_tensor_get(result, output.data(), 0, ggml_nbytes(result));
    return output;
}

class Graph {
  public:
    ggml_context *context() const { return rest.get(); }

    // Evenly between -1 and 1.
    float noise() {
        state = state * 1664525 + 1013904223;
        return static_cast<float>(state >> 8) / (1 << 23) - 1;
    }
    int32_t below(int64_t bound) {
        return static_cast<int32_t>((noise() + 1) / 2 * static_cast<float>(bound));
    }

    // `count` values of a type, drawn from a few blocks because quantizing is slow under emulation.
    Bytes blocks(ggml_type type, int64_t count) {
        const int64_t pool = ggml_blck_size(type) == 1 ? 997 : 13;
        const size_t block_bytes = ggml_type_size(type);
        Floats values(pool * ggml_blck_size(type));
        for (float &value : values) value = noise();
        Bytes few(pool * block_bytes), all;
        if (is_codebook(type)) {
            for (uint8_t &byte : few) byte = static_cast<uint8_t>(below(256));
            // A block's f16 scale has its exponent in the second byte, or in IQ1_M in the last.
            for (size_t at = 0; at < few.size(); at += block_bytes)
                few[at + 1] = few[at + block_bytes - 1] = 0x14;
        } else {
            ggml_quantize_chunk(type, values.data(), few.data(), 0, 1, static_cast<int64_t>(values.size()),
                                nullptr);
        }
        for (int64_t done = 0; done < count; done += ggml_blck_size(type)) {
            const uint8_t *block = &few[below(pool) * block_bytes];
            all.insert(all.end(), block, block + block_bytes);
        }
        return all;
    }

    ggml_tensor *weights(ggml_type type, int64_t cols, int64_t rows, int64_t stacked = 1) {
        ggml_tensor *tensor = ggml_new_tensor_3d(model.get(), type, cols, rows, stacked);
        return with(tensor, blocks(type, ggml_nelements(tensor)));
    }

    ggml_tensor *input(int64_t ne0, int64_t ne1 = 1, int64_t ne2 = 1, int64_t ne3 = 1,
                       ggml_type type = GGML_TYPE_F32) {
        ggml_tensor *tensor = ggml_new_tensor_4d(context(), type, ne0, ne1, ne2, ne3);
        return with(tensor, blocks(type, ggml_nelements(tensor)));
    }

    ggml_tensor *with(ggml_tensor *tensor, Bytes data) {
        contents.emplace_back(tensor, std::move(data));
        return tensor;
    }

    void load(ggml_backend_buffer_type_t type) {
        if (ggml_get_first_tensor(model.get())) {
            buffers.emplace_back(ggml_backend_alloc_ctx_tensors_from_buft(model.get(), type));
        }
        buffers.emplace_back(
            ggml_backend_alloc_ctx_tensors_from_buft(context(), ggml_backend_cpu_buffer_type()));
        for (auto &[tensor, data] : contents) ggml_backend_tensor_set(tensor, data.data(), 0, data.size());
    }

    // Whether ggml has been given the bytes of any weights in its own layout.
    bool is_read_by_ggml() const {
        for (auto *tensor = ggml_get_first_tensor(model.get()); tensor;
             tensor = ggml_get_next_tensor(model.get(), tensor)) {
            const auto base = reinterpret_cast<uintptr_t>(ggml_backend_buffer_get_base(tensor->buffer));
            if (reinterpret_cast<uintptr_t>(tensor->data) - base >=
                ggml_backend_buffer_get_size(tensor->buffer))
                return true;
        }
        return false;
    }

  private:
    ggml_context_ptr model = new_context(), rest = new_context();
    std::vector<ggml_backend_buffer_ptr> buffers;
    std::vector<std::pair<ggml_tensor *, Bytes>> contents;
    uint32_t state = 1;
};

// Who is to compute a case, and so how its result must compare with that of ggml alone.
enum class By {
    // lowbit, with one copy of the weights: near ggml's result, but not its bits.
    LOWBIT,
    // lowbit, with one copy, and ggml's values.
    LOWBIT_EXACTLY,
    // lowbit, on data in ggml's layout: near ggml's result, but not its bits.
    LOWBIT_UNPACKED,
    // lowbit, with no rounded activations: nearer still, and perhaps the same.
    OPERATOR,
    // ggml, and so its bits.
    GGML,
};

struct Case {
    std::string name;
    By by;
    std::function<ggml_tensor *(Graph &)> build;
};

std::vector<Case> all_cases();
void add_operators(std::vector<Case> &cases);
void test_ties();
void test_buffers(ggml_backend_buffer_type_t type);
void test_memory_limits();
void test_loading(ggml_backend_buffer_type_t type);
// Loads a model as llama.cpp does, and computes with it. The scenes are listed in main.cpp.
void act(const std::string &scene, ggml_backend_buffer_type_t type);
void act_paged(const std::string &scene, ggml_backend_buffer_type_t type);
void act_pruned(const std::string &scene, ggml_backend_buffer_type_t type);
