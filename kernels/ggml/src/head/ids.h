// Lists of token ids, as docs/models.md describes them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lowbit {

// Fills `ids` from a file, ascending and each once. Returns what is wrong with the file, or nothing.
std::string read_ids(const std::string &path, std::vector<uint32_t> &ids);

}  // namespace lowbit
