// Preloaded, it makes a program's `pread` calls wait as if they came from one flash device, which serves them
// in turn at $FLASH_MB_S. Calls for under 64 KiB, such as those for a model's header, are not slowed.

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <thread>

extern "C" ssize_t pread64(int file, void *to, size_t bytes, off64_t place) {
    using Clock = std::chrono::steady_clock;
    static const auto read = reinterpret_cast<decltype(&pread64)>(dlsym(RTLD_NEXT, "pread64"));
    static const char *const speed = std::getenv("FLASH_MB_S");
    static std::mutex mutex;
    static Clock::time_point busy_until;
    if (!speed || bytes < 64 << 10) return read(file, to, bytes, place);

    std::unique_lock<std::mutex> lock(mutex);
    const std::chrono::duration<double, std::micro> transfer(static_cast<double>(bytes) /
                                                             std::strtod(speed, nullptr));
    busy_until = std::max(busy_until, Clock::now()) + std::chrono::duration_cast<Clock::duration>(transfer);
    const Clock::time_point done = busy_until;
    lock.unlock();
    const ssize_t count = read(file, to, bytes, place);
    std::this_thread::sleep_until(done);
    return count;
}
