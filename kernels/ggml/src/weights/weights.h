// One tensor in the plug-in's buffer.
#pragma once

#include <lowbit.h>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>

#include "../abi/ggml.h"
#include "form.h"
#include "mapping.h"

namespace lowbit {

class Buffer;
class Pager;
class PrunedHead;

// Counts the writes to weights, any of which may change where their bytes lie.
inline std::atomic<Word> changes_to_weights;

// The bytes are in the model's file, in private memory, or both. In memory they start in ggml's layout, and
// may then be packed where they lie: all rows, those of every expert included, as one matrix. From the file,
// they are multiplied through a pager, or where they are mapped.
class Weights {
  public:
    // The bytes that the packed form takes, or 0 if there is none.
    static size_t packed_bytes(const Tensor &tensor);
    // The layout of so many rows of the tensor's width and type, which must have a packed form.
    static lowbit_layout layout_of(const Tensor &tensor, size_t rows);
    // Room for either layout.
    static size_t memory_bytes(const Tensor &tensor);

    Weights(Tensor &tensor, Buffer &buffer, size_t place) : tensor(tensor), buffer(buffer), place(place) {}

    // If this is the first write, is of the whole tensor and comes from a mapped file, notes where it lies
    // there in place of copying it, and returns true.
    bool refer_to_file(const void *data, size_t offset, size_t bytes);
    // Gives it `memory_bytes` of zeros, and reads the file into them.
    void move_to(char *private_memory);
    // It must have its memory. With `keep_rows`, the rows stay as they are if the kernel can multiply them
    // so.
    void pack(bool keep_rows = false);
    // It must have its file.
    void page_through(Pager &new_pager);

    // Packs some raw rows of its width and type into `storage`, which has room for the next multiple of 64
    // rows.
    lowbit_matrix pack_rows(const char *raw, size_t rows, char *storage) const;

    // Copy bytes in ggml's layout in and out. To be written, it must have its memory.
    void write(const void *data, size_t offset, size_t bytes);
    void read(void *data, size_t offset, size_t bytes) const;

    // Some bytes in ggml's layout, for an operation that ggml computes. They stay there until the next write.
    // It must have a file or its memory.
    const char *in_ggml_layout(size_t offset, size_t bytes);

    // Whether `part`, which is the tensor or a view of it, is matrices of neighbouring whole rows.
    bool has_matrices_of(const Tensor &part) const;
    // One of those matrices. The weights must be packed.
    lowbit_matrix matrix_of(const Tensor &part, size_t i2 = 0, size_t i3 = 0) const;

    // Notes before the weights are packed that lowbit will multiply by them, or that ggml will read so many
    // of their bytes.
    void note_product();
    void note_read_by_ggml(size_t bytes);

    bool is_floats() const { return ggml.blck_size(tensor.type) == 1; }
    // Whether it has a packed form, which is the same as ggml's.
    bool is_never_rearranged() const;
    bool is_stack() const { return tensor.ne[2] > 1; }

    Tensor &tensor;
    Buffer &buffer;
    // Where ggml has put it in the buffer.
    const size_t place;
    std::unique_ptr<FileRange> file;
    char *memory = nullptr;
    // Whether ggml reads so much of it that a packed form would be a second copy.
    std::atomic<bool> is_needed_by_ggml{false};
    // Zero until a graph is seen to multiply by it. The numbers follow the order of the products.
    std::atomic<Word> first_product{0};

    bool is_packed = false;
    Pager *pager = nullptr;
    // Set if it is the head, and the user wants that pruned.
    const PrunedHead *head = nullptr;
    // Of all rows, once it is packed or paged.
    Form form;

  private:
    lowbit_matrix matrix{};
    // Whether the memory has left ggml's layout.
    bool is_rearranged = false;
    std::mutex mutex;
    // Parts of packed weights that have no file, in ggml's layout, by their offset and their size.
    std::map<std::pair<size_t, size_t>, std::vector<char>> copies;
};

}  // namespace lowbit
