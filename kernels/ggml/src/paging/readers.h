// The threads that read pieces ahead of the threads that multiply.
//
// A reader only fills a buffer with the file's bytes. Packing is left to ggml's threads, because those spin
// while they wait for each other, and any long work beside them would make them wait.
#pragma once

#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>

#include "piece.h"

namespace lowbit {

class Readers {
  public:
    // Flash needs a few reads under way to reach its speed.
    static constexpr size_t THREADS = 4;

    // `memory` holds so many buffers, each of which has room for any piece.
    Readers(char *memory, size_t buffer_count, size_t buffer_bytes);
    ~Readers();
    Readers(const Readers &) = delete;
    Readers &operator=(const Readers &) = delete;

    // Says what to read: the pieces that the present operation needs, and after them those that later ones
    // will. Reads of other pieces are dropped, and what has been read of these is kept.
    void ask(const std::vector<Piece> &now, const std::vector<Piece> &later);

    // Waits for any piece of the present operation, and returns it with its raw bytes. Where no reader has
    // begun one, the caller's thread reads it into `own`. Gives nothing once all have been taken.
    struct Taken {
        Piece piece;
        const char *bytes;
    };
    std::optional<Taken> take(char *own);
    void give_back(const Taken &taken);

    // Drops all reads, and waits for those that are under way.
    void stop_reading();

    // Whether reads have lately had to wait for storage. While they come from the page cache, they are plain
    // copies, and the readers sleep so as to leave the cores to ggml's threads.
    bool is_storage_slow() const { return reads_since_wait.load(std::memory_order_relaxed) < QUICK_READS; }

    // All reads so far, needed or not.
    std::atomic<uint64_t> reads{0}, bytes_read{0};

  private:
    // After this many reads without a wait, the file counts as cached.
    static constexpr uint64_t QUICK_READS = 64;

    struct ReadBuffer {
        char *bytes = nullptr;
        Piece piece{};
        enum { FREE, FILLING, FULL, FAILED, LENT } state = FREE;
        // When its piece is needed.
        enum { NOW, LATER, NEVER } need = NEVER;
    };

    void start_threads();
    void serve();
    // Both are called with the mutex held.
    ReadBuffer *buffer_for_next_read();
    void wake_reader();
    // Counts a read, and notes whether it had to wait.
    template <class Read>
    void measure(const Piece &piece, Read read);

    std::mutex mutex;
    std::condition_variable has_work, has_arrived;
    std::vector<ReadBuffer> buffers;
    // The pieces that were asked for and had no buffer then. Those before `next` have been begun since, and
    // those before `urgent` belong to the present operation.
    std::vector<Piece> queue;
    size_t next = 0, urgent = 0;
    std::vector<pthread_t> threads;
    bool has_started = false, is_closing = false;
    std::atomic<uint64_t> reads_since_wait{0};
};

}  // namespace lowbit
