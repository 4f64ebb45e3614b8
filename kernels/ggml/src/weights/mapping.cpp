#include "mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef __APPLE__
#include "apple.h"
#endif

#include <algorithm>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <tuple>

#include "../report.h"
#include "memory.h"

namespace lowbit {
namespace {

uintptr_t page_bytes() { return static_cast<uintptr_t>(sysconf(_SC_PAGESIZE)); }
uintptr_t address_of(const void *data) { return reinterpret_cast<uintptr_t>(data); }

}  // namespace

const Mappings::Mapping *Mappings::holding(const void *data, size_t bytes) const {
    const auto found = std::find_if(list.begin(), list.end(), [&](const Mapping &mapping) {
        return mapping.start <= address_of(data) && address_of(data) + bytes <= mapping.end;
    });
    return found == list.end() ? nullptr : &*found;
}

FileRange::~FileRange() {
    const uintptr_t before = address_of(mapped) % page_bytes();
    if (mapped && mapped != loaders) munmap(const_cast<char *>(mapped - before), before + bytes);
}

void FileRange::leave_loader(const Mappings &now) const {
    if (mapped == loaders || !loader_has_it(now)) return;
    // The first and the last page may be shared with tensors that ggml reads.
    const uintptr_t page = page_bytes(), from = (address_of(loaders) + page - 1) / page * page,
                    to = (address_of(loaders) + bytes) / page * page;
    if (from >= to) return;
    munlock(reinterpret_cast<void *>(from), to - from);
    // Advice of their own makes the pages a separate area. A fault maps many neighbours of its page, but
    // none beyond its area.
    madvise(reinterpret_cast<void *>(from), to - from, MADV_RANDOM);
    madvise(reinterpret_cast<void *>(from), to - from, MADV_DONTNEED);
}

#ifdef __APPLE__

// A mapping that can never be made writable is a shared one of a file that was opened for reading.
Mappings::Mappings() {
    each_region([this](uintptr_t start, size_t size, const auto &region) {
        if (region.protection != VM_PROT_READ || (region.max_protection & VM_PROT_WRITE) != 0) return;
        if (list.empty() || list.back().end != start) list.push_back({start, start, 0, 0, ""});
        list.back().end += size;
    });
}

// These systems can map the same pages again without the file.
std::unique_ptr<FileRange> FileRange::behind(const void *data, size_t bytes) {
    if (!Mappings().holding(data, bytes)) return nullptr;
    const uintptr_t before = address_of(data) % page_bytes();
    vm_address_t copy = 0;
    vm_prot_t current = 0, most = 0;
    if (vm_remap(mach_task_self(), &copy, before + bytes, 0, VM_FLAGS_ANYWHERE, mach_task_self(),
                 address_of(data) - before, FALSE, &current, &most, VM_INHERIT_SHARE) != KERN_SUCCESS) {
        return nullptr;
    }
    std::unique_ptr<FileRange> range(new FileRange(data, bytes));
    range->mapped = reinterpret_cast<const char *>(copy + before);
    return range;
}

bool FileRange::loader_has_it(const Mappings &now) const { return now.holding(loaders, bytes) != nullptr; }

void FileRange::read(void *to, size_t offset, size_t count) const {
    // Without the advice, the pages would be fetched a few at a time.
    const uintptr_t before = address_of(mapped + offset) % page_bytes();
    madvise(const_cast<char *>(mapped + offset - before), before + count, MADV_WILLNEED);
    std::memcpy(to, mapped + offset, count);
}

bool FileRange::try_read(void *to, size_t offset, size_t count) const {
    return read(to, offset, count), true;
}

void FileRange::expect_scattered_reads() const {}

const char *FileRange::map() { return mapped; }

#else

struct FileRange::File {
    std::string path;
    uint64_t inode;
    int descriptor;
    struct stat opened {};

    File(const std::string &path, uint64_t inode)
        : path(path), inode(inode), descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
        fstat(descriptor, &opened);
    }
    File(const File &) = delete;
    ~File() {
        if (descriptor >= 0) close(descriptor);
    }

    // On a failure, `errno` is zero if the file has ended.
    bool read(void *to, uint64_t position, size_t count) const {
        for (size_t done = 0; done < count;) {
            errno = 0;
            const ssize_t got = pread(descriptor, static_cast<char *>(to) + done, count - done,
                                      static_cast<off_t>(position + done));
            if (got <= 0 && errno != EINTR) return false;
            done += std::max<ssize_t>(got, 0);
        }
        return true;
    }

