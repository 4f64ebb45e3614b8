// Joining ggml's CPU backend.
#pragma once

namespace lowbit {

// Joins, or says why not. `ggml` must have been filled, and this is called only once.
bool join();

}  // namespace lowbit
