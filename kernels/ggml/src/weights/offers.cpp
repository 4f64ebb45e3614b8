#include "offers.h"

#include <cstring>
#include <memory>
#include <set>
#include <string>

#include "memory.h"
#include "weights.h"

namespace lowbit {
namespace {

struct Load {
    Offers offers;
    std::pair<std::string, Op> first;
    std::set<std::string> names, borrowed;
};
thread_local std::unique_ptr<Load> load;

}  // namespace

bool suits_shape(const Tensor &weights, Op op) {
    return (op == Op::MUL_MAT_ID || weights.ne[2] == 1) && weights.ne[3] == 1;
}

bool choose(const Tensor &weights, const Tensor &sample) {
    const Op op = op_of(sample);
    const bool is_embedding = std::strcmp(weights.name, EMBEDDING) == 0;
    // The embedding is taken for its lookup so that a model which ties it to the head has it only once.
    const bool is_wanted = op == Op::MUL_MAT || op == Op::MUL_MAT_ID || (op == Op::GET_ROWS && is_embedding);
    const bool has_kernel = is_wanted && sample.src[0] == &weights && Weights::packed_bytes(weights) > 0;
    const bool is_taken = has_kernel && suits_shape(weights, op);
    // A control vector is offered without a name, and is no part of a model.
    if (weights.name[0] == 0) return is_taken;

    // llama.cpp rehearses a load to see whether it fits. The next one starts with the same offer.
    const std::pair<std::string, Op> offer(weights.name, op);
    if (!load || load->first == offer) {
        load = std::make_unique<Load>(Load{{}, offer, {}, {}});
        load->offers.locked_before = locked_bytes();
    }
    if (load->names.insert(weights.name).second) load->offers.bytes += ggml.nbytes(&weights);
    if (has_kernel && !is_taken && op != Op::GET_ROWS && load->borrowed.insert(weights.name).second)
        load->offers.borrowed_bytes += ggml.nbytes(&weights);
    load->offers.is_any_taken |= is_taken;
    load->offers.is_embedding_multiplied |= is_embedding && op == Op::MUL_MAT;
    return is_taken;
}

std::optional<Offers> take_offers() {
    const std::unique_ptr<Load> taken = std::move(load);
    return taken ? std::optional(taken->offers) : std::nullopt;
}

std::optional<Offers> take_declined_offers() {
    return load && !load->offers.is_any_taken ? take_offers() : std::nullopt;
}

}  // namespace lowbit
