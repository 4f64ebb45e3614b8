// The entry for a program that links the plug-in.

#include "abi/ggml.h"
#include "ggml-lowbit.h"
#include "join.h"
#include "report.h"

std::vector<struct ggml_backend_buffer_type *> &ggml_backend_cpu_get_extra_buffer_types();

namespace lowbit {

extern "C" {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define LOWBIT_IMPORT(result, name, parameters) result ggml_##name parameters;
LOWBIT_GGML_FUNCTIONS(LOWBIT_IMPORT)
void ggml_log_internal(int level, const char *format, ...);
}

namespace {

bool link_and_join() {
#define LOWBIT_BIND(result, name, parameters) ggml.name = ggml_##name;
    LOWBIT_GGML_FUNCTIONS(LOWBIT_BIND)
    ggml.extra_buffer_types =
        reinterpret_cast<decltype(ggml.extra_buffer_types)>(word_of(ggml_backend_cpu_get_extra_buffer_types));
    ggml.lists_rows = LOWBIT_GGML_LISTS_ROWS;
    constexpr int LEVEL_INFO = 2;
    print_line = [](const char *line) { ggml_log_internal(LEVEL_INFO, "%s", line); };
    return join();
}

}  // namespace
}  // namespace lowbit

bool ggml_lowbit_init() {
    static const bool in_use = lowbit::link_and_join();
    return in_use;
}
