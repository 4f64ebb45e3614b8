// What the operators on rows of floats share.
#pragma once

#include <cstring>

#include "operators.h"

namespace lowbit {

// A row's place in its tensor.
struct Row {
    size_t i1, i2, i3;

    template <class Element = float>
    Element *of(const Tensor &tensor) const {
        return at<Element>(tensor, 0, i1, i2, i3);
    }

    // The row of a tensor that is repeated to fill the one that this row is in.
    Row within(const Tensor &repeated) const {
        const auto wrapped = [](size_t index, size_t size) {
            return size == 1 ? 0 : index < size ? index : index % size;
        };
        return {wrapped(i1, repeated.ne[1]), wrapped(i2, repeated.ne[2]), wrapped(i3, repeated.ne[3])};
    }
};

// Visits this thread's share of a tensor's rows, in order.
template <class Visit>
void for_each_row(const Tensor &tensor, const Thread &thread, Visit visit) {
    const size_t ne1 = tensor.ne[1], ne2 = tensor.ne[2];
    const auto [first, count] = thread.part_of(ne1 * ne2 * tensor.ne[3]);
    if (count == 0) return;
    Row row = first < ne1 ? Row{first, 0, 0} : Row{first % ne1, first / ne1 % ne2, first / ne1 / ne2};
    for (size_t done = 0; done < count; done++) {
        visit(row);
        if (++row.i1 < ne1) continue;
        row.i1 = 0;
        if (++row.i2 == ne2) row = {0, 0, row.i3 + 1};
    }
}

// lowbit's operators work in place, and ggml's may or may not. Returns `to`.
inline float *copied(float *to, const float *from, size_t count) {
    return to == from ? to : static_cast<float *>(std::memcpy(to, from, count * sizeof(float)));
}

// Whether it is floats that lie side by side in each row. The rows may lie in any order.
inline bool has_float_rows(const Tensor &tensor) {
    return tensor.type == TYPE_F32 && (tensor.nb[0] == sizeof(float) || tensor.ne[0] == 1);
}

inline bool is_same_place(const Tensor &a, const Tensor &b) {
    return a.data == b.data && std::equal(a.nb, a.nb + 4, b.nb);
}

// Whether an operation makes each row of floats from the same row of its first source, and has no more than
// so many sources and parameters.
inline bool maps_rows(const Tensor &op, size_t sources, size_t params) {
    return has_float_rows(op) && has_float_rows(*op.src[0]) && has_no_more_than(op, sources, params);
}

}  // namespace lowbit
