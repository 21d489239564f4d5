// A tile of an image as the NLM kernel holds it, and the ways in and out.
//
// A row is cut into kLanes runs of equal length, one for each lane: lane l of the vector at position i is column
// left + l·positions + i. A pixel's neighbours are then in the same lane of the neighbouring vectors, so every shift
// is an aligned load. Positions before 0 and past the last are a margin, which overlaps the next lanes' runs.
#pragma once

#include "common/nlm.h"
#include "cpu/simd.h"

namespace bpnp::BPNP_ISA {

struct NlmTile {
  int64_t image, top, left;  // of row 0, position 0, lane 0
  int rows, positions;
  int first_column, end_column;  // the columns whose results are complete and wanted, counted from left
};

// Vectors in the order (row, position, channel), with a margin of rows and positions all round.
struct TilePlanes {
  Vec* data = nullptr;
  int64_t channels, row_margin, margin, row_stride;

  TilePlanes(int64_t channels, int64_t row_margin, int64_t margin, int positions)
      : channels(channels), row_margin(row_margin), margin(margin), row_stride((positions + 2 * margin) * channels) {}

  int64_t size(int rows) const { return (rows + 2 * row_margin) * row_stride; }
  Vec* at(int64_t row, int64_t position) const {
    return data + (row + row_margin) * row_stride + (position + margin) * channels;
  }
};

// The vectors of scratch that the functions below need as their `line`.
inline int64_t line_size(int positions, int64_t margin, int64_t channels) {
  return (positions + ceil_div(2 * margin, kLanes)) * channels + 1;
}

// Fills `to`, margins included, from the reflected image. Each channel loses an offset, which goes to `offsets`,
// so that float32 resolves differences far below h.
void load_pixels(const NlmJob& job, const Pixels& from, const NlmTile& tile, const TilePlanes& to, double* offsets,
                 float* line);

// Fills `to` with each pixel's share (or 1, if the job has none) inside the image, and 0 outside.
void load_shares(const NlmJob& job, const NlmTile& tile, const TilePlanes& to, float* line);

// Adds what a row's margins hold to the pixels that they stand for.
void fold_margins(const TilePlanes& sums, int row, int positions);

// Writes one row of the output: (values + offsets)·gain. The values are in the order (position, channel).
void store_row(const NlmJob& job, const NlmTile& tile, int row, const Vec* values, const double* offsets, float* line);

}  // namespace bpnp::BPNP_ISA
