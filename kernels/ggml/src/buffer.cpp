#include "buffer.h"

#include <sys/mman.h>

#include <cstring>
#include <deque>

#include "choice.h"
#include "ggml-cpp.h"
#include "operators.h"

namespace lowbit {
namespace {

ggml_backend_buffer_type the_type;

// A tensor without a packed form lies in it as in any CPU buffer.
struct Buffer {
    ggml_backend_buffer_ptr memory;
    std::deque<Weights> weights;
};

Buffer &contents(ggml_backend_buffer_t buffer) { return *static_cast<Buffer *>(buffer->context); }

// Every weight is read for every token, so large pages save many misses of the TLB.
void ask_for_large_pages([[maybe_unused]] void *start, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
    constexpr uintptr_t LARGE = 2 << 20;
    const auto from = reinterpret_cast<uintptr_t>(start), first = GGML_PAD(from, LARGE);
    if (first < from + bytes)
        madvise(reinterpret_cast<void *>(first), (from + bytes - first) / LARGE * LARGE, MADV_HUGEPAGE);
#endif
}

ggml_backend_buffer_i interface() {
    ggml_backend_buffer_i calls{};
    calls.free_buffer = [](ggml_backend_buffer_t buffer) {
        note_freed(buffer->size);
        delete &contents(buffer);
    };
    calls.get_base = [](ggml_backend_buffer_t buffer) {
        return ggml_backend_buffer_get_base(contents(buffer).memory.get());
    };
    calls.init_tensor = [](ggml_backend_buffer_t buffer, ggml_tensor *tensor) {
        if (!tensor->view_src && Weights::packed_bytes(*tensor) > 0) {
            tensor->extra = &contents(buffer).weights.emplace_back(*tensor);
        }
        return GGML_STATUS_SUCCESS;
    };
    calls.memset_tensor = [](ggml_backend_buffer_t, ggml_tensor *tensor, uint8_t value, size_t at,
                             size_t bytes) {
        if (Weights *weights = weights_under(tensor))
            return weights->fill(value, tensor->view_offs + at, bytes);
        std::memset(static_cast<char *>(tensor->data) + at, value, bytes);
    };
    calls.set_tensor = [](ggml_backend_buffer_t, ggml_tensor *tensor, const void *data, size_t at,
                          size_t bytes) {
        if (Weights *weights = weights_under(tensor))
            return weights->write(data, tensor->view_offs + at, bytes);
        std::memcpy(static_cast<char *>(tensor->data) + at, data, bytes);
    };
    calls.get_tensor = [](ggml_backend_buffer_t, const ggml_tensor *tensor, void *data, size_t at,
                          size_t bytes) {
        if (Weights *weights = weights_under(tensor))
            return weights->read(data, tensor->view_offs + at, bytes);
        std::memcpy(data, static_cast<const char *>(tensor->data) + at, bytes);
    };
    calls.clear = [](ggml_backend_buffer_t buffer, uint8_t value) {
        ggml_backend_buffer_clear(contents(buffer).memory.get(), value);
        for (Weights &weights : contents(buffer).weights)
            weights.fill(value, 0, ggml_nbytes(&weights.tensor));
    };
    calls.reset = [](ggml_backend_buffer_t buffer) { contents(buffer).weights.clear(); };
    return calls;
}

ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t bytes) {
    ggml_backend_buffer_ptr memory(ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), bytes));
    if (!memory) return nullptr;
    ask_for_large_pages(ggml_backend_buffer_get_base(memory.get()), bytes);
    note_allocated(bytes);
    return ggml_backend_buffer_init(type, interface(), new Buffer{std::move(memory), {}}, bytes);
}

}  // namespace

ggml_backend_buffer_type_t buffer_type(ggml_backend_dev_t cpu) {
    the_type.iface.get_name = [](ggml_backend_buffer_type_t) { return "CPU_LOWBIT"; };
    the_type.iface.alloc_buffer = allocate;
    the_type.iface.get_alignment = [](ggml_backend_buffer_type_t) { return LINE; };
    the_type.iface.get_alloc_size = [](ggml_backend_buffer_type_t, const ggml_tensor *tensor) {
        return std::max(Weights::packed_bytes(*tensor), ggml_nbytes(tensor));
    };
    the_type.device = cpu;
    the_type.context = operators();
    return &the_type;
}

bool is_ours(const ggml_backend_buffer *buffer) { return buffer && buffer->buft == &the_type; }

}  // namespace lowbit
