// The entry for a program that links the plug-in.

#include "ggml-lowbit.h"
#include "plugin.h"

bool ggml_lowbit_init() {
    return lowbit::install({ggml_backend_cpu_get_extra_buffer_types, ggml_barrier, ggml_threadpool_chunk_set,
                            ggml_threadpool_chunk_add});
}
