// Weights as they lie in a model's file, which a loader has mapped.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace lowbit {

// The process's shared, read-only mappings of files, at one moment. Only their pages can be dropped and
// come back as they were.
class Mappings {
  public:
    struct Mapping {
        uintptr_t start, end;
        uint64_t offset, inode;
        std::string path;
    };

    Mappings();

    // The one that holds all of these bytes, or null.
    const Mapping *holding(const void *data, size_t bytes) const;

  private:
    std::vector<Mapping> list;
};

// Some bytes of a file. They stay readable after the loader has closed and unmapped it.
class FileRange {
  public:
    // Null unless `data` lies in such a mapping, of a file that can be opened again.
    static std::unique_ptr<FileRange> behind(const void *data, size_t bytes);

    ~FileRange();
    FileRange(const FileRange &) = delete;
    FileRange &operator=(const FileRange &) = delete;

    // A read fails once the file has been written to, since bytes of two versions make no model. The first
    // of these then ends the program with the cause, and the second returns false.
    void read(void *to, size_t offset, size_t count) const;
    bool try_read(void *to, size_t offset, size_t count) const;

    // Asks the system to fetch no more of the file than each read names.
    void expect_scattered_reads() const;

    // The bytes in memory. Call it only once the loader has finished.
    const char *map();

    // Unlocks and drops the pages that the loader's mapping has of them, unless `map` gave that mapping.
    void leave_loader(const Mappings &now) const;

  private:
    struct File;

    FileRange(const void *data, size_t bytes) : loaders(static_cast<const char *>(data)), bytes(bytes) {}
    bool loader_has_it(const Mappings &now) const;

    const char *const loaders;
    const size_t bytes;
    std::shared_ptr<File> file;
    uint64_t position = 0;
    const char *mapped = nullptr;
};

}  // namespace lowbit
