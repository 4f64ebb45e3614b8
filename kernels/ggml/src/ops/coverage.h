// Whether a model's logits are the same on every CPU, which they are if lowbit computes every operation whose
// bits IEEE 754 does not fix.
#pragma once

#include <string>

#include "../abi/ggml.h"

namespace lowbit {

// These are called on the thread that plans a graph, which is also the first of those that compute it.

// Keeps a model's line until the whole graph has been seen.
void announce_later(const std::string &line);
// Notes an operation that lowbit does not compute.
void note_left(const Tensor &op);
// The number of the plan that is being made.
uint64_t open_plan();
// Ends the plan, if one is open, and says what it has shown.
void close_plan();

}  // namespace lowbit
