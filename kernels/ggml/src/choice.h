// Which weights the plug-in takes, and the line that says so.
#pragma once

#include "plugin.h"

namespace lowbit {

// Answers a loader that offers `weight`, with a sample of the operation that will use it.
bool choose(const ggml_tensor &weight, const ggml_tensor &sample);

// Says what share of the weights it took, if any have been offered since it last did.
void announce();

void note_allocated(size_t bytes);
void note_freed(size_t bytes);

}  // namespace lowbit
