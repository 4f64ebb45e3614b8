// usage: leave-memory MIB PROGRAM [ARGUMENT...]
//
// Runs a program on Linux while holding all the available memory but so many MiB, which then have to serve
// both the program and the page cache. Swap must be off, or the memory is not held.

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <spawn.h>
#include <fstream>
#include <string>

namespace {

long available_mebibytes() {
    std::ifstream info("/proc/meminfo");
    long kibibytes = 0;
    for (std::string word; info >> word && word != "MemAvailable:";) {
    }
    info >> kibibytes;
    return kibibytes / 1024;
}

}  // namespace

int main(int count, char **arguments) {
    if (count < 3) return 2;
    // If memory runs out, Linux is to end this program or its child, and no other.
    std::ofstream("/proc/self/oom_score_adj") << 1000;
    while (available_mebibytes() > std::stol(arguments[1])) {
        const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
        if (mmap(nullptr, 8 << 20, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED) return 2;
    }
    pid_t child = 0;
    int status = 0;
    if (posix_spawnp(&child, arguments[2], nullptr, nullptr, arguments + 2, environ) != 0) return 127;
    return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
