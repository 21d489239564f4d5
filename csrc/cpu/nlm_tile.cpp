#include "cpu/nlm_tile.h"

#include <algorithm>

namespace bpnp::BPNP_ISA {
namespace {

// The image's columns [begin, end) that a row of planes covers. Those in [inner_begin, inner_end) exist.
struct Columns {
  int64_t begin, end, inner_begin, inner_end;

  Columns(const NlmJob& job, const NlmTile& tile, const TilePlanes& planes)
      : begin(tile.left - planes.margin),
        end(tile.left + kLanes * tile.positions + planes.margin),
        inner_begin(std::max<int64_t>(begin, 0)),
        inner_end(std::min(end, job.width)) {}
};

// How many channels go through a line together. Interleaved ones are in the tile's order already.
int64_t span_of(const Pixels& pixels, const double* offsets) {
  const bool interleaved = pixels.channel_stride == 1 && pixels.column_stride == pixels.channels;
  return interleaved && std::equal(offsets + 1, offsets + pixels.channels, offsets) ? pixels.channels : 1;
}

// Deals a line of `span` channels, which starts at the margin, out to the lanes.
void deal(const float* line, int positions, int64_t span, const TilePlanes& to, int64_t row, int64_t channel) {
  const int64_t count = (positions + 2 * to.margin) * span, run = positions * span, step = to.channels / span;
  Vec* out = to.at(row, -to.margin) + channel;
  for (int64_t start = 0; start < count; start += kLanes) {
    Vec block[kLanes];
    BPNP_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) block[lane] = load(line + lane * run + start);
    transpose(block);
    BPNP_UNROLL
    for (int i = 0; i < kLanes; ++i)
      if (start + i < count) out[(start + i) * step] = block[i];
  }
}

// Lays the lanes of `run` vectors end to end.
void collect(const Vec* values, int64_t run, int64_t step, float* line) {
  // The last block goes first: it overruns each run, into columns that are written later.
  for (int64_t start = (run - 1) / kLanes * kLanes; start >= 0; start -= kLanes) {
    Vec block[kLanes];
    BPNP_UNROLL
    for (int i = 0; i < kLanes; ++i) block[i] = values[std::min(start + i, run - 1) * step];
    transpose(block);
    BPNP_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) store(line + lane * run + start, block[lane]);
  }
}

// Moves every lane up or down by one; the vacant lane comes from the second vector.
template <int Step>
struct Slide {
  static constexpr int lane(int i) { return i - Step < 0 ? kLanes : i - Step; }
};

// The value of least magnitude in the tile, so that no pixel loses more than a bit by its subtraction;
// or zero, if any is small beside h already.
double offset_of(const NlmJob& job, const Pixels& from, int64_t channel, const NlmTile& tile, const TilePlanes& to) {
  const Columns columns(job, tile, to);
  const double small = 64 * std::abs(job.h[tile.image]);
  return from.with_plane(tile.image, channel, [&](const auto* plane) {
    double least = INFINITY;
    for (int64_t y = -to.row_margin; y < tile.rows + to.row_margin; ++y) {
      const auto* row = plane + reflect(tile.top + y, job.height) * from.row_stride;
      for (int64_t x = columns.inner_begin; x < columns.inner_end; ++x) {
        const double value = row[x * from.column_stride];
        if (!(std::abs(value) < std::abs(least))) continue;
        if (std::abs(value) <= small) return 0.0;
        least = value;
      }
    }
    return std::isfinite(least) ? least : 0.0;
  });
}

}  // namespace

void load_pixels(const NlmJob& job, const Pixels& from, const NlmTile& tile, const TilePlanes& to, double* offsets,
                 float* line) {
  if (from.channels == 0) return;
  for (int64_t c = 0; c < from.channels; ++c) offsets[c] = offset_of(job, from, c, tile, to);
  const Columns columns(job, tile, to);
  const int64_t span = span_of(from, offsets), step = from.column_stride / span;
  for (int64_t y = -to.row_margin; y < tile.rows + to.row_margin; ++y) {
    for (int64_t channel = 0; channel < from.channels; channel += span) {
      from.with_plane(tile.image, channel, [&](const auto* plane) {
        const auto* row = plane + reflect(tile.top + y, job.height) * from.row_stride;
        const decltype(*row + 0.0f) offset = offsets[channel];  // exact, since it is one of the pixels
        const auto copy = [&](int64_t x, int64_t source, int64_t count) {
          float* out = line + (x - columns.begin) * span;
          for (int64_t i = 0; i < count * span; ++i) out[i] = row[(source * span + i) * step] - offset;
        };
        for (int64_t x = columns.begin; x < columns.inner_begin; ++x) copy(x, reflect(x, job.width), 1);
        copy(columns.inner_begin, columns.inner_begin, columns.inner_end - columns.inner_begin);
        for (int64_t x = columns.inner_end; x < columns.end; ++x) copy(x, reflect(x, job.width), 1);
      });
      deal(line, tile.positions, span, to, y, channel);
    }
  }
}

void load_shares(const NlmJob& job, const NlmTile& tile, const TilePlanes& to, float* line) {
  const Columns columns(job, tile, to);
  for (int64_t y = -to.row_margin; y < tile.rows + to.row_margin; ++y) {
    std::fill(line, line + (columns.end - columns.begin), 0.0f);
    const int64_t row = tile.top + y, start = (tile.image * job.height + row) * job.width;
    if (0 <= row && row < job.height)
      for (int64_t x = columns.inner_begin; x < columns.inner_end; ++x)
        line[x - columns.begin] = job.shares ? job.shares[start + x] : 1.0f;
    deal(line, tile.positions, 1, to, y, 0);
  }
}

void fold_margins(const TilePlanes& sums, int row, int positions) {
  Vec* sum = sums.at(row, 0);
  const int64_t run = positions * sums.channels, margin = sums.margin * sums.channels;
  // From the outside in, because a margin may be longer than a run.
  for (int64_t i = margin - 1; i >= 0; --i) sum[i] += shuffle<Slide<1>>(sum[i + run], Vec{});
  for (int64_t i = -margin; i < 0; ++i) sum[i + run] += shuffle<Slide<-1>>(sum[i], Vec{});
}

void store_row(const NlmJob& job, const NlmTile& tile, int row, const Vec* values, const double* offsets, float* line) {
  const Pixels& to = job.out;
  const int64_t span = span_of(to, offsets), step = to.column_stride / span;
  const int64_t count = (tile.end_column - tile.first_column) * span;
  const float* wanted = line + tile.first_column * span;
  for (int64_t channel = 0; channel < to.channels; channel += span) {
    collect(values + channel, tile.positions * span, to.channels / span, line);
    to.with_plane(tile.image, channel, [&](auto* plane) {
      using Out = std::remove_pointer_t<decltype(plane)>;
      if constexpr (std::is_floating_point_v<Out>) {
        Out* out = plane + (tile.top + row) * to.row_stride + (tile.left + tile.first_column) * to.column_stride;
        const Out offset = offsets[channel], gain = job.gain;
        for (int64_t i = 0; i < count; ++i) out[i * step] = (wanted[i] + offset) * gain;
      }
    });
  }
}

}  // namespace bpnp::BPNP_ISA
