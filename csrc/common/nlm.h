// What the non-local means kernels are given, and the weight of a pair of patches.
// bpnp_cuda/ops/nlm_twin.py is the specification.
#pragma once

#include <cmath>
#include <cstring>
#include <type_traits>

#include "common/portable.h"

namespace bpnp {

// Sums run over the pixels j in the search window of i, and k is the weight of the pair.
enum class NlmMode {
  kFast,       // out = Σ k·x_j / Σ k; the window reaches into the reflected image
  kSlow,       // the same with Gaussian patches; the window ends with the image
  kShares,     // out = 1 / Σ k·hat, one plane for each image; the window ends with the image
  kSymmetric,  // out = x_i + Σ k·hat·min(share_i, share_j)·(x_j - x_i); so does this one
};

constexpr int kLargestPatch = 255;

enum class PixelType { kFloat32, kFloat64, kUint8, kUint16, kInt16 };

// An NCHW array with any strides.
struct Pixels {
  void* data;
  PixelType type;
  int64_t channels;
  int64_t image_stride, channel_stride, row_stride, column_stride;  // in elements

  // Calls `use` with a typed pointer to the start of one plane.
  template <class Use>
  BPNP_INLINE auto with_plane(int64_t image, int64_t channel, Use use) const {
    const int64_t start = image * image_stride + channel * channel_stride;
    if (type == PixelType::kFloat32) return use(static_cast<float*>(data) + start);
    if (type == PixelType::kFloat64) return use(static_cast<double*>(data) + start);
    if (type == PixelType::kUint8) return use(static_cast<uint8_t*>(data) + start);
    if (type == PixelType::kUint16) return use(static_cast<uint16_t*>(data) + start);
    return use(static_cast<int16_t*>(data) + start);
  }
};

// Arithmetic is float32 whatever the types are, so a kernel first takes any large offset out of the pixels.
struct NlmJob {
  NlmMode mode;
  int64_t images, height, width;
  Pixels x;                // what is averaged; it has no channels in kShares
  Pixels guide;            // whose patches are compared; x itself in kFast and kSlow
  Pixels out;              // dense, float32 or float64
  const float *h, *sigma;  // one for each image, in the guide's units
  const float* shares;     // for kSymmetric: what kShares gave, contiguous
  int patch, distance;     // the patch's side is odd, from 3 to kLargestPatch
  double gain;             // multiplies out

  // A patch covers taps() rows and columns, the last being patch / 2 past its centre.
  BPNP_INLINE int taps() const { return mode == NlmMode::kFast ? patch - 1 : patch; }

  // How much its i-th row, or column, counts.
  BPNP_INLINE float tap(int i) const {
    const float deviations = 4.0f * (i - patch / 2) / (patch - 1);
    return mode == NlmMode::kSlow ? expf(-0.5f * deviations * deviations) : 1.0f;
  }

  BPNP_INLINE float hat(int dy, int dx) const {
    const float reach = distance + 1;
    return (1 - fabsf(float(dy)) / reach) * (1 - fabsf(float(dx)) / reach);
  }
};

// NumPy's "reflect" padding, however far out.
BPNP_INLINE int64_t reflect(int64_t index, int64_t length) {
  const int64_t period = length == 1 ? 1 : 2 * (length - 1);
  if (index < 0) index = -index;
  if (index >= period) index %= period;
  return index < length ? index : period - index;
}

// The float whose bit pattern is the integer `bits`. T is float, or a vector of them.
template <class T>
BPNP_INLINE T from_bits(T bits) {
#ifdef __CUDA_ARCH__
  return __int_as_float(__float2int_rz(bits));
#else
  if constexpr (std::is_same_v<T, float>) {
    const int32_t integer = bits > 0.0f ? int32_t(bits) : 0;
    std::memcpy(&bits, &integer, sizeof bits);
  } else {
#ifndef __CUDACC__
    bits = T(__builtin_convertvector(bits, decltype(bits < bits)));
#endif
  }
  return bits;
#endif
}

// Turns the error of a pair of patches, Σ tap·tap·(noise_floor + Σ over channels of difference²), into its weight.
struct NlmWeight {
  static constexpr float kOctave = 1 << 23, kLog2e = 1.44269504f;

  float noise_floor;  // minus what noise alone adds to a pixel's squared differences
  float cutoff;       // scikit-image drops a pair whose error passes this
  float negligible;   // past this a weight is under 1e-13
  float slope, top;   // Schraudolph's exp, as scikit-image has it: the bits of the result are linear in the error

  BPNP_INLINE NlmWeight(const NlmJob& job, int64_t image) {
    float side = 0;
    for (int i = 0; i < job.patch; ++i) side += job.tap(i);
    const float h = job.h[image], sigma = job.sigma[image], channels = job.guide.channels;
    float unit = channels * side * side * h * h;
    if (unit < 1e-30f) unit = 1e-30f;  // h = 0 is the limit of small h
    noise_floor = -2 * channels * sigma * sigma;
    cutoff = 5 * unit;
    negligible = 30 * unit;
    slope = -kOctave * kLog2e / unit;
    top = 127 * kOctave - 8 * 60801;
  }

  // Zero if the error is NaN or over `limit`.
  template <class T>
  BPNP_INLINE T approximate(T error, float limit) const {
    const T bits = error * slope + top, most = T{} + top;
    const T capped = bits < most ? bits : most;
    return from_bits(error <= limit ? capped : T{});
  }

  // The true exponential, to 2e-7: only that makes the matrix of weights positive semidefinite.
  template <class T>
  BPNP_INLINE T exact(T error) const {
    constexpr float kRounder = 1.5f * kOctave;
    const T octaves = error * (slope / kOctave), whole = octaves + kRounder - kRounder;
    const T rest = (octaves - whole) * (1 / kLog2e);
    T series = rest * (1.0f / 720) + 1.0f / 120;
    series = (((series * rest + 1.0f / 24) * rest + 1.0f / 6) * rest + 0.5f) * rest + 1.0f;
    const T weight = (series * rest + 1.0f) * from_bits((whole + 127.0f) * kOctave);
    return error <= negligible ? weight : T{};
  }
};

}  // namespace bpnp
