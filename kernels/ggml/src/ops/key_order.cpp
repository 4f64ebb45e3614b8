#include "key_order.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <utility>

#include "../abi/probe.h"
#include "../report.h"

namespace lowbit {
namespace {

// Between the product with the keys and the softmax there may be a soft cap and a bias.
constexpr int MOST_STEPS_TO_KEYS = 8;
// At least so many of the latest keys that were out of order are remembered, in about 40 bytes each.
constexpr size_t REMEMBERED_KEYS = 1 << 17;
// The bits of -∞.
constexpr uint16_t HIDDEN_F16 = 0xfc00;
constexpr uint32_t HIDDEN_F32 = 0xff800000;

// What is known of the caches in one of ggml's buffers. It lasts until that is freed.
struct Watched {
    // ggml's own callbacks.
    Word free_buffer = 0, set_tensor = 0;
    std::map<const Tensor *, History> histories;
    // Those of earlier graphs are used again.
    std::deque<KeyOrder> orders;
};

// Never destroyed, as a context may be freed while the program exits.
std::mutex &watching = *new std::mutex;
std::map<BackendBuffer *, Watched> &watched = *new std::map<BackendBuffer *, Watched>;

void free_watched(BackendBuffer *buffer) {
    std::unique_lock<std::mutex> lock(watching);
    const Word original = watched.extract(buffer).mapped().free_buffer;
    lock.unlock();
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (original) reinterpret_cast<void (*)(BackendBuffer *)>(original)(buffer);
}

void set_watched(BackendBuffer *buffer, Tensor *tensor, const void *data, size_t offset, size_t bytes) {
    std::unique_lock<std::mutex> lock(watching);
    Watched &all = watched.at(buffer);
    const auto found = all.histories.find(tensor->view_src ? tensor->view_src : tensor);
    if (found != all.histories.end()) found->second.note_restore(tensor->view_offs + offset, bytes);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto original = reinterpret_cast<decltype(&set_watched)>(all.set_tensor);
    lock.unlock();
    original(buffer, tensor, data, offset, bytes);
}

Watched &watch(BackendBuffer *buffer) {
    const auto [place, is_new] = watched.try_emplace(buffer);
    Word *callbacks = reinterpret_cast<Word *>(buffer);
    if (is_new) {
        place->second.free_buffer = std::exchange(callbacks[slots.buffer.free_buffer], word_of(free_watched));
        place->second.set_tensor = std::exchange(callbacks[slots.buffer.set_tensor], word_of(set_watched));
    }
    return place->second;
}

// The cache that a tensor is a view of. Only in ggml's own CPU buffer is its `extra` free for the plug-in,
// which keeps there the history that its cells follow.
Tensor *cache_under(const Tensor *view) {
    Tensor *cache = view ? view->view_src : nullptr;
    const bool is_plain = cache && is_leaf(*cache) && cache->buffer &&
                          ggml.backend_buffer_get_type(cache->buffer) == ggml.backend_cpu_buffer_type();
    return is_plain ? cache : nullptr;
}

struct Keyed {
    const Tensor *keys, *mask, *rows;
};

Keyed sources_of(const Tensor &op) {
    if (op_of(op) == Op::FLASH_ATTN_EXT) return {op.src[1], op.src[3], op.src[5]};
    const Tensor *product = op.src[1] ? product_above(op.src[0], MOST_STEPS_TO_KEYS) : nullptr;
    return {product && product->ne[0] == op.ne[0] ? product->src[0] : nullptr, op.src[1], nullptr};
}

// Calls `read(biases, hidden)` with a query's row of the mask, and the bits with which that hides a key.
template <class Read>
auto read_mask(const Tensor &mask, size_t query, size_t slice, Read read) {
    return mask.type == TYPE_F16 ? read(at<uint16_t>(mask, 0, query, 0, slice), HIDDEN_F16)
                                 : read(at<uint32_t>(mask, 0, query, 0, slice), HIDDEN_F32);
}

// The keys of one sequence, known by their columns in the mask.
class Sequence {
  public:
    Sequence(const Tensor &attention, History &history, size_t number)
        : sources(sources_of(attention)),
          history(history),
          number(number),
          slice(number % sources.mask->ne[3]),
          queries(attention.src[0]->ne[1]) {
        const Tensor &keys = *sources.keys;
        const size_t stream = number / (attention.ne[3] / keys.ne[3]);
        first_cell = (keys.view_offs + stream * keys.nb[3]) / keys.nb[1];
    }

