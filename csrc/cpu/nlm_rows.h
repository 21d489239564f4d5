// The NLM kernel's inner loops. Each walks along one row of a tile; nlm_tile.h has the layout.
#pragma once

#include <algorithm>

#include "common/nlm.h"
#include "cpu/simd.h"

namespace bpnp::BPNP_ISA {

// Calls `step` `count` times, unrolled so that values which shift along by one each time need not be moved.
template <int Unroll, class Step>
BPNP_INLINE void repeat(int count, Step step) {
  for (; count >= Unroll; count -= Unroll) {
    BPNP_UNROLL
    for (int i = 0; i < Unroll; ++i) step();
  }
  for (; count > 0; --count) step();
}

// What all the steps of a tile share.
struct Weighing {
  NlmWeight weight;
  int positions, taps;
  int64_t channels, guide_stride, share_stride;  // the strides are between rows
  const float* tap;
  Vec* history;  // for each offset of a sweep, up to `taps` rows of what the patches' earlier rows add up to
  Vec* weights;  // for each offset of a sweep, the weights of a step's two rows
  int64_t weight_stride;
  Vec* errors;  // scratch for positions + taps - 1 vectors
};

// One step down the tile: two rows enter the patches, and two rows of weights come out for `group` offsets.
struct WeighStep {
  const Vec *own, *other;  // the guide in the first row, at the first tap of position 0 and of its first partner
  const Vec *own_shares, *other_shares;
  const float* hats;
  int group;
  unsigned index;  // how many steps came before
};

// Here and below, a count of 0 in a template means that it is known only at run time.
template <int Channels>
BPNP_INLINE Vec pixel_error(const Vec* own, const Vec* other, int64_t channels, float noise_floor) {
  Vec error = Vec{} + noise_floor;
  for (int64_t c = 0; c < (Channels ? Channels : channels); ++c) {
    const Vec difference = own[c] - other[c];
    error += difference * difference;
  }
  return error;
}

// Fast mode with a small patch, for Offsets offsets from the `first` on. Both ways, a box is summed from pairs of
// neighbours: along the row in registers, and down the tile in the history. Nothing is ever subtracted from a sum,
// so a bright pixel leaves no rounding error behind it.
template <int Taps, int Channels, int Offsets>
BPNP_INLINE void weigh_box_rows(const Weighing& all, const WeighStep& step, int first) {
  static_assert(Taps % 2 == 0);
  constexpr int kRows = 2 * Offsets, kOldPairs = Taps / 2 - 1;
  const NlmWeight weight = all.weight;
  const int64_t channels = Channels ? Channels : all.channels, down = all.guide_stride;
  const Vec *own = step.own, *other = step.other + first * channels;
  Vec last[kRows] = {}, pairs[kRows][Taps - 1] = {};
  const auto advance = [&]() __attribute__((always_inline)) {
    BPNP_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vec error = pixel_error<Channels>(own + r % 2 * down, other + r % 2 * down + r / 2 * channels, channels,
                                              weight.noise_floor);
      BPNP_UNROLL
      for (int i = Taps - 2; i > 0; --i) pairs[r][i] = pairs[r][i - 1];
      pairs[r][0] = error + last[r];
      last[r] = error;
    }
    own += channels, other += channels;
  };
  const auto along = [&](int r) __attribute__((always_inline)) {
    Vec sum = pairs[r][Taps - 2];
    BPNP_UNROLL
    for (int i = Taps - 4; i >= 0; i -= 2) sum += pairs[r][i];
    return sum;
  };
  BPNP_UNROLL
  for (int i = 0; i < Taps - 1; ++i) advance();

