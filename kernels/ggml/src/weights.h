// One tensor of weights in packed form.
#pragma once

#include <memory>
#include <mutex>

#include "plugin.h"

namespace lowbit {

// All of a tensor's rows, those of every expert included, as one matrix in the tensor's own memory.
class Weights {
  public:
    // The bytes that the packed form takes, or 0 if there is none.
    static size_t packed_bytes(const ggml_tensor &tensor);

    // The tensor has a packed form, and its memory.
    explicit Weights(ggml_tensor &tensor);

    // Copy bytes in ggml's layout in and out.
    void write(const void *data, size_t offset, size_t bytes);
    void fill(uint8_t value, size_t offset, size_t bytes);
    void read(void *data, size_t offset, size_t bytes);

    // Makes `matrix` usable. Weights that were never written are zeros.
    void settle();

    // Points the tensor at a second copy in ggml's layout, for an operation that only ggml has. The packed
    // one stays, as other contexts may be using it.
    void expose();

    size_t activation_bytes(size_t batch) const { return GGML_PAD(spare_bytes + batch * token_bytes, LINE); }

    ggml_tensor &tensor;
    lowbit_layout layout;
    lowbit_matrix matrix;
    size_t token_bytes;

  private:
    void *const storage;
    size_t storage_bytes, spare_bytes;
    const size_t row_bytes;
    std::once_flag settled, exposed;
    std::unique_ptr<char[]> raw;
};

}  // namespace lowbit