    // Lists the keys that any query sees from the oldest to the newest, and returns whether they lay so.
    bool list_keys(KeyOrder::List &list, std::vector<uint8_t> &is_seen) {
        std::vector<int32_t> &columns = list.columns;
        list_seen(columns, is_seen);
        place_restored(columns);
        const auto is_older = [&](int32_t a, int32_t b) { return cell_of(a).time < cell_of(b).time; };
        const bool is_in_order = std::is_sorted(columns.begin(), columns.end(), is_older);
        if (!is_in_order) std::stable_sort(columns.begin(), columns.end(), is_older);
        place_new(columns);
        list.rows.clear();
        for (const int32_t column : columns) {
            list.rows.push_back(row_of(column));
            if (!is_in_order) history.remember(index_of(column));
        }
        return is_in_order;
    }

  private:
    using State = History::State;

    int32_t row_of(int32_t column) const {
        return sources.rows ? *at<int32_t>(*sources.rows, column, number) : column;
    }
    size_t index_of(int32_t column) const { return first_cell + row_of(column); }
    History::Cell &cell_of(int32_t column) const { return history.cell(index_of(column)); }

    bool sees(size_t query, int32_t column) const {
        return read_mask(*sources.mask, query, slice,
                         [&](const auto *biases, auto hidden) { return biases[column] != hidden; });
    }

    void list_seen(std::vector<int32_t> &columns, std::vector<uint8_t> &is_seen) const {
        is_seen.assign(sources.rows ? sources.rows->ne[0] : sources.keys->ne[1], 0);
        const auto mark = [marks = is_seen.data(), count = is_seen.size()](const auto *biases, auto hidden) {
            for (size_t column = 0; column < count; column++) marks[column] |= biases[column] != hidden;
        };
        for (size_t query = 0; query < queries; query++) read_mask(*sources.mask, query, slice, mark);
        columns.clear();
        for (int32_t column = 0; static_cast<size_t>(column) < is_seen.size(); column++) {
            const int32_t row = row_of(column);
            if (!is_seen[column] || row < 0) continue;
            if (row >= sources.keys->ne[1])
                fail(std::string(history.cache.name) + " has no row " + std::to_string(row));
            columns.push_back(column);
        }
    }

    // The restored keys that one query sees were restored together.
    void place_restored(const std::vector<int32_t> &columns) const {
        const auto is_restored = [&](int32_t column) { return cell_of(column).state == State::RESTORED; };
        size_t left = std::count_if(columns.begin(), columns.end(), is_restored);
        for (size_t query = 0; left > 0 && query < queries; query++) {
            std::vector<size_t> cells;
            for (const int32_t column : columns) {
                if (is_restored(column) && sees(query, column)) cells.push_back(index_of(column));
            }
            left -= cells.size();
            history.place_restored(cells);
        }
    }

    // The newest key that a query sees is its own, and follows the one before.
    void place_new(const std::vector<int32_t> &columns) const {
        for (size_t query = 0; query < queries; query++) {
            const auto is_visible = [&](int32_t column) { return sees(query, column); };
            const auto end = columns.rend(), own = std::find_if(columns.rbegin(), end, is_visible);
            if (own == end || cell_of(*own).state != State::NEW) continue;
            const auto before = std::find_if(own + 1, end, is_visible);
            History::Cell &it = cell_of(*own);
            it = {it.time, before == end ? 0 : cell_of(*before).place + 1, State::PLACED};
        }
    }

