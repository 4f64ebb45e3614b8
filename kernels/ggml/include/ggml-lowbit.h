// Runs ggml's CPU backend on the lowbit kernels, for a program that links the plug-in or loads it itself.
// SPDX-License-Identifier: MIT OR Apache-2.0
#pragma once

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

// Call this before the first model is loaded. Returns whether lowbit is in use; if not, a line says
// why, and ggml runs as it would have. Later calls change nothing and give the same answer.
bool ggml_lowbit_init(void);

#ifdef __cplusplus
}
#endif
