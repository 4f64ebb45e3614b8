#include "pruned.h"

#include "../paging/piece.h"
#include "../report.h"
#include "../settings.h"

namespace lowbit {
namespace {

bool is_subset() { return settings.head == Settings::SUBSET; }

lowbit_selection selection_for(const Tensor &tensor) {
    lowbit_selection selection{};
    selection.struct_size = sizeof selection;
    selection.kind = is_subset() ? LOWBIT_SELECT_CUT : LOWBIT_SELECT_SHORTLIST;
    selection.sketch_bits = 2;
    selection.candidates = settings.candidates;
    selection.vocabulary = tensor.ne[1];
    selection.ids = settings.subset.data();
    selection.ids_len = settings.subset.size();
    return selection;
}

// The copy of a subset's rows, which is at the start of the storage.
size_t copy_bytes(const Tensor &tensor) { return round_up(settings.subset.size(), TILE_ROWS) * tensor.nb[1]; }

lowbit_layout scored_layout(const Tensor &tensor) {
    return Weights::layout_of(tensor, is_subset() ? settings.subset.size() : tensor.ne[1]);
}

lowbit_matrix copy_subset(const Weights &weights, char *storage) {
    const lowbit_layout layout = scored_layout(weights.tensor);
    lowbit_matrix matrix;
    must(lowbit_matrix_zeroed(&matrix, &layout, storage, copy_bytes(weights.tensor)));
    std::vector<char> blocks(weights.tensor.nb[1]);
    for (size_t row = 0; row < settings.subset.size(); row++) {
        weights.read(blocks.data(), settings.subset[row] * blocks.size(), blocks.size());
        must(lowbit_matrix_set_rows(&matrix, row, blocks.data(), blocks.size()));
    }
    return matrix;
}

}  // namespace

std::string PrunedHead::why_not(const Tensor &tensor) {
    if (is_subset() && settings.subset.back() >= tensor.ne[1]) {
        return "the id " + std::to_string(settings.subset.back()) + " is outside its " +
               std::to_string(tensor.ne[1]) + " tokens";
    }
    // Every token's sketch is read, and the candidates' rows after that.
    if (!is_subset() && bytes_for(tensor) > ggml.nbytes(&tensor) / 3 * 2)
        return "its weights are too small for a shortlist to save time; a subset can";
    return "";
}

size_t PrunedHead::bytes_for(const Tensor &tensor) {
    const lowbit_layout layout = scored_layout(tensor);
    const lowbit_selection selection = selection_for(tensor);
    size_t bytes = 0;
    must(lowbit_head_storage_bytes(&layout, &selection, &bytes));
    return copy_bytes(tensor) + bytes;
}

PrunedHead::PrunedHead(const Weights &weights) : bytes(bytes_for(weights.tensor)) {
    storage = allocate(pages, bytes);
    if (!storage) return;
    const lowbit_matrix matrix =
        is_subset() ? copy_subset(weights, storage) : weights.matrix_of(weights.tensor);
    const lowbit_selection selection = selection_for(weights.tensor);
    const size_t copied = copy_bytes(weights.tensor);
    must(lowbit_head_init(&handle, &matrix, &selection, storage + copied, bytes - copied));
    must(lowbit_head_scratch_bytes(&handle, 0, &scratch_bytes));
}

}  // namespace lowbit
