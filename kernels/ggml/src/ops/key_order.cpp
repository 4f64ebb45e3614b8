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
// The bits of -∞.
constexpr uint16_t HIDDEN_F16 = 0xfc00;
constexpr uint32_t HIDDEN_F32 = 0xff800000;

// What is known of the caches in one of ggml's buffers. It lasts until that is freed.
struct Watched {
    Word free_buffer = 0;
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

Watched &watch(BackendBuffer *buffer) {
    const auto [place, is_new] = watched.try_emplace(buffer);
    Word &callback = reinterpret_cast<Word *>(buffer)[slots.buffer.free_buffer];
    if (is_new) place->second.free_buffer = std::exchange(callback, word_of(free_watched));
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

// Marks the columns that a query sees.
void mark_seen(const Tensor &mask, size_t query, size_t sequence, std::vector<uint8_t> &is_seen) {
    const auto mark = [marks = is_seen.data(), count = is_seen.size()](const auto *biases, auto hidden) {
        for (size_t column = 0; column < count; column++) marks[column] |= biases[column] != hidden;
    };
    if (mask.type == TYPE_F16) return mark(at<uint16_t>(mask, 0, query, 0, sequence), HIDDEN_F16);
    mark(at<uint32_t>(mask, 0, query, 0, sequence), HIDDEN_F32);
}

uint32_t fingerprint_of(const char *key, size_t bytes) {
    uint64_t words[4] = {}, mixed = 0;
    bytes >= sizeof words ? std::memcpy(words, key, sizeof words) : std::memcpy(words, key, bytes);
    for (const uint64_t word : words) mixed = (mixed + word) * 0x9e3779b97f4a7c15;
    return mixed >> 32;
}

}  // namespace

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
    for (size_t sequence = 0; sequence < lists.size(); sequence++) list_keys(sequence, lists[sequence]);
}

void KeyOrder::list_keys(size_t sequence, List &list) {
    const auto [keys, _, rows] = sources_of(*leader);
    const size_t queries = leader->src[0]->ne[1], slice = sequence % mask->ne[3];
    const Tensor &cache = history->cache;
    const size_t stream = sequence / (lists.size() / keys->ne[3]);
    const size_t first_cell = (keys->view_offs + stream * keys->nb[3]) / keys->nb[1];
    const auto row_of = [&, listed = rows](int32_t column) {
        return listed ? *at<int32_t>(*listed, column, sequence) : column;
    };
    const auto cell_of = [&](int32_t column) -> History::Cell & {
        return history->cell(first_cell + row_of(column));
    };

    is_seen.assign(rows ? rows->ne[0] : keys->ne[1], 0);
    for (size_t query = 0; query < queries; query++) mark_seen(*mask, query, slice, is_seen);
    list.columns.clear();
    bool is_any_restored = false;
    for (int32_t column = 0; static_cast<size_t>(column) < is_seen.size(); column++) {
        const int32_t row = row_of(column);
        if (!is_seen[column] || row < 0) continue;
        if (row >= keys->ne[1]) fail(std::string(cache.name) + " has no row " + std::to_string(row));
        list.columns.push_back(column);
        History::Cell &it = cell_of(column);
        const uint32_t fingerprint = fingerprint_of(at<char>(cache, 0, first_cell + row), cache.nb[1]);
        it.is_restored = !it.is_new && it.fingerprint != fingerprint;
        it.fingerprint = fingerprint;
        is_any_restored |= it.is_restored;
    }

    // A sequence is restored whole, in the order of its cells. Some of them may hold the same keys as before.
    for (size_t query = 0; is_any_restored && query < queries; query++) {
        std::fill(is_seen.begin(), is_seen.end(), 0);
        mark_seen(*mask, query, slice, is_seen);
        const auto is_restored = [&](int32_t column) {
            return is_seen[column] && cell_of(column).is_restored;
        };
        if (std::none_of(list.columns.begin(), list.columns.end(), is_restored)) continue;
        for (const int32_t column : list.columns) {
            if (History::Cell &it = cell_of(column); is_seen[column] && !it.is_new) it.time = 0;
        }
    }
    for (const int32_t column : list.columns) cell_of(column).is_new = false;

    const auto is_older = [&](int32_t a, int32_t b) { return cell_of(a).time < cell_of(b).time; };
    if (!std::is_sorted(list.columns.begin(), list.columns.end(), is_older)) {
        is_shuffled = true;
        std::stable_sort(list.columns.begin(), list.columns.end(), is_older);
    }
    list.rows.resize(list.columns.size());
    std::transform(list.columns.begin(), list.columns.end(), list.rows.begin(), row_of);
}

}  // namespace lowbit
