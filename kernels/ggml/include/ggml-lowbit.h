// Runs ggml's CPU backend on the lowbit kernels, for a program that links the `ggml-lowbit` CMake target.
// SPDX-License-Identifier: MIT OR Apache-2.0
#pragma once

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

// Call this before the first model is loaded. Returns whether lowbit is in use; if not, ggml's log says
// why, and ggml runs as it would have. Later calls change nothing and give the same answer.
bool ggml_lowbit_init(void);

#ifdef __cplusplus
}
#endif
