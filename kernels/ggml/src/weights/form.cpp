#include "form.h"

#include <array>
#include <atomic>
#include <mutex>

#include "../report.h"
#include "../settings.h"

namespace lowbit {
namespace {

KernelInfo describe(int type) {
    const char *name = lowbit_kernel_for_type(type);
    lowbit_kernel_info info{};
    info.struct_size = sizeof info;
    if (!name || lowbit_kernel_describe(name, &info) != LOWBIT_OK) return {};
    // Forks of ggml have given the same type ids to other blocks.
    const bool is_same = std::string(name).rfind(lower_case(ggml.type_name(type)) + ".", 0) == 0 &&
                         info.block_len == static_cast<size_t>(ggml.blck_size(type)) &&
                         info.block_bytes == ggml.type_size(type);
    return is_same ? KernelInfo{name, info.block_len, info.block_bytes, info.runs_raw != 0} : KernelInfo{};
}

}  // namespace

// Only types that occur are looked up, because ggml does not check one against the end of its table.
const KernelInfo *kernel_for(int type) {
    struct Entry {
        std::atomic<bool> is_known;
        KernelInfo kernel;
    };
    static std::array<Entry, 64> entries;
    if (static_cast<size_t>(type) >= entries.size()) return nullptr;
    Entry &entry = entries[type];
    if (!entry.is_known.load(std::memory_order_acquire)) {
        static std::mutex mutex;
        const std::lock_guard<std::mutex> lock(mutex);
        if (!entry.is_known) entry.kernel = describe(type);
        entry.is_known = true;
    }
    return entry.kernel.name ? &entry.kernel : nullptr;
}

lowbit_sizes sizes_of(const lowbit_layout &layout, size_t batch) {
    lowbit_sizes sizes{};
    sizes.struct_size = sizeof sizes;
    must(lowbit_layout_sizes(&layout, batch, &sizes));
    return sizes;
}

Form::Form(const Tensor &tensor, size_t rows) {
    must(lowbit_layout_init(&layout, &settings.cpu, kernel_for(tensor.type)->name, rows, tensor.ne[0]));
    spare_bytes = sizes_of(layout, 0).activation_bytes;
    token_bytes = sizes_of(layout, 1).activation_bytes - spare_bytes;
}

}  // namespace lowbit
