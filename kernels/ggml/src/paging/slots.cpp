#include "slots.h"

#include "../report.h"

namespace lowbit {

std::vector<lowbit_choice> choices_of(const Tensor &op, size_t token) {
    std::vector<lowbit_choice> choices;
    for (int64_t rank = 0; rank < op.ne[1]; rank++) {
        const int32_t expert = *at<int32_t>(*op.src[2], rank, token);
        if (expert != NO_EXPERT) choices.push_back({static_cast<uint32_t>(expert), 0});
    }
    return choices;
}

Residents::Residents(size_t experts, size_t slots) : slots_by_expert(experts, NO_SLOT) {
    size_t bytes = 0;
    if (lowbit_slot_cache_storage_bytes(experts, slots, &bytes) != LOWBIT_OK) return;
    storage.resize(bytes);
    must(lowbit_slot_cache_init(&cache, experts, slots, storage.data(), bytes));
}

// Only members of the set get a slot, so there always is one. The cache is told at once that it has been
// filled, since the cells keep track of that.
void Residents::record(const Tensor &op, const std::vector<uint32_t> &chosen) {
    if (storage.empty()) return;
    for (int64_t token = 0; token < op.ne[2]; token++) {
        const std::vector<lowbit_choice> choices = choices_of(op, token);
        must(lowbit_slot_cache_record(&cache, choices.data(), choices.size(), nullptr));
    }
    std::fill(slots_by_expert.begin(), slots_by_expert.end(), NO_SLOT);
    for (const uint32_t expert : chosen) {
        uint32_t is_resident = 0;
        must(lowbit_slot_cache_is_resident(&cache, expert, &is_resident));
        if (!is_resident) continue;
        lowbit_placement place{};
        must(lowbit_slot_cache_acquire(&cache, expert, &place));
        if (place.content == LOWBIT_SLOT_MISSING) must(lowbit_slot_cache_finish_read(&cache, place.slot, 1));
        must(lowbit_slot_cache_release(&cache, place.slot));
        slots_by_expert[expert] = static_cast<int32_t>(place.slot);
    }
}

Stack::Stack(const Weights &weights, char *memory, size_t slots)
    : weights(weights),
      rows(piece_rows(weights.tensor)),
      pieces((weights.tensor.ne[1] + rows - 1) / rows),
      cells(slots * pieces) {
    for (size_t index = 0; index < cells.size(); index++) {
        cells[index].memory = memory + index / pieces * slot_bytes(weights.tensor) +
                              index % pieces * piece_bytes(weights.tensor);
    }
}

void Stack::look_up(const std::vector<uint32_t> &experts, std::vector<Hit> *hits,
                    std::vector<Piece> &misses) {
    std::vector<Cell *> holders(weights.tensor.ne[2] * pieces);
    for (size_t index = 0; index < cells.size(); index++) {
        if (cells[index].expert != NO_EXPERT)
            holders[cells[index].expert * pieces + index % pieces] = &cells[index];
    }
    std::vector<Piece> all;
    for (const uint32_t expert : experts) cut(weights, weights.tensor, expert, 0, all);
    for (const Piece &piece : all) {
        Cell *holder = holders[piece.expert * pieces + piece.first_row / rows];
        if (!holder) misses.push_back(piece);
        if (holder && hits) hits->push_back({piece, holder});
    }
}

}  // namespace lowbit