    const Keyed sources;
    History &history;
    const size_t number, slice, queries;
    size_t first_cell = 0;
};

}  // namespace

void History::note_restore(size_t offset, size_t bytes) {
    const size_t end = divide_up(offset + bytes, cache.nb[1]);
    for (size_t index = offset / cache.nb[1]; index < end; index++) cell(index) = {};
}

uint64_t History::fingerprint_of(size_t index) const {
    uint64_t mixed = 0;
    for (size_t offset = 0; offset + sizeof(uint32_t) <= cache.nb[1]; offset += sizeof(uint32_t)) {
        uint32_t word;
        std::memcpy(&word, at<char>(cache, 0, index) + offset, sizeof word);
        mixed = (mixed ^ mixed >> 32 ^ word) * 0x9e3779b97f4a7c15;
    }
    return mixed;
}

void History::remember(size_t index) {
    Cell &it = cell(index);
    if (std::exchange(it.state, State::REMEMBERED) == State::REMEMBERED) return;
    if (newer.size() == REMEMBERED_KEYS) older = std::exchange(newer, {});
    newer[fingerprint_of(index)] = it.place;
}

std::optional<uint32_t> History::recall(size_t index) const {
    const uint64_t fingerprint = fingerprint_of(index);
    for (const auto *places : {&newer, &older}) {
        if (const auto found = places->find(fingerprint); found != places->end()) return found->second;
    }
    return std::nullopt;
}

void History::place_restored(std::vector<size_t> &indices) {
    std::map<uint32_t, size_t> by_place;
    for (const size_t index : indices) {
        const std::optional<uint32_t> place = recall(index);
        if (!place || !by_place.emplace(*place, index).second) break;
    }
    // If their places are not all remembered, they were saved in order, or by another process.
    if (by_place.size() < indices.size()) {
        by_place.clear();
        for (const size_t index : indices) by_place.emplace(by_place.size(), index);
    }
    // Their times are their own indices, dealt out by place, so cells that lie in order need no list.
    std::sort(indices.begin(), indices.end());
    auto time = indices.begin();
    for (const auto &[place, index] : by_place) cell(index) = {*time++, place, State::PLACED};
}

void History::plan(const Tensor &op) {
    Tensor *cache = cache_under(&op);
    if (!cache) return;
    const std::lock_guard<std::mutex> lock(watching);
    const auto found = watched.find(cache->buffer);
    const bool is_watched = found != watched.end() && found->second.histories.count(cache) > 0;
    cache->extra = is_watched ? &found->second.histories.at(cache) : nullptr;
}

History *History::written_by(const Tensor &op) {
    const Tensor *cache = op.view_src && op.view_src->extra ? cache_under(&op) : nullptr;
    auto *history = cache ? static_cast<History *>(cache->extra) : nullptr;
    return history && &history->cache == cache ? history : nullptr;
}

const Operator *KeyOrder::plan(const Tensor &op, const Operator &plain, uint64_t plan) {
    const Keyed sources = sources_of(op);
    Tensor *cache = cache_under(sources.keys);
    if (!cache || !sources.mask || sources.mask->ne[2] != 1 || sources.keys->nb[1] != cache->nb[1])
        return &plain;
    const std::lock_guard<std::mutex> lock(watching);
    Watched &all = watch(cache->buffer);
    KeyOrder *unused = nullptr;
    // Some layers read the cache of an earlier one, under a mask of their own.
    History *history = nullptr;
    for (KeyOrder &order : all.orders) {
        if (order.plan_number != plan) {
            unused = &order;
        } else if (order.mask == sources.mask && order.run == plain.run) {
            cache->extra = order.history;
            return &order;
        } else if (order.history == cache->extra) {
            history = order.history;
        }
    }
    KeyOrder &order = unused ? *unused : all.orders.emplace_back();
    static_cast<Operator &>(order) = plain;
    cache->extra = order.history =
        history ? history : &all.histories.try_emplace(cache, *cache).first->second;
    order.leader = &op;
    order.mask = sources.mask;
    order.plan_number = plan;
    order.is_shuffled = false;
    return &order;
}

KeyOrder *KeyOrder::of(const Tensor &op) {
    auto *ours = static_cast<Operator *>(op.extra);
    return ours == &flash_attention || ours == &soft_max ? nullptr : static_cast<KeyOrder *>(ours);
}

void KeyOrder::update() {
    is_shuffled = false;
    lists.resize(leader->ne[3]);
    for (size_t number = 0; number < lists.size(); number++)
        is_shuffled |= !Sequence(*leader, *history, number).list_keys(lists[number], is_seen);
}

}  // namespace lowbit
