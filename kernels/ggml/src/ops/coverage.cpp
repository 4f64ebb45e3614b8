#include "coverage.h"

#include <atomic>
#include <mutex>
#include <set>
#include <utility>

#include "../report.h"

namespace lowbit {
namespace {

// The hint with which MUL_MAT is a Hadamard transform, which only adds and subtracts.
constexpr int32_t HADAMARD = 1;

// An operation, and the type of its data if that is not f32. The names are ggml's own, which last.
using Gap = std::pair<const char *, const char *>;

struct Findings {
    std::vector<std::string> lines;
    std::set<Gap> gaps;
};

// Zero between plans. It is apart from the findings because every operation reads it.
thread_local uint64_t plan_number;
thread_local Findings findings;

bool is_plain(int type) {
    return type == TYPE_F32 || type == TYPE_F16 || type == TYPE_BF16 || type == TYPE_I32 || type == TYPE_I64;
}

bool has_fixed_bits(const Tensor &op) {
    switch (op_of(op)) {
        case Op::VIEW:
        case Op::GET_ROWS:
            return true;
        case Op::ADD:
        case Op::MUL:
        case Op::SET_ROWS:
        case Op::EXACT:
            return is_plain(op.type) || (op.type == op.src[0]->type && op_of(op) != Op::ADD);
        case Op::UNARY:
        case Op::GLU:
            return function_of(op).is_exact;
        case Op::MUL_MAT:
            return op.op_params[1] == HADAMARD;
        default:
            return false;
    }
}

std::string listed(const std::set<Gap> &gaps) {
    std::set<std::string> names;
    for (const auto &[name, type] : gaps) names.insert(type ? std::string(name) + " of " + type : name);
    std::string text;
    for (const std::string &name : names) text += (text.empty() ? "" : ", ") + name;
    return text;
}

}  // namespace

void announce_later(const std::string &line) { findings.lines.push_back(line); }

void note_left(const Tensor &op) {
    if (has_fixed_bits(op)) return;
    const int type = op_of(op) == Op::MUL_MAT || op_of(op) == Op::MUL_MAT_ID ? op.src[0]->type : op.type;
    findings.gaps.insert({ggml.op_desc(&op), type == TYPE_F32 ? nullptr : ggml.type_name(type)});
}

uint64_t open_plan() {
    static std::atomic<uint64_t> plans;
    return plan_number != 0 ? plan_number : plan_number = ++plans;
}

void close_plan() {
    if (plan_number == 0) return;
    plan_number = 0;
    const Findings found = std::exchange(findings, {});
    if (found.lines.empty() && found.gaps.empty()) return;

    // Never destroyed, as ggml may be used while the program exits.
    static auto &told = *new std::set<Gap>;
    static bool is_any_announced = false;
    static std::mutex mutex;
    const std::lock_guard<std::mutex> lock(mutex);
    std::set<Gap> untold;
    for (const Gap &gap : found.gaps) {
        if (told.insert(gap).second) untold.insert(gap);
    }
    for (const std::string &line : found.lines) {
        say(line + (found.gaps.empty()
                        ? "; the model is fully covered"
                        : "; the model is not fully covered: ggml computes " + listed(found.gaps)));
    }
    if (found.lines.empty() && is_any_announced && !untold.empty())
        say("a later graph is not fully covered: ggml computes " + listed(untold));
    is_any_announced |= !found.lines.empty();
}

}  // namespace lowbit
