// ROPE, with one position for each token, or one on each of four axes.

#include <array>
#include <cmath>
#include <numeric>
#include <optional>
#include <vector>

#include "rows.h"

namespace lowbit {
namespace {

constexpr size_t AXES = 4;
using Positions = std::array<int32_t, AXES>;

// The parameters, as ggml lays them out.
struct RopeParams {
    enum Mode : int32_t { ADJACENT = 0, HALVES = 2, SECTIONS = 8, VISION = 24, INTERLEAVED = 40 };

    int32_t unused, dims;
    Mode mode;
    int32_t is_unrounded, original;
    float base, frequency_scale, sparing, gain, fast, slow;
    // The pairs that follow each axis.
    int32_t sections[AXES];
    // The values of a head before those that turn.
    int32_t offset;

    explicit RopeParams(const Tensor &op) {
        std::memcpy(static_cast<void *>(this), op.op_params, sizeof *this);
    }

    bool has_axes() const { return (mode & SECTIONS) != 0; }
    // A vision tower turns the whole head, and its `dims` count the pairs.
    size_t pairs() const { return mode == VISION ? dims : dims / 2; }
    int64_t period() const { return std::accumulate(sections, sections + AXES, int64_t{0}); }

    // A pair's axis, and how many pairs of that axis's section come before it.
    std::pair<size_t, size_t> place_of(size_t pair) const {
        auto place = static_cast<int64_t>(pair) % period();
        if (mode == INTERLEAVED) return {place / 3 < sections[place % 3] ? place % 3 : 3, 0};
        size_t axis = 0;
        while (place >= sections[axis]) place -= sections[axis++];
        return {axis, place};
    }

    lowbit_rope described() const {
        const uint32_t ramp = sparing == 0   ? LOWBIT_RAMP_NONE
                              : is_unrounded ? LOWBIT_RAMP_UNROUNDED_YARN
                                             : LOWBIT_RAMP_YARN;
        // With twice the pairs, the square of the base keeps the ratio between neighbours.
        const double own_base = mode == VISION ? static_cast<double>(base) * base : base;
        return {sizeof(lowbit_rope),           ramp, own_base, 1.0 / frequency_scale,
                static_cast<double>(original), slow, fast,     sparing};
    }
};
static_assert(sizeof(RopeParams) == sizeof(Tensor::op_params));

bool takes_rope(const Tensor &op) {
    const RopeParams params(op);
    const Tensor &positions = *op.src[1], *divisors = op.src[2];
    const auto is_positive = [](float value) { return value > 0 && std::isfinite(value); };
    const bool has_sections =
        params.period() > 0 && *std::min_element(params.sections, params.sections + AXES) >= 0;
    const bool is_known =
        params.mode == RopeParams::ADJACENT || params.mode == RopeParams::HALVES ||
        (has_sections && (params.mode == RopeParams::SECTIONS || params.mode == RopeParams::INTERLEAVED ||
                          (params.mode == RopeParams::VISION && params.sparing == 0)));
    const bool has_ramp = params.base > 1 && params.original >= 0 && is_positive(params.slow) &&
                          is_positive(params.fast) && std::isfinite(params.sparing);
    const auto pairs = static_cast<int64_t>(params.pairs());
    return is_known && maps_rows(op, 3, MAX_PARAMS) && params.unused == 0 && params.dims > 0 &&
           params.offset >= 0 && params.offset + 2 * pairs <= op.ne[0] && is_positive(params.base) &&
           is_positive(params.frequency_scale) && (params.sparing == 0 || has_ramp) &&
           positions.type == TYPE_I32 &&
           (!divisors || (has_float_rows(*divisors) && divisors->ne[0] >= pairs));
}

// The angles that a thread last worked out. Every layer of a decode asks for the same.
class Angles {
  public:
    // Readies it for an operation.
    void follow(const Tensor &op, const RopeParams &params) {
        const size_t pairs = params.pairs(), count = op.src[2] ? pairs : 0;
        const float *given = op.src[2] ? at<float>(*op.src[2], 0) : nullptr;
        if (std::equal(known.begin(), known.end(), op.op_params) &&
            std::equal(divisors.begin(), divisors.end(), given, given + count))
            return;
        std::copy_n(op.op_params, known.size(), known.begin());
        divisors.assign(given, given + count);
        place.reset();
        speeds.resize(pairs);
        turned.resize(pairs);
        angles.resize(2 * pairs);
        const lowbit_rope rope = params.described();
        if (params.mode == RopeParams::VISION) {
            // Each section starts again from the fastest speed.
            must(lowbit_rope_speeds(&rope, nullptr, 0, turned.data(), pairs, &gain));
            for (size_t pair = 0; pair < pairs; pair++)
                speeds[pair] = turned[params.place_of(pair).second] / (given ? given[pair] : 1);
        } else {
            must(lowbit_rope_speeds(&rope, given, count, speeds.data(), pairs, &gain));
        }
        gain *= params.gain;
        axes.assign(pairs, 0);
        for (size_t pair = 0; params.has_axes() && pair < pairs; pair++)
            axes[pair] = params.place_of(pair).first;
    }

    // The cosines and then the sines for a token's position on each axis.
    const float *of(const Positions &positions) {
        if (place == positions) return angles.data();
        place = positions;
        for (size_t pair = 0; pair < speeds.size(); pair++)
            turned[pair] = speeds[pair] * positions[axes[pair]];
        must(lowbit_rope_angles(turned.data(), turned.size(), 1, gain, angles.data(), angles.size()));
        return angles.data();
    }

  private:
    std::array<int32_t, MAX_PARAMS> known{};
    std::optional<Positions> place;
    double gain = 0;
    // For each pair: its speed, that times its position, and its axis.
    std::vector<double> speeds, turned;
    std::vector<uint8_t> axes;
    std::vector<float> divisors, angles;
};

void run_rope(const Tensor &op, const Thread &thread) {
    thread_local Angles kept;
    Angles &last = kept;
    const RopeParams params(op);
    last.follow(op, params);
    const auto *all = static_cast<const int32_t *>(op.src[1]->data);
    const size_t axes = params.has_axes() ? AXES : 1, tokens = op.ne[2];
    const uint32_t pairing =
        params.mode == RopeParams::ADJACENT ? LOWBIT_PAIRING_ADJACENT : LOWBIT_PAIRING_HALVES;
    size_t token = SIZE_MAX;
    const float *angles = nullptr;
    for_each_row(op, thread, [&](const Row &row) {
        if (row.i2 != token) {
            token = row.i2;
            Positions positions{};
            for (size_t axis = 0; axis < axes; axis++) positions[axis] = all[axis * tokens + token];
            angles = last.of(positions);
        }
        float *head = copied(row.of(op), row.of(*op.src[0]), op.ne[0]);
        must(lowbit_rotate(&settings.cpu, pairing, head + params.offset, angles, 2 * params.pairs()));
    });
}

}  // namespace

const Operator rope = {takes_rope, no_bytes, run_rope};

}  // namespace lowbit
