// The CPU kernels of one instruction set.
#pragma once

#include "common/backproject.h"
#include "common/conv_stack.h"
#include "common/nlm.h"

namespace bpnp {

struct Kernels {
  const char* name;
  std::array<int64_t, 4> (*spectrum_shape)(int64_t height, int64_t width);
  void (*spectral)(const SpectralJob& job, int threads);
  int64_t (*packed_size)(int inputs, int outputs);
  void (*conv_stack)(const ConvStackJob& job, int threads);
  void (*nlm)(const NlmJob& job, int threads);
};

#ifdef BPNP_ISA
namespace BPNP_ISA {

std::array<int64_t, 4> spectrum_shape(int64_t height, int64_t width);
void spectral(const SpectralJob& job, int threads);
int64_t packed_size(int inputs, int outputs);
void conv_stack(const ConvStackJob& job, int threads);
void nlm(const NlmJob& job, int threads);

}  // namespace BPNP_ISA
#endif

}  // namespace bpnp
