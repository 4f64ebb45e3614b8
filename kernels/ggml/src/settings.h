// What the environment and the CPU allow.
#pragma once

#include <lowbit.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lowbit {

// Written once, before ggml can call the plug-in.
struct Settings {
    lowbit_cpu cpu;
    // The most bytes of weights to pack, over all models, if the user has said.
    std::optional<uint64_t> max_bytes;
    bool attention;
    uint32_t pruning;
    float pruning_share;
    enum { FULL, SHORTLIST, SUBSET } head;
    // The length of a shortlist, and the ascending ids of a subset.
    size_t candidates;
    std::vector<uint32_t> subset;
};
extern Settings settings;

std::string lower_case(std::string text);

// Fills `settings`. If the plug-in is to stay out, says why.
bool read_settings();

}  // namespace lowbit
