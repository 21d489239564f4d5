// One 3×3 convolution by Winograd's F(4×4, 3×3): 36 multiplications for 16 outputs, in place of 144.
#pragma once

#include <vector>

#include "common/conv_stack.h"
#include "cpu/simd.h"

namespace bpnp::BPNP_ISA {

constexpr int kTile = 4, kWindow = kTile + 2, kPositions = kWindow * kWindow;
constexpr int kMostBlockTiles = 48;

// Channels are the lanes, so a pixel takes this many floats.
constexpr int pitch_of(int channels) { return round_up(channels, kLanes); }

// A run of tiles side by side. Each pointer is to a row of channels-last pixels.
struct TileRun {
  const float* input[kWindow];  // from the pixel above and to the left of the first tile
  float* output;                // the first tile's first pixel; kTile rows, output_stride apart
  const float* shortcut;        // laid out as the output, or null
  int64_t output_stride;
  int tiles;
};

class Winograd {
 public:
  explicit Winograd(const ConvLayer& layer);

  // Transforms the weights, unless they are the ones that were transformed last time.
  void refresh() const;

  // How many tiles to give to convolve() at once, and the floats of scratch that it then needs.
  int block_tiles() const { return block_tiles_; }
  int64_t scratch_size() const { return (kPositions + 1) * slot_size_; }

  void convolve(const TileRun* runs, int count, float* scratch) const;

 private:
  void transform_input(const TileRun& run, float* to) const;
  void multiply(int tiles, float* scratch) const;
  void transform_output(const TileRun& run, const float* from) const;

  ConvLayer layer_;
  int input_pitch_, output_pitch_, block_tiles_;
  int64_t slot_size_;
  std::vector<float> bias_, scale_;  // padded with zeros to the pitch
};

}  // namespace bpnp::BPNP_ISA