  // The history has the sums of the last steps' two rows, and then those steps' second rows alone.
  const int64_t run = Offsets * all.positions, stride = all.weight_stride;
  Vec *old_pairs = all.history + first * all.positions * (Taps - 1), *weights = all.weights + 2 * first * stride;
  Vec* old_row = old_pairs + run * (kOldPairs + step.index % (kOldPairs + 1));
  const int64_t oldest = step.index % std::max(kOldPairs, 1);
  repeat<2>(all.positions, [&]() __attribute__((always_inline)) {
    advance();
    BPNP_UNROLL
    for (int r = 0; r < kRows; r += 2, old_pairs += kOldPairs, ++old_row) {
      const Vec upper = along(r), lower = along(r + 1), leaving = *old_row;
      Vec shared = upper;
      BPNP_UNROLL
      for (int i = 0; i < kOldPairs; ++i) shared += old_pairs[i];
      if (kOldPairs) old_pairs[oldest] = upper + lower;
      *old_row = lower;
      weights[r * stride] = weight.approximate(shared + leaving, weight.cutoff);
      weights[(r + 1) * stride] = weight.approximate(shared + lower, weight.cutoff);
    }
    ++weights;
  });
}

template <int Taps, int Channels>
void weigh_boxes(const Weighing& all, const WeighStep& step) {
  int g = 0;
  if constexpr (4 * Taps < kRegisters)  // two offsets share their loads, if their four rows of sums fit
    for (; g + 2 <= step.group; g += 2) weigh_box_rows<Taps, Channels, 2>(all, step, g);
  for (; g < step.group; ++g) weigh_box_rows<Taps, Channels, 1>(all, step, g);
}

// Fills all.errors for row r of a step's weights: those of offset r / 2, in the step's first or second row.
BPNP_INLINE void row_errors(const Weighing& all, const WeighStep& step, int r) {
  const int64_t channels = all.channels, down = r % 2 * all.guide_stride;
  const float noise_floor = all.weight.noise_floor;
  const Vec *own = step.own + down, *other = step.other + down + r / 2 * channels;
  for (Vec *error = all.errors, *end = error + all.positions + all.taps - 1; error != end; ++error) {
    *error = channels == 1   ? pixel_error<1>(own, other, 1, noise_floor)
             : channels == 3 ? pixel_error<3>(own, other, 3, noise_floor)
                             : pixel_error<0>(own, other, channels, noise_floor);
    own += channels, other += channels;
  }
}

// Fast mode at a cost that does not grow with the patch. Both ways, the errors are cut into blocks about as long as
// a box, which is then the end of one block plus the start of the next (van Herk's scheme), with no subtraction.
inline void weigh_large_boxes(const Weighing& all, const WeighStep& step) {
  const NlmWeight weight = all.weight;
  const int taps = all.taps, positions = all.positions;
  Vec* along = all.errors;
  for (int r = 0; r < 2 * step.group; ++r) {
    row_errors(all, step, r);
    for (int block = 0; block < positions; block += taps) {
      Vec end{}, start{};
      for (int i = block + taps - 1; i >= block; --i) along[i] = end += along[i];
      for (int i = block + 1; i < std::min(block + taps, positions); ++i) along[i] += start += along[i + taps - 1];
    }
    // A row of the history holds the last block's end from there on, until this block's row replaces it.
    const int slot = (2 * step.index + r % 2) % (taps - 1);
    Vec *history = all.history + r / 2 * positions * taps, *start = history + (taps - 1) * positions;
    if (slot == 0) {
      for (int i = (taps - 2) * positions - 1; i >= 0; --i) history[i] += history[i + positions];
      std::fill_n(start, positions, Vec{});
    }
    Vec *end = history + slot * positions, *weights = all.weights + r * all.weight_stride;
    for (int i = 0; i < positions; ++i) {
      const Vec entering = along[i], error = end[i] + (start[i] += entering);
      end[i] = entering;
      weights[i] = weight.approximate(error, weight.cutoff);
    }
  }
}

