// To find a callback, ggml is handed a struct whose every word is a different recording function. Then the
// public function that uses the callback is called, and the recording tells which word ggml jumped through
// and with which arguments.

#include "probe.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "trial.h"

namespace lowbit {

Slots slots;

namespace {

// What the recorders have seen. Only one thread probes.
struct Recording {
    size_t calls, slot;
    std::array<Word, 5> arguments;
    Word reply;
} recording;

// Every callback takes words and returns at most one. Those beyond its own arguments hold rubbish.
template <size_t SLOT>
Word record(Word a, Word b, Word c, Word d, Word e) {
    recording = {recording.calls + 1, SLOT, {a, b, c, d, e}, recording.reply};
    return recording.reply;
}

template <size_t... SLOT>
Words recorders(std::index_sequence<SLOT...>) {
    return {word_of(record<SLOT>)...};
}

Words recorders() { return recorders(std::make_index_sequence<std::tuple_size_v<Words>>()); }

// Whether `call` makes ggml use exactly one callback, with these first arguments. It is told `reply`.
template <class Call>
bool find_slot(size_t &slot, Word reply, std::initializer_list<Word> arguments, Call call) {
    recording = {0, 0, {}, reply};
    call();
    slot = recording.slot;
    return recording.calls == 1 &&
           std::equal(arguments.begin(), arguments.end(), recording.arguments.begin());
}

bool probe_tensor() {
    const Owned<Context> owner = new_context(false);
    Context *context = owner.get();
    Tensor *matrix = ggml.new_tensor_2d(context, TYPE_F16, 6, 5);
    // ggml puts a tensor's data right after it, which gives the size of the struct.
    if (ggml.get_data(matrix) != matrix + 1 || ggml.get_name(matrix) != matrix->name) return false;
    ggml.set_name(matrix, std::string(2 * MAX_NAME, 'x').c_str());
    const Tensor *view = ggml.view_1d(context, matrix, 6, 24);
    Tensor *input = ggml.new_tensor_2d(context, TYPE_F32, 6, 3);
    const Tensor *product = ggml.mul_mat(context, matrix, input);
    const int64_t ne[] = {6, 5, 1, 1};
    const size_t nb[] = {2, 12, 60, 60};
    return matrix->type == TYPE_F16 && std::equal(ne, ne + 4, matrix->ne) &&
           std::equal(nb, nb + 4, matrix->nb) && matrix->data == matrix + 1 &&
           std::strlen(matrix->name) == MAX_NAME - 1 && !matrix->buffer && !matrix->extra &&
           view->view_src == matrix && view->view_offs == 24 && view->op_params[0] == 24 &&
           product->src[0] == matrix && product->src[1] == input && op_of(*product) == Op::MUL_MAT;
}

bool probe_buffer_type(Tensor *tensor) {
    Words words = recorders();
    auto *type = reinterpret_cast<BufferType *>(words.data());
    const Word self = word_of(type);
    auto &found = slots.type;
    const Word device = word_of(ggml.backend_buft_get_device(type));
    found.device = std::find(words.begin(), words.end(), device) - words.begin();
    // No public function reads the context. `probe_hook` shows that it is here.
    found.context = found.device + 1;
    return found.context < words.size() &&
           find_slot(found.get_name, 0, {self}, [&] { ggml.backend_buft_name(type); }) &&
           find_slot(found.alloc_buffer, 0, {self, 77}, [&] { ggml.backend_buft_alloc_buffer(type, 77); }) &&
           find_slot(found.get_alignment, 64, {self}, [&] { ggml.backend_buft_get_alignment(type); }) &&
           find_slot(found.get_alloc_size, ggml.nbytes(tensor), {self, word_of(tensor)},
                     [&] { ggml.backend_buft_get_alloc_size(type, tensor); });
}

// ggml makes a buffer of no bytes by itself, with null callbacks:
//
//   | callbacks ... | buffer type | context | size | ...
bool probe_buffer(Tensor *tensor) {
    BufferType *type = ggml.backend_cpu_buffer_type();
    Owned<BackendBuffer> owner(ggml.backend_buft_alloc_buffer(type, 0), ggml.backend_buffer_free);
    if (!owner) return false;
    BackendBuffer *buffer = owner.get();
    auto *words = reinterpret_cast<Word *>(buffer);
    const Words callbacks = recorders();
    size_t count = 0;
    while (count < callbacks.size() && words[count] == 0) count++;
    if (words[count] != word_of(type) || words[count + 1] != 0 || words[count + 2] != 0) return false;

    auto &found = slots.buffer;
    found.context = count + 1;
    found.size = count + 2;
    words[found.size] = 4096;
    if (ggml.backend_buffer_get_size(buffer) != 4096) return false;
    std::copy_n(callbacks.begin(), count, words);
    tensor->buffer = buffer;
    char bytes[8];
    const Word self = word_of(buffer), it = word_of(tensor), data = word_of(bytes);
    // A byte may be passed with rubbish above it, so fill values are not compared.
    return find_slot(found.get_base, data, {self}, [&] { ggml.backend_buffer_get_base(buffer); }) &&
           find_slot(found.init_tensor, 0, {self, it},
                     [&] { ggml.backend_buffer_init_tensor(buffer, tensor); }) &&
           find_slot(found.set_tensor, 0, {self, it, data, 3, 5},
                     [&] { ggml.backend_tensor_set(tensor, bytes, 3, 5); }) &&
           find_slot(found.get_tensor, 0, {self, it, data, 3, 5},
                     [&] { ggml.backend_tensor_get(tensor, bytes, 3, 5); }) &&
           find_slot(found.memset_tensor, 0, {self, it},
                     [&] { ggml.backend_tensor_memset(tensor, 1, 3, 5); }) &&
           recording.arguments[3] == 3 && recording.arguments[4] == 5 &&
           find_slot(found.clear, 0, {self}, [&] { ggml.backend_buffer_clear(buffer, 1); }) &&
           find_slot(found.reset, 0, {self}, [&] { ggml.backend_buffer_reset(buffer); }) &&
           find_slot(found.free_buffer, 0, {self}, [&] { owner.reset(); });
}

// Whether the list is three pointers, to its start, its end and the end of its room, as ours is.
bool probe_list() {
    const std::vector<BufferType *> &list = ggml.extra_buffer_types();
    return list.size() <= list.capacity() && list.capacity() <= 64;
}

// Takes one operation. It follows no pointer until the other arguments have shown who is calling.
struct HookProbe final : ExtraBufferType, TensorTraits {
    static constexpr size_t WORK_BYTES = 4096;
    Device *device = nullptr;
    Threadpool *pool = nullptr;
    const Tensor *expected = nullptr;
    bool is_asked = false, is_planned = false, is_run = false;

