// The kernel for each of ggml's types, and the sizes that follow from it.
#pragma once

#include <lowbit.h>

#include "../abi/ggml.h"

namespace lowbit {

// Sizes in a buffer, and in the work buffer, are multiples of this, so that threads seldom share a cache
// line.
constexpr size_t LINE = 64;

struct KernelInfo {
    const char *name;
    size_t block_len, block_bytes;
    bool runs_raw;
};

// Null if lowbit has none.
const KernelInfo *kernel_for(int type);

lowbit_sizes sizes_of(const lowbit_layout &layout, size_t batch);

// Some rows of a tensor's type and width as lowbit sees them, and the room that tokens take once prepared for
// them.
struct Form {
    Form() = default;
    Form(const Tensor &tensor, size_t rows);

    size_t activation_bytes(size_t batch) const { return round_up(spare_bytes + batch * token_bytes, LINE); }

    lowbit_layout layout{};
    size_t token_bytes = 0, spare_bytes = 0;
};

}  // namespace lowbit
