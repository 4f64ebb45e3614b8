// Telling the user of work that is left to ggml.
#pragma once

#include "../abi/ggml.h"

namespace lowbit {

// Counts the work of an operation that is about to run. Each cause of falling back gets one line, once it
// has had a real share of all the work.
void count_work(const Tensor &op, bool is_taken);

}  // namespace lowbit