    bool supports_op(Device *cpu, const Tensor *op) override {
        return is_asked = cpu == device && op == expected;
    }

    TensorTraits *get_tensor_traits(const Tensor *op) override { return op == expected ? this : nullptr; }

    bool work_size(int threads, const Tensor *op, size_t &bytes) override {
        if (threads != 1 || op != expected) return false;
        bytes = WORK_BYTES;
        return is_planned = true;
    }

    bool compute_forward(ComputeParams *params, Tensor *op) override {
        if (!is_planned || op != expected) return false;
        is_run = params->thread == 0 && params->threads == 1 && params->work_bytes / WORK_BYTES == 1 &&
                 params->work && params->pool == pool;
        return true;
    }
};

bool probe_hook(Device *cpu) {
    const Owned<Context> context = new_context(false);
    Tensor *factor = ggml.new_tensor_2d(context.get(), TYPE_F32, 1, 1);
    *static_cast<float *>(factor->data) = 1;
    Tensor *product = ggml.mul_mat(context.get(), factor, factor);
    const Trial trial(cpu);
    HookProbe hook;
    hook.device = cpu;
    hook.pool = trial.pool.get();
    hook.expected = product;
    Words words{};
    words[slots.type.context] = word_of<ExtraBufferType>(&hook);
    auto *type = reinterpret_cast<BufferType *>(words.data());

    ggml.extra_buffer_types().push_back(type);
    if (trial.compute(context.get(), product) && hook.is_run) {
        const Owned<BackendBuffer> empty(ggml.backend_buft_alloc_buffer(type, 0), ggml.backend_buffer_free);
        factor->buffer = empty.get();
        ggml.backend_dev_supports_op(cpu, product);
    }
    ggml.extra_buffer_types().pop_back();
    return hook.is_asked && !unknown_call_seen;
}

}  // namespace

const char *probe(Device *cpu) {
    if (!probe_tensor()) return "ggml_tensor";
    const Owned<Context> context = new_context(false);
    Tensor *tensor = ggml.new_tensor_2d(context.get(), TYPE_F32, 8, 1);
    if (!probe_buffer_type(tensor)) return "ggml_backend_buffer_type";
    if (!probe_buffer(tensor)) return "ggml_backend_buffer";
    if (!probe_list()) return "list of extra buffer types";
    return probe_hook(cpu) ? nullptr : "interface for extra buffer types";
}

//   | version of the interface | callbacks ... |
Registration *empty_registration() {
    static Words words;
    auto *made = reinterpret_cast<Registration *>(words.data());
    words = recorders();
    size_t name = 0, count = 0;
    if (!find_slot(name, 0, {word_of(made)}, [&] { ggml.backend_reg_name(made); }) ||
        !find_slot(count, 0, {word_of(made)}, [&] { ggml.backend_reg_dev_count(made); })) {
        return nullptr;
    }
    words = {};
    std::memcpy(words.data(), ggml.backend_cpu_reg(), sizeof(int));
    words[name] = word_of(+[](Registration *) { return "lowbit"; });
    words[count] = word_of(+[](Registration *) -> size_t { return 0; });
    return made;
}

}  // namespace lowbit
