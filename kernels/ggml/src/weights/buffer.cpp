// Where a buffer's weights end up: packed in private memory, or in their file.

#include "buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "../report.h"
#include "../settings.h"

namespace lowbit {
namespace {

// Models settle one at a time, so that each sees the memory that the one before it has taken.
std::mutex settling;
std::atomic<uint64_t> packed_by_all;

size_t room_of(const Weights &it) { return round_up(Weights::memory_bytes(it.tensor), LINE); }

}  // namespace

Buffer::Buffer(size_t bytes) : size(bytes), offers(take_offers()) {}

Buffer::~Buffer() { packed_by_all -= packed_bytes; }

void Buffer::make_private(Weights &it) {
    if (it.memory) return;
    if (!written) written.emplace(size);
    char *memory = written->commit(it.place, Weights::memory_bytes(it.tensor));
    if (!memory) fail(std::string("there is no memory for ") + it.tensor.name);
    it.move_to(memory);
}

bool Buffer::is_only_looked_up(const Weights &it) const {
    return offers && !offers->is_embedding_multiplied && !it.is_multiplied &&
           std::strcmp(it.tensor.name, EMBEDDING) == 0;
}

bool Buffer::is_worth_packing(const Weights &it) const {
    return Weights::packed_bytes(it.tensor) > 0 && !it.is_needed_by_ggml && !is_only_looked_up(it);
}

// Those in the file that are to be packed. Dense weights come before experts, as every token reads them.
std::vector<Weights *> Buffer::within_budget(uint64_t locked) {
    uint64_t left = settings.max_bytes
                        ? *settings.max_bytes - std::min<uint64_t>(*settings.max_bytes, packed_by_all)
                        : room_for_weights(locked);
    std::vector<Weights *> chosen;
    for (const bool dense : {true, false}) {
        for (Weights &it : weights) {
            if (it.memory || (it.tensor.ne[2] == 1) != dense || !is_worth_packing(it) || room_of(it) > left)
                continue;
            left -= room_of(it);
            chosen.push_back(&it);
        }
    }
    return chosen;
}

void Buffer::pack_weights(uint64_t locked) {
    for (Weights &it : weights) {
        if (!it.file) make_private(it);
    }
    std::vector<Weights *> chosen = within_budget(locked);
    size_t bytes = 0;
    for (const Weights *it : chosen) bytes += room_of(*it);
    char *next = bytes > 0 ? from_file.emplace(bytes).commit(0, bytes) : nullptr;
    if (!next) {
        from_file.reset();
        chosen.clear();
    }

    // The loader has made the whole file resident. Those pages go before the packed ones come.
    const Mappings now;
    for (Weights &it : weights) {
        if (!it.file) continue;
        if (std::find(chosen.begin(), chosen.end(), &it) == chosen.end()) it.file->map();
        it.file->leave_loader(now);
    }
    for (Weights *it : chosen) {
        it->move_to(next);
        it->pack();
        next += room_of(*it);
    }
    // Weights that were never in a file take no more memory when they are packed, so they need no budget.
    for (Weights &it : weights) {
        if (!it.file && is_worth_packing(it)) it.pack();
        if (it.is_packed) packed_bytes += ggml.nbytes(&it.tensor);
    }
    packed_by_all += packed_bytes;
}

void Buffer::lock_weights() {
    for (Weights &it : weights) {
        const size_t bytes = it.memory ? Weights::memory_bytes(it.tensor) : ggml.nbytes(&it.tensor);
        if (mlock(it.memory ? it.memory : it.file->map(), bytes) == 0) continue;
        return say(std::string("could not lock all weights in memory: ") + std::strerror(errno) +
                   "; `ulimit -l` may be too low");
    }
}

void Buffer::announce() const {
    uint64_t looked_up = 0, viewed = 0, beyond_budget = 0;
    for (const Weights &it : weights) {
        if (it.is_packed || Weights::packed_bytes(it.tensor) == 0) continue;
        (is_only_looked_up(it)  ? looked_up
         : it.is_needed_by_ggml ? viewed
                                : beyond_budget) += ggml.nbytes(&it.tensor);
    }
    std::string remarks;
    const auto remark = [&](uint64_t bytes, const char *text) {
        if (bytes > 0) remarks += "; " + mebibytes(bytes) + " MiB " + text;
    };
    remark(looked_up, "are only looked up");
    remark(viewed, "are used in a way that only ggml has");
    remark(beyond_budget, settings.max_bytes ? "stay in the file, beyond LOWBIT_MAX_MIB"
                                             : "stay in the file, as memory is short (see LOWBIT_MAX_MIB)");
    announce_share(packed_bytes, offers->bytes, remarks);
}

void Buffer::settle() {
    std::call_once(settled, [this] {
        const std::lock_guard<std::mutex> lock(settling);
        // llama.cpp locks only host buffers, and tells ours nothing. So the sign that the user asked for
        // mlock is that the process's locked memory has grown since the load began.
        const uint64_t now = locked_bytes(), locked = offers ? now - std::min(now, offers->locked_before) : 0;
        pack_weights(locked);
        if (offers) announce();
        if (locked > 0) lock_weights();
    });
}

void announce_share(uint64_t packed, uint64_t offered, const std::string &remarks) {
    const double share = offered > 0 ? static_cast<double>(packed) / static_cast<double>(offered) : 0;
    say(std::string(lowbit_cpu_tier(&settings.cpu)) + " takes " + decimal(100 * share) +
        "% of the CPU's weights (" + mebibytes(packed) + " of " + mebibytes(offered) + " MiB)" + remarks);
}

}  // namespace lowbit
