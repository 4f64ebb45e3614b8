#include "join.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "abi/probe.h"
#include "abi/trial.h"
#include "ops/operators.h"
#include "weights/buffer.h"

namespace lowbit {
namespace {

// Fills a tensor of f32, f16 or Q8_0 with numbers between -1 and 1.
void fill(Tensor *tensor, float step) {
    std::vector<float> values(ggml.nelements(tensor)), converted(values.size());
    for (size_t index = 0; index < values.size(); index++) values[index] = std::sin(step * index);
    const size_t bytes = ggml.nbytes(tensor);
    if (tensor->type == TYPE_F32) {
        converted = values;
    } else {
        must(lowbit_cache_write(&settings.cpu, tensor->type, values.data(), values.size(), converted.data(),
                                bytes));
    }
    ggml.backend_tensor_set(tensor, converted.data(), 0, bytes);
}

// A product whose weights lie in a buffer of `type`, and attention with its result as the queries. Empty if
// ggml fails.
std::vector<float> small_layer(Device *cpu, BufferType *type) {
    const Owned<Context> model = new_context(true), rest = new_context(true);
    Tensor *weights = ggml.new_tensor_2d(model.get(), TYPE_Q8_0, 64, 32);
    Tensor *input = ggml.new_tensor_2d(rest.get(), TYPE_F32, 64, 3);
    Tensor *keys = ggml.new_tensor_2d(rest.get(), TYPE_F16, 32, 16);
    Tensor *values = ggml.new_tensor_2d(rest.get(), TYPE_F16, 32, 16);
    // Some versions want a mask of at least 64 rows.
    Tensor *mask = ggml.new_tensor_2d(rest.get(), TYPE_F16, 16, 64);
    Tensor *queries = ggml.mul_mat(rest.get(), weights, input);
    Tensor *result = ggml.flash_attn_ext(rest.get(), queries, keys, values, mask, 0.25F, 0, 2);
    const Owned<BackendBuffer> buffers[] = {
        {ggml.backend_alloc_ctx_tensors_from_buft(model.get(), type), ggml.backend_buffer_free},
        {ggml.backend_alloc_ctx_tensors_from_buft(rest.get(), ggml.backend_cpu_buffer_type()),
         ggml.backend_buffer_free}};
    if (!buffers[0] || !buffers[1]) return {};
    float step = 0.7F;
    for (Tensor *tensor : {weights, input, keys, values, mask}) fill(tensor, step += 0.02F);
    if (!Trial(cpu).compute(rest.get(), result)) return {};
    std::vector<float> outputs;
    for (const Tensor *tensor : {queries, result}) {
        const auto *start = static_cast<const float *>(tensor->data);
        outputs.insert(outputs.end(), start, start + ggml.nelements(tensor));
    }
    return outputs;
}

// Whether each half of the outputs is within the error that ggml's tests allow between two backends.
bool agree(const std::vector<float> &ours, const std::vector<float> &theirs) {
    if (ours.empty() || ours.size() != theirs.size()) return false;
    double misses[2] = {}, energy[2] = {};
    for (size_t index = 0; index < ours.size(); index++) {
        misses[2 * index / ours.size()] += std::pow(ours[index] - theirs[index], 2);
        energy[2 * index / ours.size()] += std::pow(theirs[index], 2);
    }
    return misses[0] < 5e-4 * energy[0] && misses[1] < 5e-4 * energy[1];
}

// Whether programs see the buffer type. The CPU backend fixes their list when the first one asks.
bool is_listed(Device *cpu, BufferType *type) {
    void *list =
        ggml.backend_reg_get_proc_address(ggml.backend_cpu_reg(), "ggml_backend_dev_get_extra_bufts");
    if (!list) return false;
    BufferType **listed = reinterpret_cast<BufferType **(*)(Device *)>(list)(cpu);
    while (*listed && *listed != type) listed++;
    return *listed != nullptr;
}

}  // namespace

bool join() {
    if (!read_settings()) return false;
    const std::string version = std::string("ggml ") + ggml.version();
    Device *cpu = ggml.backend_reg_dev_get(ggml.backend_cpu_reg(), 0);
    if (const char *unknown = probe(cpu)) {
        return stay_out("the " + std::string(unknown) + " of " + version + " is not one that it knows");
    }
    const std::vector<float> expected = small_layer(cpu, ggml.backend_cpu_buffer_type());

    // The first type that can multiply a weight gets it. Those for matrix engines keep their place.
    auto &types = ggml.extra_buffer_types();
    auto place = std::find_if(types.begin(), types.end(), [](BufferType *type) {
        return type && std::strcmp(ggml.backend_buft_name(type), "CPU_REPACK") == 0;
    });
    place = types.insert(place, buffer_type(cpu, operators()));
    const Settings chosen = settings;
    settings.pruning = LOWBIT_PRUNING_FULL;
    const bool is_right = agree(small_layer(cpu, *place), expected);
    settings = chosen;
    if (is_right && is_listed(cpu, *place)) {
        tell_launcher_of_joining();
        return true;
    }
    types.erase(place);
    return stay_out(is_right ? "it has to be loaded before the first model"
                             : "a small product and attention gave other results than those of " + version);
}

}  // namespace lowbit
