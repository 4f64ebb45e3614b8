#include "choice.h"

#include <atomic>
#include <cstdio>
#include <map>
#include <mutex>

#include "weights.h"

namespace lowbit {
namespace {

// With fewer rows, most of a tile would be padding.
constexpr int64_t LEAST_ROWS = 32;

struct Offer {
    uint64_t bytes;
    bool taken;
};

// The model that is being loaded. A tied embedding is offered twice, and all is when a load is rehearsed.
struct Tally {
    std::map<std::string, Offer> offers;
    uint64_t taken = 0;
    const char *limit = "";
};

std::mutex mutex;
Tally tally;
uint64_t allocated;
std::atomic<bool> unannounced;

// A GPU borrows only weights that are in ggml's layout.
bool a_gpu_wants(const ggml_tensor &sample) {
    for (size_t index = 0; index < ggml_backend_dev_count(); index++) {
        ggml_backend_dev_t device = ggml_backend_dev_get(index);
        const auto type = ggml_backend_dev_type(device);
        const bool is_gpu = type == GGML_BACKEND_DEVICE_TYPE_GPU || type == GGML_BACKEND_DEVICE_TYPE_IGPU;
        if (is_gpu && ggml_backend_dev_offload_op(device, &sample)) return true;
    }
    return false;
}

bool is_faster(const ggml_tensor &weight, const ggml_tensor &sample) {
    const bool is_ours =
        sample.op == GGML_OP_MUL_MAT_ID ||
        ((sample.op == GGML_OP_MUL_MAT || sample.op == GGML_OP_GET_ROWS) && weight.ne[2] == 1);
    return is_ours && sample.src[0] == &weight && weight.ne[3] == 1 && weight.ne[1] >= LEAST_ROWS &&
           Weights::packed_bytes(weight) > 0;
}

}  // namespace

bool choose(const ggml_tensor &weight, const ggml_tensor &sample) {
    // A control vector is offered without a name, and is no part of a model.
    if (weight.name[0] == 0 && !is_faster(weight, sample)) return false;
    const std::lock_guard<std::mutex> lock(mutex);
    Offer &offer = tally.offers[weight.name];
    if (offer.taken) tally.taken -= offer.bytes;
    offer = {ggml_nbytes(&weight), is_faster(weight, sample)};
    if (offer.taken && !settings.beside_gpu && a_gpu_wants(sample)) {
        offer.taken = false;
        tally.limit = "; a GPU may borrow the others, unless LOWBIT_BESIDE_GPU=1";
    } else if (offer.taken && allocated + tally.taken + offer.bytes > settings.max_bytes) {
        offer.taken = false;
        tally.limit = "; more would not fit in memory, unless LOWBIT_MAX_MIB says so";
    }
    if (offer.taken) tally.taken += offer.bytes;
    unannounced = true;
    return offer.taken;
}

void announce() {
    if (!unannounced.load(std::memory_order_relaxed)) return;
    const std::lock_guard<std::mutex> lock(mutex);
    if (!unannounced.exchange(false)) return;
    uint64_t offered = 0;
    for (const auto &named : tally.offers) offered += named.second.bytes;
    const double taken = static_cast<double>(tally.taken) / (1 << 20),
                 all = static_cast<double>(offered) / (1 << 20);
    char line[200];
    std::snprintf(line, sizeof line, "%s takes %.1f%% of the CPU's weights (%.1f of %.1f MiB)%s",
                  lowbit_cpu_tier(&settings.cpu), offered > 0 ? 100 * taken / all : 0, taken, all,
                  tally.limit);
    say(line);
    tally = {};
}

void note_allocated(size_t bytes) {
    announce();
    const std::lock_guard<std::mutex> lock(mutex);
    allocated += bytes;
}

void note_freed(size_t bytes) {
    const std::lock_guard<std::mutex> lock(mutex);
    allocated -= bytes;
}

}  // namespace lowbit
