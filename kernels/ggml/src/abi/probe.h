// Finding out how the program's ggml lays out its private structs, without trusting any of them.
#pragma once

#include <array>

#include "ggml.h"

namespace lowbit {

// The index of each word that the plug-in sets in ggml_backend_buffer_type and ggml_backend_buffer. All
// other callbacks are optional, and stay null.
struct Slots {
    struct {
        size_t get_name, alloc_buffer, get_alignment, get_alloc_size, device, context;
    } type;
    struct {
        size_t free_buffer, get_base, init_tensor, memset_tensor, set_tensor, get_tensor, clear, reset;
        size_t context, size;
    } buffer;
};
extern Slots slots;

// Room for a struct of callbacks. The largest so far, a buffer, has 18 words.
using Words = std::array<Word, 32>;

// Fills `slots`, and checks all that ggml.h declares. Returns the name of the first struct that is not as
// expected, or null.
const char *probe(Device *cpu);

// A ggml_backend_reg named "lowbit" that has no devices, or null if that struct is not as expected.
Registration *empty_registration();

}  // namespace lowbit
