// The buffer type that holds the plug-in's weights.
//
// A buffer has no memory of its own at first. Weights that come from a mapped file stay there until the
// first graph that uses the buffer is planned. By then the program has allocated its cache and its graph,
// and has shown which weights it views, so `settle` knows what may be packed and what should be.
#pragma once

#include <deque>

#include "../head/pruned.h"
#include "../paging/pager.h"
#include "memory.h"
#include "offers.h"
#include "weights.h"

namespace lowbit {

class Buffer {
  public:
    explicit Buffer(size_t bytes);
    ~Buffer();
    Buffer(const Buffer &) = delete;
    Buffer &operator=(const Buffer &) = delete;

    // Packs what is to be packed, and says so. Only the first call does anything.
    void settle();

    // Gives weights their private memory, unless they have it.
    void make_private(Weights &it);

    std::deque<Weights> weights;
    std::atomic<bool> is_settled{false};

  private:
    bool is_only_looked_up(const Weights &it) const;
    bool can_be_packed(const Weights &it) const;
    bool is_worth_packing(const Weights &it) const;
    Weights *head_to_prune();
    // What becomes of the weights in the file. Those in neither list stay mapped.
    struct Plan {
        std::vector<Weights *> packed, paged;
        uint64_t packed_bytes = 0, bytes_left = 0;
    };
    Plan plan_for(uint64_t budget);
    // `locked` is what the loader has locked.
    void place_weights(uint64_t locked);
    void prune(Weights &it);
    void lock_weights();
    void announce() const;

    const size_t size;
    const std::optional<Offers> offers;
    std::once_flag settled;
    // Memory at the places that ggml has chosen, and that for the weights which `settle` reads from a file.
    std::optional<Pages> written, from_file;
    // The head, if it is to be pruned.
    Weights *pruned = nullptr;
    std::optional<PrunedHead> head;
    std::string why_not_pruned;
    // After the weights, so that its threads end first.
    std::optional<Pager> pager;
    // What counts against LOWBIT_MAX_MIB.
    uint64_t private_bytes = 0;
};

// Makes the buffer type, once.
BufferType *buffer_type(Device *cpu, ExtraBufferType *hook);

bool is_ours(BackendBuffer *buffer);

// The weights of the plug-in's that `tensor` is, or is a view of; null for any other.
inline Weights *weights_under(const Tensor *tensor) {
    if (tensor && tensor->view_src) tensor = tensor->view_src;
    return tensor && is_leaf(*tensor) && tensor->extra && is_ours(tensor->buffer)
               ? static_cast<Weights *>(tensor->extra)
               : nullptr;
}

// The line for a model that has loaded: how many of the bytes that were offered lowbit multiplies. `taken`
// are those in its buffer.
void announce_share(uint64_t taken, const Offers &offers, const std::string &remarks = "");

}  // namespace lowbit
