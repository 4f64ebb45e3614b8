// The process's memory: how much more it may use, what it has locked, and pages of the plug-in's own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace lowbit {

// The bytes of weights that may be moved from their file to private memory, now that the program has
// allocated its cache and its graph. `locked` bytes of that file are locked, and become free as they are
// packed. `root` is where /proc and /sys are found.
uint64_t room_for_weights(uint64_t locked, const std::string &root = "");

// Whether a second mapping of a model's file might exhaust the address space.
bool is_address_space_scarce();

// What the process has locked with mlock.
uint64_t locked_bytes();

// A range of addresses, which counts against no limit on memory until parts of it are committed.
class Pages {
  public:
    // It is null if there is no such range.
    explicit Pages(size_t bytes);
    ~Pages();
    Pages(const Pages &) = delete;
    Pages &operator=(const Pages &) = delete;

    // Makes these bytes usable, as zeros at first, and returns them. Null if there is no memory.
    char *commit(size_t offset, size_t bytes);

  private:
    char *start = nullptr;
    size_t size;
};

// Puts so many usable bytes in `pages`, and returns them. Null if there is no memory, or none is asked for.
char *allocate(std::optional<Pages> &pages, uint64_t bytes);

}  // namespace lowbit