    // A write sets the file's times before it changes any byte, so a look at them after a read catches every
    // write that the read could have seen.
    bool has_changed() const {
        const auto time = [](const timespec &it) { return std::tuple(it.tv_sec, it.tv_nsec); };
        const auto identity = [](const struct stat &it) {
            return std::tuple(it.st_ino, it.st_nlink, it.st_uid, it.st_gid, it.st_mode);
        };
        struct stat now {};
        if (fstat(descriptor, &now) != 0 || now.st_size != opened.st_size ||
            time(now.st_mtim) != time(opened.st_mtim)) {
            return true;
        }
        // `cp -p` can write a file and give it its old time again, which leaves a trace only in the inode's
        // own time. A new name, link, owner or mode moves that time too, and does no harm.
        return time(now.st_ctim) != time(opened.st_ctim) && stat(path.c_str(), &now) == 0 &&
               identity(now) == identity(opened);
    }
};

// Locks and advice split a mapping into several lines, which are joined again here.
Mappings::Mappings() {
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
        Mapping next{};
        int path = 0;
        if (line.find(" r--s ") == std::string::npos ||
            std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR " r--s %" SCNx64 " %*s %" SCNu64 " %n",
                        &next.start, &next.end, &next.offset, &next.inode, &path) != 4) {
            continue;
        }
        next.path = line.substr(path);
        Mapping *last = list.empty() ? nullptr : &list.back();
        if (last && last->end == next.start && last->inode == next.inode && last->path == next.path &&
            last->offset + (last->end - last->start) == next.offset) {
            last->end = next.end;
        } else {
            list.push_back(next);
        }
    }
}

std::unique_ptr<FileRange> FileRange::behind(const void *data, size_t bytes) {
    const Mappings now;
    const Mappings::Mapping *mapping = now.holding(data, bytes);
    if (!mapping) return nullptr;
    std::unique_ptr<FileRange> range(new FileRange(data, bytes));
    range->position = mapping->offset + (address_of(data) - mapping->start);
    {
        // All ranges of a file share one descriptor. Never destroyed, as ggml may be used during the exit.
        static auto &files = *new std::map<std::pair<std::string, uint64_t>, std::weak_ptr<File> >;
        static std::mutex mutex;
        const std::lock_guard<std::mutex> lock(mutex);
        std::weak_ptr<File> &known = files[{mapping->path, mapping->inode}];
        range->file = known.lock();
        if (!range->file || range->file->has_changed())
            known = range->file = std::make_shared<File>(mapping->path, mapping->inode);
    }
    // The kernel gives the file's present name. Its inode number differs on some file systems from the one
    // that `fstat` gives, so the bytes are compared instead.
    char first[1024];
    const size_t count = std::min(bytes, sizeof first);
    const bool is_same =
        range->file->read(first, range->position, count) && std::memcmp(first, data, count) == 0;
    return is_same ? std::move(range) : nullptr;
}

bool FileRange::loader_has_it(const Mappings &now) const {
    const Mappings::Mapping *mapping = now.holding(loaders, bytes);
    return mapping && mapping->inode == file->inode &&
           mapping->offset + (address_of(loaders) - mapping->start) == position;
}

bool FileRange::try_read(void *to, size_t offset, size_t count) const {
    return file->read(to, position + offset, count) && !file->has_changed();
}

void FileRange::read(void *to, size_t offset, size_t count) const {
    if (try_read(to, offset, count)) return;
    const int cause = errno;
    if (file->has_changed()) fail(file->path + " changed while it was in use");
    fail("could not read " + file->path + ": " + (cause ? std::strerror(cause) : "it ends too early"));
}

void FileRange::expect_scattered_reads() const { posix_fadvise(file->descriptor, 0, 0, POSIX_FADV_RANDOM); }

const char *FileRange::map() {
    if (mapped) return mapped;
    // What llama.cpp has not unmapped by the end of the load, it keeps as long as the model. Other loaders
    // need not, so their mapping is only relied on where a second one might not fit.
    if (is_address_space_scarce() && loader_has_it(Mappings())) return mapped = loaders;
    const uint64_t before = position % page_bytes();
    void *start = mmap(nullptr, before + bytes, PROT_READ, MAP_SHARED, file->descriptor,
                       static_cast<off_t>(position - before));
    if (start == MAP_FAILED) fail("could not map " + file->path + ": " + std::strerror(errno));
    return mapped = static_cast<const char *>(start) + before;
}

#endif

}  // namespace lowbit
