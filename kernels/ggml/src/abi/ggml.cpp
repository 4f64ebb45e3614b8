#include "ggml.h"

#include <lowbit.h>

#include <iterator>
#include <string>
#include <string_view>
#include <utility>

namespace lowbit {

Ggml ggml;
bool unknown_call_seen;
std::atomic<Op> known_ops[MOST_OPS];

namespace {

// Whether the name is one of the words of a list, each of which has a space on either side.
bool is_among(std::string_view name, std::string_view list) {
    return list.find(" " + std::string(name) + " ") != std::string_view::npos;
}

Op op_named(std::string_view name) {
    if (is_among(name, " NONE VIEW RESHAPE PERMUTE TRANSPOSE ")) return Op::VIEW;
    if (is_among(name,
                 " DUP CPY CONT SET REPEAT CONCAT PAD PAD_REFLECT_1D ROLL FILL TRI DIAG DIAG_MASK_INF IM2COL "
                 "WIN_PART"
                 " WIN_UNPART GET_REL_POS ADD_ID ADD1 ACC SUB DIV SQR SQRT CLAMP LEAKY_RELU CUMSUM ARGMAX "
                 "COUNT_EQUAL"
                 " POOL_1D POOL_2D "))
        return Op::EXACT;
#define LOWBIT_MATCH(known) \
    if (name == #known) return Op::known;
    LOWBIT_GGML_OPS(LOWBIT_MATCH)
    return Op::OTHER;
}

Function function_named(std::string_view name) {
    static constexpr std::pair<std::string_view, uint8_t> FUNCTIONS[] = {
        {" EXP ", LOWBIT_FUNCTION_EXP},
        {" SIGMOID SWIGLU_OAI ", LOWBIT_FUNCTION_SIGMOID},
        {" TANH ", LOWBIT_FUNCTION_TANH},
        {" SOFTPLUS ", LOWBIT_FUNCTION_SOFTPLUS},
        {" SILU SWIGLU SWIGLU_CLAMP ", LOWBIT_FUNCTION_SILU},
        {" GELU GEGLU ", LOWBIT_FUNCTION_GELU},
        {" GELU_ERF GEGLU_ERF ", LOWBIT_FUNCTION_GELU_ERF},
        {" GELU_QUICK GEGLU_QUICK ", LOWBIT_FUNCTION_GELU_QUICK}};
    Function function{Function::UNKNOWN, Function::NONE, false, true};
    for (const auto &[names, number] : FUNCTIONS) {
        if (is_among(name, names)) function.number = number;
    }
    function.clamp = name == "SWIGLU_OAI"     ? Function::GPT_OSS
                     : name == "SWIGLU_CLAMP" ? Function::PLAIN
                                              : Function::NONE;
    function.is_exact =
        is_among(name, " ABS SGN NEG STEP RELU REGLU HARDSWISH HARDSIGMOID FLOOR CEIL ROUND TRUNC ");
    return function;
}

}  // namespace

// Only numbers that occur are looked up, because ggml does not check one against the end of its table.
Op look_up_op(int number) {
    const Op op = op_named(ggml.op_name(number));
    if (static_cast<size_t>(number) < MOST_OPS) known_ops[number].store(op, std::memory_order_relaxed);
    return op;
}

Function function_of(const Tensor &op) {
    static std::atomic<Function> known[2][64];
    const auto number = static_cast<size_t>(op.op_params[0]);
    if (number >= std::size(known[0])) return function_named(ggml.op_desc(&op));
    std::atomic<Function> &entry = known[op_of(op) == Op::GLU][number];
    if (!entry.load(std::memory_order_relaxed).is_looked_up) entry = function_named(ggml.op_desc(&op));
    return entry.load(std::memory_order_relaxed);
}

}  // namespace lowbit
