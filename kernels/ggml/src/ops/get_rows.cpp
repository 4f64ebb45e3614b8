// GET_ROWS: the lookup of embeddings, which lets a tied one share its packed copy with the head.

#include "products.h"

namespace lowbit {
namespace {

bool takes_lookup(const Tensor &op) {
    const Weights *weights = Factor::weights_of(*op.src[0]);
    return weights && weights->is_packed && is_plain_lookup(op);
}

void look_up(const Tensor &op, const Thread &thread) {
    const Tensor &table = *op.src[0], &ids = *op.src[1];
    const Weights &weights = *weights_under(&table);
    const size_t count = ggml.nelements(&ids), across = ids.ne[0], down = ids.ne[1];
    for (size_t index = count * thread.index / thread.count;
         index < count * (thread.index + 1) / thread.count; index++) {
        const size_t i0 = index % across, i1 = index / across % down, i2 = index / across / down;
        const int32_t id = *at<int32_t>(ids, i0, i1, i2);
        if (id < 0 || id >= table.ne[1]) fail(std::string(table.name) + " has no row " + std::to_string(id));
        const lowbit_matrix matrix = weights.matrix_of(table, i1, i2);
        must(lowbit_matrix_dequantize_row(&matrix, id, at<float>(op, 0, i0, i1, i2), table.ne[0]));
    }
}

}  // namespace

bool is_plain_lookup(const Tensor &op) {
    return has_no_more_than(op, 2, 0) && op.src[1]->type == TYPE_I32 && is_float_rows(op);
}

const Operator get_rows = {takes_lookup, no_bytes, look_up};

}  // namespace lowbit
