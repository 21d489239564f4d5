// The host twins of csrc/cuda/ptx.cuh, which documents them.
#pragma once

#include <cuda_runtime.h>

namespace bpnp::gpu {

template <class T>
T* shared_memory() {
  return static_cast<T*>(emulator::shared_memory());
}

inline void copy_async(Words* to, const Words* from, bool wanted = true) {
  const Words value = *from;  // stricter than hardware: the address must be good even if it is not wanted
  emulator::start_copy(to, wanted ? value : Words{});
}

using emulator::commit_copies;

template <int kPending>
void wait_for_copies() {
  emulator::wait_for_copies(kPending);
}

inline void prefetch(const float2* address) { [[maybe_unused]] volatile float must_be_readable = address->x; }

inline Words load_matrices(const Words* row) {
  emulator::LoadMatrices lane{row, {}};
  emulator::warp_wide(emulator::load_matrices, &lane);
  return lane.result;
}

// Registers only, so the sanitizers have nothing to find, and these are most of a test's time.
#define BPNP_EMULATED_MMA(name)                                                                                        \
  __attribute__((no_sanitize("address", "undefined"))) inline void name(float (&sums)[4], const Words& a, uint32_t b0, \
                                                                        uint32_t b1) {                                 \
    emulator::Mma lane{{sums[0], sums[1], sums[2], sums[3]}, {a.word[0], a.word[1], a.word[2], a.word[3]}, {b0, b1}};  \
    emulator::warp_wide(emulator::name, &lane);                                                                        \
    for (int i = 0; i < 4; ++i) sums[i] = lane.sums[i];                                                                \
  }
BPNP_EMULATED_MMA(mma_f16)
BPNP_EMULATED_MMA(mma_tf32)

inline uint32_t pack_halves(float first, float second) {
  return bits_as<uint16_t>(_Float16(first)) | uint32_t{bits_as<uint16_t>(_Float16(second))} << 16;
}

inline float half_to_float(uint16_t half) { return bits_as<_Float16>(half); }

inline uint32_t to_tf32(float value) { return __float_as_uint(value) + (isfinite(value) ? 0x1000 : 0); }

}  // namespace bpnp::gpu
