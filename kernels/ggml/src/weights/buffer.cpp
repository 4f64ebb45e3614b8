// Where a buffer's weights end up: packed in private memory, paged from their file, or left mapped there.

#include "buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "../ops/coverage.h"
#include "../report.h"
#include "../settings.h"

namespace lowbit {
namespace {

// Models settle one at a time, so that each sees the memory that the one before it has taken.
std::mutex settling;
std::atomic<uint64_t> private_bytes_of_all;

size_t room_of(const Weights &it) { return round_up(Weights::memory_bytes(it.tensor), LINE); }

}  // namespace

Buffer::Buffer(size_t bytes) : size(bytes), offers(take_offers()) {}

Buffer::~Buffer() { private_bytes_of_all -= private_bytes; }

void Buffer::make_private(Weights &it) {
    if (it.memory) return;
    changes_to_weights++;
    if (it.pager) it.pager->forget(it);
    if (!written) written.emplace(size);
    char *memory = written->commit(it.place, Weights::memory_bytes(it.tensor));
    if (!memory) fail(std::string("there is no memory for ") + it.tensor.name);
    it.move_to(memory);
}

bool Buffer::is_only_looked_up(const Weights &it) const {
    return offers && !offers->is_embedding_multiplied && it.first_product == 0 &&
           std::strcmp(it.tensor.name, EMBEDDING) == 0;
}

bool Buffer::can_be_packed(const Weights &it) const {
    return Weights::packed_bytes(it.tensor) > 0 && !it.is_needed_by_ggml && !is_only_looked_up(it);
}

// Floats are multiplied where they lie. They are in this buffer only so that BLAS does not take them.
bool Buffer::is_worth_packing(const Weights &it) const {
    return can_be_packed(it) && (!it.is_floats() || &it == pruned);
}

// The head, if the user wants it pruned and it can be.
Weights *Buffer::head_to_prune() {
    if (settings.head == Settings::FULL) return nullptr;
    why_not_pruned = "lowbit does not multiply it";
    for (const char *name : {OUTPUT, EMBEDDING}) {
        for (Weights &it : weights) {
            if (std::strcmp(it.tensor.name, name) != 0 || it.is_stack() || !can_be_packed(it)) continue;
            why_not_pruned = PrunedHead::why_not(it.tensor);
            return why_not_pruned.empty() ? &it : nullptr;
        }
    }
    return nullptr;
}

// Dense weights come before experts, as every token reads them. If a mixture does not fit as a whole, all its
// experts are paged. So are any dense weights that are left.
Buffer::Plan Buffer::plan_for(uint64_t budget) {
    Plan plan;
    plan.bytes_left = budget - std::min<uint64_t>(budget, pruned ? PrunedHead::bytes_for(pruned->tensor) : 0);
    const auto pack = [&](Weights *it) {
        plan.bytes_left -= room_of(*it);
        // Codebooks stay mapped. They take their room all the same, or the pager's slots would push them out.
        if (it->is_never_rearranged() && it != pruned) return;
        plan.packed.push_back(it);
        plan.packed_bytes += room_of(*it);
    };
    std::vector<Weights *> stacks, too_large;
    uint64_t stack_bytes = 0;
    for (Weights &it : weights) {
        if (it.memory || !is_worth_packing(it)) continue;
        if (it.is_stack()) {
            stacks.push_back(&it);
            stack_bytes += room_of(it);
        } else if (&it == pruned && settings.head == Settings::SUBSET) {
            // A subset has its own rows, and only a large batch needs the others.
            plan.paged.push_back(&it);
        } else if (room_of(it) <= plan.bytes_left) {
            pack(&it);
        } else {
            too_large.push_back(&it);
        }
    }
    if (stack_bytes <= plan.bytes_left) {
        std::for_each(stacks.begin(), stacks.end(), pack);
    } else {
        plan.paged.insert(plan.paged.end(), stacks.begin(), stacks.end());
    }
    if (!stacks.empty()) plan.paged.insert(plan.paged.end(), too_large.begin(), too_large.end());
    return plan;
}

void Buffer::place_weights(uint64_t locked) {
    for (Weights &it : weights) {
        if (!it.file) make_private(it);
    }
    pruned = head_to_prune();
    const uint64_t budget =
        settings.max_bytes
            ? *settings.max_bytes - std::min<uint64_t>(*settings.max_bytes, private_bytes_of_all)
            : room_for_weights(locked);
    Plan plan = plan_for(budget);
    // A 32-bit address space may have the room, but not in one piece.
    char *next = nullptr;
    while (plan.packed_bytes > 0 && !(next = allocate(from_file, plan.packed_bytes)))
        plan = plan_for(plan.packed_bytes / 4 * 3);

    // The loader has made the whole file resident. Those pages go before the packed ones come.
    const Mappings now;
    for (Weights &it : weights) {
        if (!it.file) continue;
        const auto is_in = [&](const auto &list) { return std::count(list.begin(), list.end(), &it) > 0; };
        if (!is_in(plan.packed) && !is_in(plan.paged)) it.file->map();
        it.file->leave_loader(now);
    }
    // A shortlist gathers single rows, which is quickest where each lies in one piece.
    const auto pack = [&](Weights &it) {
        it.pack(&it == pruned && settings.head == Settings::SHORTLIST);
        private_bytes += ggml.nbytes(&it.tensor);
    };
    // A loop prefetches past the end of its matrix, so the matrices lie in the order of their use.
    std::stable_sort(plan.packed.begin(), plan.packed.end(),
                     [](const Weights *a, const Weights *b) { return a->first_product < b->first_product; });
    for (Weights *it : plan.packed) {
        it->move_to(next);
        pack(*it);
        next += room_of(*it);
    }
    // Weights that were never in a file take no more memory when they are packed, so they need no budget.
    for (Weights &it : weights) {
        if (!it.file && is_worth_packing(it)) pack(it);
    }
    if (pruned) prune(*pruned);
    if (!plan.paged.empty()) private_bytes += pager.emplace(plan.paged, plan.bytes_left).memory().second;
    private_bytes_of_all += private_bytes;
}

void Buffer::prune(Weights &it) {
    if ((it.is_packed || settings.head == Settings::SUBSET) && head.emplace(it).storage) {
        it.head = &*head;
        private_bytes += head->bytes;
    } else {
        head.reset();
        why_not_pruned = "memory is short";
    }
}

void Buffer::lock_weights() {
    std::vector<std::pair<const char *, size_t>> ranges;
    for (Weights &it : weights) {
        if (it.memory) {
            ranges.emplace_back(it.memory, Weights::memory_bytes(it.tensor));
        } else if (!it.pager) {
            ranges.emplace_back(it.file->map(), ggml.nbytes(&it.tensor));
        }
    }
    if (head) ranges.emplace_back(head->storage, head->bytes);
    if (pager) ranges.emplace_back(pager->memory());
    for (const auto &[start, bytes] : ranges) {
        if (mlock(start, bytes) == 0) continue;
        return say(std::string("could not lock all weights in memory: ") + std::strerror(errno) +
                   "; `ulimit -l` may be too low");
    }
}

void Buffer::announce() const {
    uint64_t taken = 0, paged = 0, streamed = 0, looked_up = 0, viewed = 0, beyond_budget = 0;
    for (const Weights &it : weights) {
        const uint64_t bytes = Weights::packed_bytes(it.tensor) > 0 ? ggml.nbytes(&it.tensor) : 0;
        if (it.pager && !it.head) (it.is_stack() ? paged : streamed) += bytes;
        (it.is_packed || it.pager   ? taken
         : is_only_looked_up(it)    ? looked_up
         : it.is_never_rearranged() ? taken
         : it.is_needed_by_ggml     ? viewed
                                    : beyond_budget) += bytes;
    }
    std::string remarks;
    const auto remark = [&](uint64_t bytes, const std::string &text) {
        if (bytes > 0) remarks += "; " + mebibytes(bytes) + " MiB " + text;
    };
    const std::string cause =
        settings.max_bytes ? "beyond LOWBIT_MAX_MIB" : "as memory is short (see LOWBIT_MAX_MIB)";
    if (pager) {
        const size_t slots = pager->slots();
        remark(paged, "of experts are paged through " + std::to_string(slots) +
                          (slots == 1 ? " slot" : " slots") + " a layer, " + cause);
    }
    remark(streamed, "of dense weights are read again for every batch");
    remark(looked_up, "are only looked up");
    remark(viewed, "are used in a way that only ggml has");
    remark(beyond_budget, "stay in the file, " + cause);
    if (head) {
        const size_t scored =
            settings.head == Settings::SUBSET ? settings.subset.size() : settings.candidates;
        remarks += "; the head scores " + std::to_string(scored) + " tokens";
    } else if (!why_not_pruned.empty()) {
        remarks += "; the head is not pruned: " + why_not_pruned;
    }
    announce_share(taken + beyond_budget, *offers, remarks);
}

void Buffer::settle() {
    std::call_once(settled, [this] {
        const std::lock_guard<std::mutex> lock(settling);
        // llama.cpp locks only host buffers, and tells ours nothing. So the sign that the user asked for
        // mlock is that the process's locked memory has grown since the load began.
        const uint64_t now = locked_bytes(), locked = offers ? now - std::min(now, offers->locked_before) : 0;
        place_weights(locked);
        if (offers) announce();
        if (locked > 0) lock_weights();
        is_settled = true;
    });
}

void announce_share(uint64_t taken, const Offers &offers, const std::string &remarks) {
    const uint64_t offered = offers.bytes;
    taken += offers.borrowed_bytes;
    const double share = offered > 0 ? static_cast<double>(taken) / static_cast<double>(offered) : 0;
    announce_later(std::string(lowbit_cpu_tier(&settings.cpu)) + " takes " + decimal(100 * share) +
                   "% of the CPU's weights (" + mebibytes(taken) + " of " + mebibytes(offered) + " MiB)" +
                   remarks);
}

}  // namespace lowbit
