// A ggml that differs from the real one in the way that $CHANGE names, and a program that asks it for its
// buffer types. Both are in this library, where the plug-in looks first, because its CPU backend is here.

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "ggml-backend-impl.h"
#include "ggml-cpu.h"

#define REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function))

static bool is(const char *change) { return std::strcmp(std::getenv("CHANGE"), change) == 0; }

ggml_backend_reg_t ggml_backend_cpu_reg() {
    static ggml_backend_reg copy = *REAL(ggml_backend_cpu_reg)();
    return &copy;
}

const char *ggml_get_name(const ggml_tensor *tensor) { return tensor->name + (is("tensor") ? 8 : 0); }

size_t ggml_backend_buft_get_alignment(ggml_backend_buffer_type_t type) {
    return is("buffer-type") ? 64 : type->iface.get_alignment(type);
}

void ggml_backend_cpu_set_threadpool(ggml_backend_t backend, ggml_threadpool_t pool) {
    if (!is("params")) REAL(ggml_backend_cpu_set_threadpool)(backend, pool);
}

void ggml_backend_tensor_set(ggml_tensor *tensor, const void *data, size_t offset, size_t bytes) {
    if (is("buffer")) std::swap(offset, bytes);
    tensor->buffer->iface.set_tensor(tensor->buffer, tensor, data, offset, bytes);
    // As if the first quant of a block meant something else.
    if (is("blocks") && tensor->type == GGML_TYPE_Q8_0 && ggml_backend_buffer_is_host(tensor->buffer)) {
        for (size_t at = 2; at < bytes; at += 34) static_cast<uint8_t *>(tensor->data)[at] ^= 0x80;
    }
}

int main() {
    void *list =
        ggml_backend_reg_get_proc_address(ggml_backend_cpu_reg(), "ggml_backend_dev_get_extra_bufts");
    std::printf("types:");
    for (auto *type = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(list)(nullptr); *type; type++) {
        std::printf(" %s", ggml_backend_buft_name(*type));
    }
    std::printf(".\n");
}