// Slow mode, or the guided ones.
template <bool Slow, int Taps>
void weigh_patches(const Weighing& all, const WeighStep& step) {
  const NlmWeight weight = all.weight;
  const int taps = Taps ? Taps : all.taps, positions = all.positions;
  float tap[Taps ? Taps : kLargestPatch];
  for (int j = 0; j < taps; ++j) tap[j] = Slow ? all.tap[j] : 1.0f;
  const Vec* errors = all.errors;
  for (int r = 0; r < 2 * step.group; ++r) {
    row_errors(all, step, r);
    const int g = r / 2, row = r % 2, oldest = (2 * step.index + row) % (taps - 1);
    const Vec* own_shares = step.own_shares + row * all.share_stride;
    const Vec* other_shares = step.other_shares + row * all.share_stride + g;
    const float hat = step.hats[g];
    Vec *history = all.history + g * positions * (taps - 1), *weights = all.weights + r * all.weight_stride;
    for (int i = 0; i < positions; ++i, history += taps - 1) {
      Vec along = tap[0] * errors[i], error = tap[0] * history[oldest], peak = error;
      for (int j = 1; j < taps; ++j) along += tap[j] * errors[i + j];
      for (int j = 1; j < taps - 1; ++j) {
        error += tap[j] * history[oldest + j < taps - 1 ? oldest + j : oldest + j - (taps - 1)];
        peak = peak > error ? peak : error;
      }
      error += tap[taps - 1] * along;
      history[oldest] = along;
      const Vec a = own_shares[i], b = other_shares[i], share = a < b ? a : b;
      if constexpr (Slow)  // the cutoff applies before each row of the patch, not after the last
        weights[i] = peak <= weight.cutoff ? share * weight.approximate(error, weight.negligible) : Vec{};
      else
        weights[i] = share * hat * weight.exact(error);
    }
  }
}

// sums[i] += Σ over g of weights[i + g·weight_step]·values[i + g], for Group offsets that lie side by side.
struct GatherRow {
  const Vec *weights, *values;
  Vec* sums;
  int64_t weight_step, channels;  // a position has `channels` values, and in sums the total weight before them
  int count;
};

// Does the Channels channels from `channel` on. Each value is loaded once, and waits in a register for its other uses.
template <int Group, int Channels, bool Total>
BPNP_INLINE void gather_channels(const GatherRow& row, int64_t channel) {
  const int64_t channels = row.channels, weight_step = row.weight_step;
  const Vec *values = row.values + channel, *weights = row.weights;
  Vec* sums = row.sums + channel;
  Vec window[Group][Channels + 1];
  BPNP_UNROLL
  for (int g = 1; g < Group; ++g, values += channels)
    for (int c = 0; c < Channels; ++c) window[g][c] = values[c];
  repeat<Group>(row.count, [&]() __attribute__((always_inline)) {
    Vec sum[Channels + 1];
    BPNP_UNROLL
    for (int c = Total ? 0 : 1; c <= Channels; ++c) sum[c] = sums[c];
    BPNP_UNROLL
    for (int g = 0; g < Group; ++g) {
      const Vec weight = weights[g * weight_step];
      if (Total) sum[0] += weight;
      BPNP_UNROLL
      for (int c = 0; c < Channels; ++c) {
        window[g][c] = g + 1 < Group ? window[g + 1][c] : values[c];
        sum[c + 1] += weight * window[g][c];
      }
    }
    BPNP_UNROLL
    for (int c = Total ? 0 : 1; c <= Channels; ++c) sums[c] = sum[c];
    ++weights, values += channels, sums += channels + 1;
  });
}

template <int Group>
void gather(const GatherRow& row) {
  if (row.channels == 0) return gather_channels<Group, 0, true>(row, 0);
  int64_t done = row.channels < 3 ? 1 : 3;
  done == 1 ? gather_channels<Group, 1, true>(row, 0) : gather_channels<Group, 3, true>(row, 0);
  for (; done < row.channels; ++done) gather_channels<Group, 1, false>(row, done);
}

}  // namespace bpnp::BPNP_ISA
