// Keeping a model file's pages from being resident beside their packed copy.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lowbit {

// The shared, read-only mapping that some bytes lie in, if they do. Only its pages can be given up and
// come back as they were.
class Mapping {
  public:
    explicit Mapping(const void *data);

    // Gives up the pages that hold these bytes. Does nothing outside such a mapping.
    void release(const void *data, size_t bytes) const;
    void release_all() const { release(reinterpret_cast<const void *>(start), end - start); }

    // Keeps these bytes from coming back when the tensors beside them are read.
    void fence(const void *data, size_t bytes) const;

  private:
    uintptr_t start = 0, end = 0;
};

}  // namespace lowbit
