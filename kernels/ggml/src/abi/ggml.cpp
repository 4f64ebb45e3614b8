#include "ggml.h"

#include <atomic>
#include <iterator>
#include <string_view>

namespace lowbit {

Ggml ggml;
bool unknown_call_seen;

namespace {

Op op_named(std::string_view name) {
    for (const char *view : {"NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE"}) {
        if (name == view) return Op::VIEW;
    }
    if (name == "MUL") return Op::MUL;
    if (name == "UNARY") return Op::UNARY;
    if (name == "MUL_MAT") return Op::MUL_MAT;
    if (name == "MUL_MAT_ID") return Op::MUL_MAT_ID;
    if (name == "GET_ROWS") return Op::GET_ROWS;
    if (name == "FLASH_ATTN_EXT") return Op::FLASH_ATTN_EXT;
    return name == "SOFT_MAX" ? Op::SOFT_MAX : Op::OTHER;
}

}  // namespace

// Only numbers that occur are looked up, because ggml does not check one against the end of its table.
Op op_of(const Tensor &tensor) {
    static std::atomic<Op> known[256];
    if (static_cast<size_t>(tensor.op) >= std::size(known)) return op_named(ggml.op_name(tensor.op));
    Op op = known[tensor.op].load(std::memory_order_relaxed);
    if (op == Op{}) known[tensor.op].store(op = op_named(ggml.op_name(tensor.op)), std::memory_order_relaxed);
    return op;
}

}  // namespace lowbit
