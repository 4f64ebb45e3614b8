#include "memory.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#ifdef __APPLE__
#include <TargetConditionals.h>

#include "apple.h"
#if TARGET_OS_IPHONE
#include <os/proc.h>
#endif
#endif

#include <algorithm>
#include <fstream>
#include <optional>

namespace lowbit {
namespace {

constexpr uint64_t MIB = 1 << 20, UNLIMITED = UINT64_MAX;

uint64_t less(uint64_t from, uint64_t amount) { return from - std::min(from, amount); }

uint64_t limit_on(int resource) {
    rlimit limit{};
    return getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ? UNLIMITED : limit.rlim_cur;
}

uint64_t physical_bytes() {
    return static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
}

// Pages that cannot be dropped get this share of the free memory. The rest is for the weights that stay in
// the file, for later contexts, and for other programs.
uint64_t share_of_memory(uint64_t free) { return free / 4 * 3; }

#ifndef __APPLE__

// The number after `key` in a file of lines such as "MemAvailable: 123 kB", or the first in the file.
std::optional<uint64_t> number_in(const std::string &path, const std::string &key = "") {
    std::ifstream file(path);
    for (std::string word; !key.empty() && file >> word && word != key;) {
    }
    uint64_t number = 0;
    return file >> number ? std::optional(number) : std::nullopt;
}

uint64_t status_bytes(const std::string &root, const char *key) {
    return number_in(root + "/proc/self/status", key).value_or(0) * 1024;
}

// Under QEMU, the VmSize of the status is the emulator's, but this list is the program's.
uint64_t mapped_bytes(const std::string &root) {
    std::ifstream maps(root + "/proc/self/maps");
    uint64_t total = 0, start = 0, end = 0;
    char dash = 0;
    for (std::string rest; maps >> std::hex >> start >> dash >> end && std::getline(maps, rest);)
        total += end - start;
    return total;
}

// What one cgroup has left. Pages of files count as free, because the kernel drops them to stay within it.
uint64_t left_in_cgroup(const std::string &folder, bool is_v2) {
    const auto limit = [&](const char *name) { return number_in(folder + name).value_or(UNLIMITED); };
    const auto counter = [&](const std::string &name) {
        return number_in(folder + "/memory.stat", is_v2 ? name : "total_" + name).value_or(0);
    };
    const uint64_t most =
        is_v2 ? std::min(limit("/memory.max"), limit("/memory.high")) : limit("/memory.limit_in_bytes");
    const uint64_t used =
        number_in(folder + (is_v2 ? "/memory.current" : "/memory.usage_in_bytes")).value_or(0);
    return less(most, less(used, counter("active_file") + counter("inactive_file")));
}

// The least over the process's cgroups and those above them. A container often sees its own group as the
// top of the tree, and then only that folder exists.
uint64_t left_in_cgroups(const std::string &root) {
    uint64_t least = UNLIMITED;
    std::ifstream groups(root + "/proc/self/cgroup");
    // Each line is NUMBER:CONTROLLERS:PATH, with no controllers in version 2.
    for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                                std::getline(groups, controllers, ':') &&
                                                std::getline(groups, path);) {
        const bool is_v2 = controllers.empty();
        if (!is_v2 && ("," + controllers + ",").find(",memory,") == std::string::npos) continue;
        const std::string top = (root + "/sys/fs/cgroup/").append(controllers);
        for (size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
            path.resize(end);
            least = std::min(least, left_in_cgroup(top + path, is_v2));
        }
    }
    return least;
}

uint64_t stack_bytes() { return std::min(limit_on(RLIMIT_STACK), 8 * MIB); }

// An allocation beyond a resource limit fails outright, and the program has yet to start its threads and to
// grow its outputs. So it keeps half of what is left, and at least room for those.
uint64_t share_of_limit(uint64_t limit, uint64_t used) {
    const uint64_t left = less(limit, used);
    return std::min(left / 2, less(left, 64 * MIB + stack_bytes() * sysconf(_SC_NPROCESSORS_ONLN)));
}

#endif

}  // namespace

#ifdef __APPLE__

// These systems enforce no resource limit on memory, and compress what is not in use.
uint64_t room_for_weights(uint64_t, const std::string &) {
#if TARGET_OS_IPHONE
    // An app is ended at a limit of its own. Outside an app this is zero.
    if (const size_t left = os_proc_available_memory()) return share_of_memory(left);
#endif
    task_vm_info_data_t task{};
    mach_msg_type_number_t count = TASK_VM_INFO_COUNT;
    task_info(mach_task_self(), TASK_VM_INFO, reinterpret_cast<task_info_t>(&task), &count);
    return less(share_of_memory(physical_bytes()), task.phys_footprint);
}

uint64_t locked_bytes() {
    uint64_t total = 0;
    each_region(
        [&](uintptr_t, size_t size, const auto &region) { total += region.user_wired_count > 0 ? size : 0; });
    return total;
}

#else

uint64_t room_for_weights(uint64_t locked, const std::string &root) {
    const uint64_t data = status_bytes(root, "VmData:");
    const auto available = number_in(root + "/proc/meminfo", "MemAvailable:");
    const uint64_t free = std::min(available ? *available * 1024 : physical_bytes(), left_in_cgroups(root));
    // Memory that is reserved but not yet touched, such as the graph's, will soon be needed. Threads' stacks
    // are left out, as they stay almost empty. The rest is capped below, since some programs reserve far more
    // than they will ever touch.
    const uint64_t stacks =
        less(number_in(root + "/proc/self/status", "Threads:").value_or(0), 1) * stack_bytes();
    const uint64_t untouched =
        less(data, status_bytes(root, "RssAnon:") + status_bytes(root, "VmSwap:") + stacks);
    const uint64_t addresses = std::min(limit_on(RLIMIT_AS), sizeof(void *) == 4 ? 3072 * MIB : UNLIMITED);
    return std::min({share_of_memory(locked + free - std::min(untouched, free / 2)),
                     share_of_limit(limit_on(RLIMIT_DATA), data),
                     share_of_limit(addresses, mapped_bytes(root))});
}

uint64_t locked_bytes() { return status_bytes("", "VmLck:"); }

#endif

bool is_address_space_scarce() { return sizeof(void *) == 4 || limit_on(RLIMIT_AS) != UNLIMITED; }

Pages::Pages(size_t bytes) : size(bytes) {
    void *mapped = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return;
    start = static_cast<char *>(mapped);
#ifdef MADV_HUGEPAGE
    // Every weight is read for every token, so large pages save many misses of the TLB.
    madvise(start, size, MADV_HUGEPAGE);
#endif
}

Pages::~Pages() {
    if (start) munmap(start, size);
}

char *Pages::commit(size_t offset, size_t bytes) {
    if (!start) return nullptr;
    // A large page is only used if all of it is writable when it is first touched. Rounding up may pass
    // the end of a 32-bit address space.
    constexpr uint64_t LARGE = 2 * MIB;
    const uint64_t first = reinterpret_cast<uintptr_t>(start), from = first + offset;
    const uint64_t low = std::max(first, from / LARGE * LARGE);
    const uint64_t high = std::min(first + size, (from + bytes + LARGE - 1) / LARGE * LARGE);
    return mprotect(start + (low - first), high - low, PROT_READ | PROT_WRITE) == 0 ? start + offset
                                                                                    : nullptr;
}

char *allocate(std::optional<Pages> &pages, uint64_t bytes) {
    char *start = bytes > 0 && bytes <= SIZE_MAX ? pages.emplace(bytes).commit(0, bytes) : nullptr;
    if (!start) pages.reset();
    return start;
}

}  // namespace lowbit
