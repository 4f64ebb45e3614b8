// All that the plug-in knows of ggml, declared here so that one build serves every llama.cpp.
//
// Nothing in this file is trusted until probe.cpp has compared it with the ggml of the program. What has
// moved between versions is not declared at all: operations go by name, and the places of the callbacks
// in a buffer and a buffer type are found at run time.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

namespace lowbit {

// ggml's objects that are only passed back to it.
struct Backend;
struct BackendBuffer;
struct BufferType;
struct Context;
struct Device;
struct Graph;
struct Registration;
struct Threadpool;

// The numbers of the types are those of GGUF, so they never change.
constexpr int TYPE_F32 = 0, TYPE_F16 = 1, TYPE_Q8_0 = 8, TYPE_I32 = 26, TYPE_I64 = 27, TYPE_BF16 = 30;
constexpr int STATUS_SUCCESS = 0, USAGE_WEIGHTS = 1;
constexpr size_t MAX_SOURCES = 10, MAX_PARAMS = 16, MAX_NAME = 64;

// struct ggml_tensor
struct Tensor {
    int type;
    BackendBuffer *buffer;
    int64_t ne[4];
    size_t nb[4];
    int op;
    int32_t op_params[MAX_PARAMS];
    int32_t flags;
    Tensor *src[MAX_SOURCES];
    Tensor *view_src;
    size_t view_offs;
    void *data;
    char name[MAX_NAME];
    void *extra;
    char padding[8];
};

template <class Element>
Element *at(const Tensor &tensor, size_t i0, size_t i1 = 0, size_t i2 = 0, size_t i3 = 0) {
    const size_t offset = i0 * tensor.nb[0] + i1 * tensor.nb[1] + i2 * tensor.nb[2] + i3 * tensor.nb[3];
    return reinterpret_cast<Element *>(static_cast<char *>(tensor.data) + offset);
}

inline size_t elements_of(const Tensor &tensor) {
    return tensor.ne[0] * tensor.ne[1] * tensor.ne[2] * tensor.ne[3];
}

// Whether no operation makes it. That one's number has always been zero.
inline bool is_leaf(const Tensor &tensor) { return tensor.op == 0; }

inline float float_param(const Tensor &op, size_t index) {
    float value = 0;
    std::memcpy(&value, &op.op_params[index], sizeof value);
    return value;
}

// struct ggml_init_params
struct ContextParams {
    size_t bytes;
    void *memory;
    bool no_alloc;
};

// The start of struct ggml_compute_params.
struct ComputeParams {
    int thread, threads;
    size_t work_bytes;
    void *work;
    Threadpool *pool;
};

// The two C++ interfaces through which the CPU backend offers its work: ggml::cpu::tensor_traits and
// ggml::cpu::extra_buffer_type. Only the order of their virtual functions matters. The unknown ones catch
// the calls of a ggml that has added more, which would otherwise jump beyond the table.
extern bool unknown_call_seen;
#define LOWBIT_UNKNOWN_VIRTUAL(name) \
    virtual uintptr_t name() { return unknown_call_seen = true, 0; }
#define LOWBIT_UNKNOWN_VIRTUALS       \
    LOWBIT_UNKNOWN_VIRTUAL(unknown_a) \
    LOWBIT_UNKNOWN_VIRTUAL(unknown_b) \
    LOWBIT_UNKNOWN_VIRTUAL(unknown_c) \
    LOWBIT_UNKNOWN_VIRTUAL(unknown_d)

struct TensorTraits {
    virtual ~TensorTraits() = default;
    virtual bool work_size(int threads, const Tensor *op, size_t &bytes) = 0;
    virtual bool compute_forward(ComputeParams *params, Tensor *op) = 0;
    LOWBIT_UNKNOWN_VIRTUALS
};

struct ExtraBufferType {
    virtual ~ExtraBufferType() = default;
    virtual bool supports_op(Device *cpu, const Tensor *op) = 0;
    virtual TensorTraits *get_tensor_traits(const Tensor *op) = 0;
    LOWBIT_UNKNOWN_VIRTUALS
};

// The C functions, without their prefix `ggml_`. The last three are private to the CPU backend.
// clang-format off
#define LOWBIT_GGML_FUNCTIONS(X)                                                                    \
    X(const char *, version, ())                                                                    \
    X(void, abort, (const char *, int, const char *, ...))                                          \
    X(const char *, op_name, (int))                                                                 \
    X(const char *, op_desc, (const Tensor *))                                                      \
    X(const char *, type_name, (int))                                                               \
    X(size_t, type_size, (int))                                                                     \
    X(int64_t, blck_size, (int))                                                                    \
    X(size_t, nbytes, (const Tensor *))                                                             \
    X(int64_t, nelements, (const Tensor *))                                                         \
    X(int64_t, nrows, (const Tensor *))                                                             \
    X(bool, is_contiguous, (const Tensor *))                                                        \
    X(bool, is_empty, (const Tensor *))                                                             \
    X(size_t, row_size, (int, int64_t))                                                             \
    X(void, set_output, (Tensor *))                                                                 \
    X(Context *, init, (ContextParams))                                                             \
    X(void, free, (Context *))                                                                      \
    X(void *, get_data, (const Tensor *))                                                           \
    X(Tensor *, set_name, (Tensor *, const char *))                                                 \
    X(const char *, get_name, (const Tensor *))                                                     \
    X(Tensor *, new_tensor_2d, (Context *, int, int64_t, int64_t))                                  \
    X(Tensor *, view_1d, (Context *, Tensor *, int64_t, size_t))                                    \
    X(Tensor *, mul_mat, (Context *, Tensor *, Tensor *))                                           \
    X(Tensor *, flash_attn_ext, (Context *, Tensor *, Tensor *, Tensor *, Tensor *, float, float, float)) \
    X(Graph *, new_graph_custom, (Context *, size_t, bool))                                         \
    X(void, build_forward_expand, (Graph *, Tensor *))                                              \
    X(void, threadpool_params_init, (void *, int))                                                  \
    X(const char *, backend_reg_name, (Registration *))                                             \
    X(size_t, backend_reg_dev_count, (Registration *))                                              \
    X(Device *, backend_reg_dev_get, (Registration *, size_t))                                      \
    X(void *, backend_reg_get_proc_address, (Registration *, const char *))                         \
    X(Backend *, backend_dev_init, (Device *, const char *))                                        \
    X(bool, backend_dev_supports_op, (Device *, const Tensor *))                                    \
    X(int, backend_graph_compute, (Backend *, Graph *))                                             \
    X(void, backend_free, (Backend *))                                                              \
    X(const char *, backend_buft_name, (BufferType *))                                              \
    X(BackendBuffer *, backend_buft_alloc_buffer, (BufferType *, size_t))                           \
    X(size_t, backend_buft_get_alignment, (BufferType *))                                           \
    X(size_t, backend_buft_get_alloc_size, (BufferType *, const Tensor *))                          \
    X(Device *, backend_buft_get_device, (BufferType *))                                            \
    X(BackendBuffer *, backend_alloc_ctx_tensors_from_buft, (Context *, BufferType *))              \
    X(BufferType *, backend_buffer_get_type, (BackendBuffer *))                                     \
    X(size_t, backend_buffer_get_size, (BackendBuffer *))                                           \
    X(int, backend_buffer_get_usage, (BackendBuffer *))                                             \
    X(bool, backend_buffer_is_host, (BackendBuffer *))                                              \
    X(void *, backend_buffer_get_base, (BackendBuffer *))                                           \
    X(int, backend_buffer_init_tensor, (BackendBuffer *, Tensor *))                                 \
    X(void, backend_buffer_clear, (BackendBuffer *, uint8_t))                                       \
    X(void, backend_buffer_reset, (BackendBuffer *))                                                \
    X(void, backend_buffer_free, (BackendBuffer *))                                                 \
    X(void, backend_tensor_set, (Tensor *, const void *, size_t, size_t))                           \
    X(void, backend_tensor_get, (const Tensor *, void *, size_t, size_t))                           \
    X(void, backend_tensor_memset, (Tensor *, uint8_t, size_t, size_t))                             \
    X(BufferType *, backend_cpu_buffer_type, ())                                                    \
    X(Registration *, backend_cpu_reg, ())                                                          \
    X(void, backend_cpu_set_n_threads, (Backend *, int))                                            \
    X(void, backend_cpu_set_threadpool, (Backend *, Threadpool *))                                  \
    X(Threadpool *, threadpool_new, (void *))                                                       \
    X(void, threadpool_free, (Threadpool *))                                                        \
    X(void, barrier, (Threadpool *))                                                                \
    X(void, threadpool_chunk_set, (Threadpool *, int))                                              \
    X(int, threadpool_chunk_add, (Threadpool *, int))
// clang-format on

// The ggml of the program. A loaded plug-in looks its functions up, and a linked one names them.
struct Ggml {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define LOWBIT_DECLARE(result, name, parameters) result(*name) parameters;
    LOWBIT_GGML_FUNCTIONS(LOWBIT_DECLARE)
    // ggml_backend_cpu_get_extra_buffer_types, a private C++ function.
    std::vector<BufferType *> &(*extra_buffer_types)();
    // Whether it has ggml_flash_attn_ext_rows, which gives attention a sixth source.
    bool lists_rows;
};
extern Ggml ggml;

inline size_t row_bytes_of(const Tensor &tensor) { return ggml.row_size(tensor.type, tensor.ne[0]); }

// The operations that the plug-in tells apart, by ggml's names.
// clang-format off
#define LOWBIT_GGML_OPS(X)                                                                  \
    X(MUL_MAT) X(MUL_MAT_ID) X(GET_ROWS) X(SET_ROWS) X(FLASH_ATTN_EXT) X(SOFT_MAX) X(ROPE)  \
    X(UNARY) X(GLU) X(SCALE) X(ADD) X(MUL) X(RMS_NORM) X(NORM) X(L2_NORM) X(SUM_ROWS)       \
    X(MEAN) X(LOG) X(ARGSORT) X(TOP_K) X(SSM_CONV) X(GATED_DELTA_NET)
// clang-format on

// VIEW stands for all that compute nothing. EXACT stands for the others that only copy, compare, or round
// each result as IEEE 754 says.
#define LOWBIT_ENUMERATE(name) name,
enum class Op : uint8_t { NOT_LOOKED_UP, OTHER, VIEW, EXACT, LOWBIT_GGML_OPS(LOWBIT_ENUMERATE) };

constexpr size_t MOST_OPS = 256;
extern std::atomic<Op> known_ops[MOST_OPS];
Op look_up_op(int number);

inline Op op_of(const Tensor &tensor) {
    const Op op = static_cast<size_t>(tensor.op) < MOST_OPS
                      ? known_ops[tensor.op].load(std::memory_order_relaxed)
                      : Op::NOT_LOOKED_UP;
    return op != Op::NOT_LOOKED_UP ? op : look_up_op(tensor.op);
}

// What a UNARY or a GLU applies.
struct alignas(4) Function {
    static constexpr uint8_t UNKNOWN = 255;
    // One of LOWBIT_FUNCTION_*, or UNKNOWN.
    uint8_t number;
    // How a gate limits its two inputs.
    enum : uint8_t { NONE, PLAIN, GPT_OSS } clamp;
    // As for Op::EXACT.
    bool is_exact;
    bool is_looked_up;
};
Function function_of(const Tensor &op);

// The nearest MUL_MAT that a tensor comes from, by way of first sources and within so many steps; or null.
inline const Tensor *product_above(const Tensor *tensor, int most_steps) {
    for (int step = 0; tensor && op_of(*tensor) != Op::MUL_MAT; step++)
        tensor = step < most_steps ? tensor->src[0] : nullptr;
    return tensor;
}

// ggml's structs of callbacks are handled as arrays of words, since their fields move between versions.
using Word = uintptr_t;

template <class Function>
Word word_of(Function *function) {
    return reinterpret_cast<Word>(function);
}

constexpr size_t divide_up(size_t value, size_t by) { return (value + by - 1) / by; }
constexpr size_t round_up(size_t value, size_t step) { return divide_up(value, step) * step; }

}  // namespace lowbit
