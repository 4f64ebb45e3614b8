#include "mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstring>

namespace lowbit {

#ifdef __linux__
// MADV_DONTNEED would zero private memory here, so the kind of mapping has to be known.
Mapping::Mapping(const void *data) {
    std::FILE *maps = std::fopen("/proc/self/maps", "re");
    if (!maps) return;
    const auto address = reinterpret_cast<uintptr_t>(data);
    uintptr_t from = 0, to = 0;
    char rights[5];
    while (std::fscanf(maps, "%" SCNxPTR "-%" SCNxPTR " %4s%*[^\n]", &from, &to, rights) == 3 &&
           from <= address) {
        if (address < to && std::strcmp(rights, "r--s") == 0) {
            start = from;
            end = to;
        }
    }
    std::fclose(maps);
}
#else
// Apple's systems do not count a file's clean pages against a program, and drop them as needed.
Mapping::Mapping(const void *) {}
#endif

void Mapping::release(const void *data, size_t bytes) const {
    // A fault maps its neighbours too, up to a large page of them, which may have been released before.
    constexpr uintptr_t LARGE = 2 << 20;
    const auto address = reinterpret_cast<uintptr_t>(data);
    if (address < start || address >= end) return;
    const uintptr_t from = address - std::min(address - start, address % LARGE + LARGE);
    const uintptr_t to = address + std::min(end - address, bytes + LARGE);
    // If it fails, as for locked pages, they stay.
    madvise(reinterpret_cast<void *>(from), to - from, MADV_DONTNEED);
}

void Mapping::fence(const void *data, size_t bytes) const {
    const auto address = reinterpret_cast<uintptr_t>(data),
               page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
    const uintptr_t from = (address + page - 1) / page * page,
                    to = std::min(end, (address + bytes) / page * page);
    // Advice of their own makes them a separate area, and a fault maps nothing beyond its area.
    if (start <= from && from < to) madvise(reinterpret_cast<void *>(from), to - from, MADV_RANDOM);
}

}  // namespace lowbit
