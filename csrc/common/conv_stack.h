// What the conv stack kernels are given. bpnp_cuda/ops/conv_stack_twin.py is the specification.
#pragma once

#include <array>
#include <vector>

#include "common/portable.h"

namespace bpnp {

struct ConvLayer {
  int inputs, outputs;        // channels
  const float* weight;        // contiguous (outputs, inputs, 3, 3)
  float* packed;              // the CPU's own form of weight; zeroed before the first call, kept between calls
  const float *bias, *scale;  // (outputs,) or null
  float slope;
  int shortcut;  // n > 0 adds the input of the n-th layer back, counting this one as 1
};

// An NCHW array as the layers see it: flipped, transposed and unshuffled, all by its strides.
struct TurnedView {
  int64_t height, width;  // after the turn, before the unshuffle
  int64_t origin, image_stride, channel_stride, row_stride, column_stride;
  int shuffle;

  // Channel c of the layers' pixel (y, x) is this channel, row and column of the turned array.
  BPNP_INLINE int channel(int c) const { return c / (shuffle * shuffle); }
  BPNP_INLINE int64_t row(int c, int64_t y) const { return y * shuffle + c / shuffle % shuffle; }
  BPNP_INLINE int64_t column(int c, int64_t x) const { return x * shuffle + c % shuffle; }

  // Rows and columns past the end repeat the last one.
  BPNP_INLINE int64_t offset(int64_t image, int channel, int64_t row, int64_t column) const {
    return origin + image * image_stride + channel * channel_stride + (row < height ? row : height - 1) * row_stride +
           (column < width ? column : width - 1) * column_stride;
  }
};

// The coarsest arithmetic that a back end may use.
enum class Precision { kFloat32, kTf32, kReduced };

struct ConvStackJob {
  int64_t images, height, width;
  const float* x;
  std::array<int64_t, 4> x_strides;  // NCHW, in elements
  float* out;                        // contiguous NCHW
  const float* level;                // one for each image, or null
  std::vector<ConvLayer> layers;
  int skip, shuffle;
  bool replicate, clamp;
  int turn;
  Precision precision;

  TurnedView input_view() const { return view(x_strides); }

  TurnedView output_view() const {
    const int64_t channels = layers.back().outputs / (shuffle * shuffle);
    return view({channels * height * width, height * width, width, 1});
  }

 private:
  TurnedView view(const std::array<int64_t, 4>& strides) const {
    const int64_t origin = (turn & 1 ? (width - 1) * strides[3] : 0) + (turn & 2 ? (height - 1) * strides[2] : 0);
    const int64_t across = turn & 1 ? -strides[3] : strides[3], down = turn & 2 ? -strides[2] : strides[2];
    if (turn & 4) return {width, height, origin, strides[0], strides[1], across, down, shuffle};
    return {height, width, origin, strides[0], strides[1], down, across, shuffle};
  }
};

template <class T>
BPNP_INLINE T clamp_to_unit(T value) {  // NaN stays NaN
  return value < 0.0f ? T{} : value > 1.0f ? T{} + 1.0f : value;
}

template <class T>
BPNP_INLINE T leaky_relu(T value, float slope) {
  return value > 0.0f ? value : value * slope;
}

}  // namespace bpnp
