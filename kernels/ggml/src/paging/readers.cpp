#include "readers.h"

#include <sys/resource.h>

namespace lowbit {
namespace {

// A number that changes whenever the calling thread sleeps. Where the system keeps none, it always changes.
long sleeps_of_thread() {
#ifdef RUSAGE_THREAD
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
#else
    static std::atomic<long> calls;
    return calls++;
#endif
}

}  // namespace

Readers::Readers(char *memory, size_t buffer_count, size_t buffer_bytes) : buffers(buffer_count) {
    for (size_t index = 0; index < buffer_count; index++)
        buffers[index].bytes = memory + index * buffer_bytes;
}

Readers::~Readers() {
    {
        const std::lock_guard<std::mutex> lock(mutex);
        is_closing = true;
    }
    has_work.notify_all();
    for (const pthread_t thread : threads) pthread_join(thread, nullptr);
}

// The usual stack of 8 MiB would count against a limit on memory. If no thread starts, `take` does all reads.
void Readers::start_threads() {
    has_started = true;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 256 << 10);
    const auto run = [](void *readers) -> void * {
        return static_cast<Readers *>(readers)->serve(), nullptr;
    };
    for (pthread_t thread{};
         threads.size() < THREADS && pthread_create(&thread, &attributes, run, this) == 0;)
        threads.push_back(thread);
    pthread_attr_destroy(&attributes);
}

template <class Read>
void Readers::measure(const Piece &piece, Read read) {
    const long sleeps = sleeps_of_thread();
    read();
    if (sleeps_of_thread() == sleeps) {
        reads_since_wait++;
    } else {
        reads_since_wait = 0;
    }
    reads++;
    bytes_read += piece.bytes();
}

Readers::ReadBuffer *Readers::buffer_for_next_read() {
    if (next == queue.size() || !is_storage_slow()) return nullptr;
    const auto free = std::find_if(buffers.begin(), buffers.end(),
                                   [](const ReadBuffer &it) { return it.state == ReadBuffer::FREE; });
    return free == buffers.end() ? nullptr : &*free;
}

// Each reader wakes the next, for as long as there is work for one.
void Readers::wake_reader() {
    if (!buffer_for_next_read()) return;
    if (!has_started) start_threads();
    has_work.notify_one();
}

void Readers::serve() {
    std::unique_lock<std::mutex> lock(mutex);
    while (!is_closing) {
        ReadBuffer *buffer = buffer_for_next_read();
        if (!buffer) {
            has_work.wait(lock);
            continue;
        }
        buffer->need = next < urgent ? ReadBuffer::NOW : ReadBuffer::LATER;
        buffer->state = ReadBuffer::FILLING;
        const Piece piece = buffer->piece = queue[next++];
        wake_reader();
        lock.unlock();
        bool is_read = false;
        measure(piece,
                [&] { is_read = piece.weights->file->try_read(buffer->bytes, piece.offset, piece.bytes()); });
        lock.lock();
        buffer->state = buffer->need == ReadBuffer::NEVER ? ReadBuffer::FREE
                        : is_read                         ? ReadBuffer::FULL
                                                          : ReadBuffer::FAILED;
        has_arrived.notify_all();
    }
}

void Readers::ask(const std::vector<Piece> &now, const std::vector<Piece> &later) {
    const std::lock_guard<std::mutex> lock(mutex);
    for (ReadBuffer &buffer : buffers) buffer.need = ReadBuffer::NEVER;
    const auto enqueue = [this](const std::vector<Piece> &pieces, auto need) {
        for (const Piece &piece : pieces) {
            const auto begun = std::find_if(buffers.begin(), buffers.end(), [&](const ReadBuffer &it) {
                return it.state != ReadBuffer::FREE && it.need == ReadBuffer::NEVER && it.piece == piece;
            });
            if (begun == buffers.end()) {
                queue.push_back(piece);
            } else {
                begun->need = need;
            }
        }
    };
    queue.clear();
    next = 0;
    enqueue(now, ReadBuffer::NOW);
    urgent = queue.size();
    enqueue(later, ReadBuffer::LATER);
    for (ReadBuffer &buffer : buffers) {
        if (buffer.need == ReadBuffer::NEVER && buffer.state != ReadBuffer::FILLING)
            buffer.state = ReadBuffer::FREE;
    }
    wake_reader();
}

std::optional<Readers::Taken> Readers::take(char *own) {
    std::unique_lock<std::mutex> lock(mutex);
    const auto needed_now = [this](auto state) {
        const auto found = std::find_if(buffers.begin(), buffers.end(), [&](const ReadBuffer &it) {
            return it.need == ReadBuffer::NOW && it.state == state;
        });
        return found == buffers.end() ? nullptr : &*found;
    };
    has_arrived.wait(lock, [&] { return needed_now(ReadBuffer::FULL) || !needed_now(ReadBuffer::FILLING); });
    if (ReadBuffer *full = needed_now(ReadBuffer::FULL)) {
        full->state = ReadBuffer::LENT;
        return Taken{full->piece, full->bytes};
    }
    // A read that has failed is tried once more here, where a failure ends the computation.
    ReadBuffer *failed = needed_now(ReadBuffer::FAILED);
    if (!failed && next >= urgent) return std::nullopt;
    const Piece piece = failed ? failed->piece : queue[next++];
    if (failed) failed->state = ReadBuffer::FREE;
    wake_reader();
    lock.unlock();
    measure(piece, [&] { piece.weights->read(own, piece.offset, piece.bytes()); });
    return Taken{piece, own};
}

void Readers::give_back(const Taken &taken) {
    const std::lock_guard<std::mutex> lock(mutex);
    for (ReadBuffer &buffer : buffers) {
        if (buffer.bytes == taken.bytes) buffer.state = ReadBuffer::FREE;
    }
    wake_reader();
}

void Readers::stop_reading() {
    ask({}, {});
    std::unique_lock<std::mutex> lock(mutex);
    has_arrived.wait(lock, [this] {
        return std::all_of(buffers.begin(), buffers.end(),
                           [](const ReadBuffer &it) { return it.state == ReadBuffer::FREE; });
    });
}

}  // namespace lowbit
