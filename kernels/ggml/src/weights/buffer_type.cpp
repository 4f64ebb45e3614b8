// The callbacks through which ggml uses a buffer.

#include <algorithm>

#include "../abi/probe.h"
#include "buffer.h"

namespace lowbit {
namespace {

Words the_type;

// ggml lays tensors out from a buffer's base, but reads no address in a buffer that is not a host's. The
// hook gives a tensor a real one before any operation of ggml's reads it.
constexpr uintptr_t BASE = 4096;

Buffer &contents(BackendBuffer *buffer) {
    return *reinterpret_cast<Buffer *>(reinterpret_cast<Word *>(buffer)[slots.buffer.context]);
}

int init_tensor(BackendBuffer *buffer, Tensor *tensor) {
    if (!tensor->view_src) {
        Buffer &owner = contents(buffer);
        tensor->extra =
            &owner.weights.emplace_back(*tensor, owner, reinterpret_cast<uintptr_t>(tensor->data) - BASE);
    } else if (Weights *weights = weights_under(tensor)) {
        // It is not known yet which operation reads the view. If lowbit cannot take that after all, ggml can
        // read the file, where there is one.
        if (!weights->file || !weights->has_matrices_of(*tensor))
            weights->note_read_by_ggml(ggml.nbytes(tensor));
    }
    return STATUS_SUCCESS;
}

void set_tensor(BackendBuffer *buffer, Tensor *tensor, const void *data, size_t offset, size_t bytes) {
    Weights &weights = *weights_under(tensor);
    changes_to_weights++;
    if (weights.refer_to_file(data, tensor->view_offs + offset, bytes)) return;
    contents(buffer).make_private(weights);
    weights.write(data, tensor->view_offs + offset, bytes);
}

void get_tensor(BackendBuffer *, const Tensor *tensor, void *data, size_t offset, size_t bytes) {
    weights_under(tensor)->read(data, tensor->view_offs + offset, bytes);
}

void memset_tensor(BackendBuffer *buffer, Tensor *tensor, uint8_t value, size_t offset, size_t bytes) {
    const std::vector<uint8_t> piece(std::min<size_t>(bytes, 1 << 20), value);
    for (size_t done = 0; done < bytes; done += piece.size()) {
        set_tensor(buffer, tensor, piece.data(), offset + done, std::min(piece.size(), bytes - done));
    }
}

void clear(BackendBuffer *buffer, uint8_t value) {
    for (Weights &it : contents(buffer).weights)
        memset_tensor(buffer, &it.tensor, value, 0, ggml.nbytes(&it.tensor));
}

// Forgets all tensors.
void reset(BackendBuffer *buffer) {
    delete &contents(buffer);
    reinterpret_cast<Word *>(buffer)[slots.buffer.context] =
        word_of(new Buffer(ggml.backend_buffer_get_size(buffer)));
}

BackendBuffer *alloc_buffer(BufferType *type, size_t bytes) {
    // ggml makes a buffer of no bytes by itself, so the struct has the size that it expects.
    BackendBuffer *buffer = ggml.backend_buft_alloc_buffer(type, 0);
    auto *words = reinterpret_cast<Word *>(buffer);
    const auto &slot = slots.buffer;
    words[slot.free_buffer] = word_of(+[](BackendBuffer *freed) { delete &contents(freed); });
    words[slot.get_base] = word_of(+[](BackendBuffer *) { return BASE; });
    words[slot.init_tensor] = word_of(init_tensor);
    words[slot.memset_tensor] = word_of(memset_tensor);
    words[slot.set_tensor] = word_of(set_tensor);
    words[slot.get_tensor] = word_of(get_tensor);
    words[slot.clear] = word_of(clear);
    words[slot.reset] = word_of(reset);
    words[slot.context] = word_of(new Buffer(bytes));
    words[slot.size] = bytes;
    return buffer;
}

}  // namespace

BufferType *buffer_type(Device *cpu, ExtraBufferType *hook) {
    const auto &slot = slots.type;
    the_type[slot.get_name] = word_of(+[](BufferType *) { return "CPU_LOWBIT"; });
    the_type[slot.alloc_buffer] = word_of(alloc_buffer);
    the_type[slot.get_alignment] = word_of(+[](BufferType *) { return LINE; });
    the_type[slot.get_alloc_size] =
        word_of(+[](BufferType *, const Tensor *it) { return Weights::memory_bytes(*it); });
    the_type[slot.device] = word_of(cpu);
    the_type[slot.context] = word_of(hook);
    return reinterpret_cast<BufferType *>(the_type.data());
}

bool is_ours(BackendBuffer *buffer) {
    return buffer && word_of(ggml.backend_buffer_get_type(buffer)) == word_of(the_type.data());
}

}  // namespace lowbit
