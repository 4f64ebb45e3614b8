// The default budget, from copies of the files that Linux shows.

#include <filesystem>
#include <fstream>

// The module does not export it.
#ifndef LINKED
#include "../src/weights/memory.cpp"
#else
#include "../src/weights/memory.h"
#endif
#include "graph.h"

namespace {

using Files = std::vector<std::pair<const char *, std::string>>;

std::string in_bytes(uint64_t mebibytes) { return std::to_string(mebibytes << 20) + "\n"; }

// In MiB, on a machine with 1,000 available, for a process that has touched all its memory.
uint64_t room_with(const Files &changes, uint64_t locked = 0) {
    char root[] = "/tmp/lowbit-limits.XXXXXX";
    CHECK(mkdtemp(root) != nullptr);
    Files files = {{"/proc/meminfo", "MemTotal: 9000000 kB\nMemAvailable: 1024000 kB\n"},
                   {"/proc/self/status", "Name:\tllama server\nVmData:\t 102400 kB\nRssAnon:\t 102400 kB\n"}};
    files.insert(files.end(), changes.begin(), changes.end());
    for (const auto &[name, text] : files) {
        const std::filesystem::path path = std::string(root) + name;
        std::filesystem::create_directories(path.parent_path());
        std::ofstream(path) << text;
    }
    const uint64_t room = lowbit::room_for_weights(locked << 20, root);
    std::filesystem::remove_all(root);
    return room >> 20;
}

}  // namespace

void test_memory_limits() {
    CHECK(room_with({}) == 750);
    CHECK(room_with({}, 200) == 900);
    // A graph of 200 MiB that has not run yet, and then a reservation that never will be touched.
    CHECK(room_with({{"/proc/self/status", "VmData: 307200 kB\nRssAnon: 102400 kB\n"}}) == 600);
    CHECK(room_with({{"/proc/self/status", "VmData: 99999999 kB\nRssAnon: 102400 kB\n"}}) == 375);
    // Of that, what the stacks of four more threads take does not count.
    CHECK(room_with({{"/proc/self/status", "VmData: 307200 kB\nRssAnon: 102400 kB\nThreads: 5\n"}}) > 600);
    // The limit of a parent counts, and pages of files do not.
    CHECK(room_with({{"/proc/self/cgroup", "0::/user/app\n"},
                     {"/sys/fs/cgroup/user/app/memory.max", "max\n"},
                     {"/sys/fs/cgroup/user/memory.max", in_bytes(500)},
                     {"/sys/fs/cgroup/user/memory.current", in_bytes(450)},
                     {"/sys/fs/cgroup/user/memory.stat",
                      "inactive_file " + in_bytes(300) + "active_file " + in_bytes(50)}}) == 300);
    CHECK(room_with({{"/proc/self/cgroup", "0::/\n"}, {"/sys/fs/cgroup/memory.high", in_bytes(200)}}) == 150);
    // Version 1, in a container that sees its own group as the top.
    CHECK(room_with({{"/proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n"},
                     {"/sys/fs/cgroup/memory/memory.limit_in_bytes", in_bytes(300)},
                     {"/sys/fs/cgroup/memory/memory.usage_in_bytes", in_bytes(260)},
                     {"/sys/fs/cgroup/memory/memory.stat",
                      "inactive_file 1\ntotal_inactive_file " + in_bytes(160)}}) == 150);
}
