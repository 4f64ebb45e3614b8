#include "pager.h"

#include <thread>

#include "../report.h"

namespace lowbit {
namespace {

// Enough for most of what one token misses in a layer, so that flash need not wait for the products.
constexpr uint64_t MOST_BUFFERS = 16;

}  // namespace

Pager::Pager(const std::vector<Weights *> &paged, uint64_t budget) {
    uint64_t buffer_bytes = 0, slot_bytes = 0, most_experts = 0;
    for (Weights *it : paged) {
        it->page_through(*this);
        buffer_bytes = std::max<uint64_t>(buffer_bytes, piece_bytes(it->tensor));
        if (!it->is_stack()) continue;
        slot_bytes += Stack::slot_bytes(it->tensor);
        most_experts = std::max<uint64_t>(most_experts, it->tensor.ne[2]);
    }
    // The slots come first, but leave the readers one buffer each. What is too little for another slot in
    // every layer becomes more buffers. If the system refuses that much, less is asked for, and in the end
    // nothing.
    size_t buffers = 0;
    for (uint64_t spare = budget - std::min(budget, Readers::THREADS * buffer_bytes);;
         spare = spare / 4 * 3) {
        slot_count = slot_bytes > 0 ? std::min(spare / slot_bytes, most_experts) : 0;
        buffers = std::min(Readers::THREADS + (spare - slot_count * slot_bytes) / buffer_bytes, MOST_BUFFERS);
        const uint64_t wanted = buffers * buffer_bytes + slot_count * slot_bytes;
        start = allocate(pages, wanted);
        size = start ? wanted : 0;
        if (start || spare == 0) break;
    }
    if (!start) buffers = 0;

    readers.emplace(start, buffers, buffer_bytes);
    char *next = start + buffers * buffer_bytes;
    for (const Weights *it : paged) {
        if (!it->is_stack()) continue;
        stacks.try_emplace(&it->tensor, *it, next, slot_count);
        next += slot_count * Stack::slot_bytes(it->tensor);
    }
}

Pager::~Pager() {
    count_traffic();
    const auto tell = [](const Traffic &traffic, const char *unit) {
        if (traffic.batches == 0) return;
        say("paging took " +
            decimal(static_cast<double>(traffic.reads) / static_cast<double>(traffic.batches)) +
            " reads and " + mebibytes(traffic.bytes / traffic.batches) + " MiB for each of " +
            std::to_string(traffic.batches) + unit);
    };
    tell(larger_batches, " batches of several tokens");
    tell(single_tokens, " single tokens");
}

void Pager::count_traffic() {
    present_traffic->reads += readers->reads.exchange(0);
    present_traffic->bytes += readers->bytes_read.exchange(0);
}

void Pager::plan(const Tensor &op) {
    const Turn lock(turn);
    const auto found = stacks.find(op.src[0]);
    if (found == stacks.end() || layer_of.count(op.src[0]) > 0) return;
    const int64_t experts = op.src[0]->ne[2];
    const Layer *last = layers.empty() || layers.back().stacks.empty() ? nullptr : &layers.back();
    if (!last || last->ids != op.src[2] || last->stacks[0]->weights.tensor.ne[2] != experts)
        layers.emplace_back(op, std::min<size_t>(slot_count, experts));
    layers.back().stacks.push_back(&found->second);
    layer_of[op.src[0]] = layers.size() - 1;
}

void Pager::begin_layer(const Tensor &op, size_t index, const std::vector<uint32_t> &chosen) {
    const bool is_one_token = op.ne[2] == 1;
    if (index == 0) {
        count_traffic();
        present_traffic = is_one_token ? &single_tokens : &larger_batches;
        present_traffic->batches++;
    }
    Layer &own = layers[index];
    own.residents.record(op, chosen);
    own.guesser.learn(choices_of(op, 0));
    guessed.clear();
    if (!is_one_token || index + 1 == layers.size() || !readers->is_storage_slow()) return;
    Layer &following = layers[index + 1];
    const std::vector<uint32_t> likely = following.guesser.guess(op, own.guesser);
    for (Stack *it : following.stacks) it->look_up(likely, nullptr, guessed);
}

void Pager::begin(const std::vector<Piece> &misses, std::vector<Piece> later) {
    for (const Hit &hit : hits) hit.cell->is_awaited.store(true, std::memory_order_relaxed);
    next_hit = 0;
    later.insert(later.end(), guessed.begin(), guessed.end());
    readers->ask(misses, later);
}

Pager::Turn Pager::begin_experts(const Weights &weights, const Tensor &op,
                                 const std::vector<uint32_t> &chosen) {
    Turn lock(turn);
    std::vector<Piece> misses, later;
    hits.clear();
    const auto found = layer_of.find(op.src[0]);
    if (found == layer_of.end()) {
        // A view of a stack has no slots.
        stack = nullptr;
        for (const uint32_t expert : chosen) cut(weights, *op.src[0], expert, 0, misses);
    } else {
        stack = &stacks.at(op.src[0]);
        layer = &layers[found->second];
        auto place = std::find(layer->stacks.begin(), layer->stacks.end(), stack);
        if (place == layer->stacks.begin()) begin_layer(op, found->second, chosen);
        stack->look_up(chosen, &hits, misses);
        while (++place != layer->stacks.end()) (*place)->look_up(chosen, nullptr, later);
    }
    begin(misses, std::move(later));
    return lock;
}

Pager::Turn Pager::begin_matrix(const Weights &weights, const Tensor &part, size_t i2, size_t i3) {
    Turn lock(turn);
    std::vector<Piece> misses;
    hits.clear();
    stack = nullptr;
    cut(weights, part, i2, i3, misses);
    begin(misses, {});
    return lock;
}

void Pager::share(char *own, const std::function<void(const Piece &, const lowbit_matrix &)> &multiply) {
    for (size_t index = 0; (index = next_hit++) < hits.size();) {
        multiply(hits[index].piece, hits[index].cell->matrix);
        hits[index].cell->is_awaited.store(false, std::memory_order_release);
    }
    while (const std::optional<Readers::Taken> taken = readers->take(own)) {
        const Piece &piece = taken->piece;
        const int32_t slot = stack ? layer->residents.slot_of(piece.expert) : NO_SLOT;
        Cell passing;
        passing.memory = own + piece_bytes(piece.weights->tensor);
        Cell &cell = slot == NO_SLOT ? passing : stack->cell(slot, piece);
        // All hits have been begun, so this waits for one product at most.
        while (cell.is_awaited.load(std::memory_order_acquire)) std::this_thread::yield();
        cell.matrix = piece.weights->pack_rows(taken->bytes, piece.rows, cell.memory);
        cell.expert = static_cast<int32_t>(piece.expert);
        readers->give_back(*taken);
        multiply(piece, cell.matrix);
    }
}

void Pager::forget(Weights &weights) {
    const Turn lock(turn);
    readers->stop_reading();
    guessed.clear();
    weights.pager = nullptr;
    const auto found = layer_of.find(&weights.tensor);
    if (found == layer_of.end()) return;
    std::vector<Stack *> &members = layers[found->second].stacks;
    members.erase(std::find(members.begin(), members.end(), &stacks.at(&weights.tensor)));
}

}  // namespace lowbit
