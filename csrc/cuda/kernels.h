// The CUDA kernels as the host sees them. They queue work on the caller's stream and never wait for it.
#pragma once

#include <functional>

#include "common/backproject.h"
#include "common/conv_stack.h"
#include "common/nlm.h"

namespace bpnp::gpu {

// The choices that only timing can settle. Zero leaves one to the launcher.
struct Tuning {
  int conv_warps = 0, conv_stages = 0;  // in a block; in its pipeline
  int fft_lanes = 0;                    // lines that a block transforms together
  int64_t buffer_bytes = 0;             // a batch is cut up so that no intermediate is larger
};

struct Context {
  int device;
  uintptr_t stream;
  std::function<uintptr_t(int64_t bytes)> allocate;  // good for the work that this call queues
  Tuning tuning;
};

// Whether spectral() has FFTs of this size. If not, the caller does them, around spectral_pointwise().
bool has_fft(int64_t height, int64_t width);
std::array<int64_t, 4> spectrum_shape(int64_t height, int64_t width);
void spectral(const SpectralJob& job, const Context& context);
// Here x and out are half spectra in natural order, and out is divided by the number of pixels.
void spectral_pointwise(const SpectralJob& job, const Context& context);

void conv_stack(const ConvStackJob& job, const Context& context);
void nlm(const NlmJob& job, const Context& context);

}  // namespace bpnp::gpu
