// The SIMD layer: GCC/Clang vector extensions, as wide as this translation unit's instruction set.
// The kernels are compiled once for each set, into the namespace that BPNP_ISA names.
#pragma once

#include <cstring>
#include <utility>

#include "common/portable.h"

namespace bpnp::BPNP_ISA {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

typedef float Vec __attribute__((vector_size(4 * kLanes)));
typedef int32_t IntVec __attribute__((vector_size(4 * kLanes)));
typedef float UnalignedVec __attribute__((vector_size(4 * kLanes), aligned(4)));

BPNP_INLINE Vec load(const float* from) { return *reinterpret_cast<const UnalignedVec*>(from); }
BPNP_INLINE void store(float* to, Vec value) { *reinterpret_cast<UnalignedVec*>(to) = value; }

// The first `count` lanes, with zeros after them; `count` may be below zero or above kLanes.
BPNP_INLINE Vec load_first(const float* from, int64_t count) {
  if (count >= kLanes) return load(from);
  Vec value{};
  for (int i = 0; i < count; ++i) value[i] = from[i];
  return value;
}

BPNP_INLINE void store_first(float* to, Vec value, int64_t count) {
  if (count >= kLanes) return store(to, value);
  for (int i = 0; i < count; ++i) to[i] = value[i];
}

// Lane i of the result is lane Pick::lane(i) of a and b laid end to end.
template <class Pick, int... I>
BPNP_INLINE Vec shuffle(Vec a, Vec b, std::integer_sequence<int, I...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pick::lane(I)...);
#else
  return __builtin_shuffle(a, b, IntVec{Pick::lane(I)...});
#endif
}

template <class Pick>
BPNP_INLINE Vec shuffle(Vec a, Vec b) {
  return shuffle<Pick>(a, b, std::make_integer_sequence<int, kLanes>{});
}

// Interleaves one half of each group of four lanes.
template <int Half>
struct Zip {
  static constexpr int lane(int i) { return i / 4 * 4 + 2 * Half + i % 4 / 2 + i % 2 * kLanes; }
};

// Takes the even (or odd) runs of Run lanes from a and b in turn.
template <int Run, int Odd>
struct Runs {
  static constexpr int lane(int i) { return (i & ~Run) + Odd * Run + (i & Run ? kLanes : 0); }
};

template <int Run>
BPNP_INLINE void exchange_runs(Vec (&v)[kLanes]) {
  if constexpr (Run < kLanes) {
    BPNP_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if (i & Run) continue;
      const Vec a = v[i], b = v[i + Run];
      v[i] = shuffle<Runs<Run, 0>>(a, b);
      v[i + Run] = shuffle<Runs<Run, 1>>(a, b);
    }
    exchange_runs<2 * Run>(v);
  }
}

// 4×4 blocks first and then whole blocks, so that each shuffle is one instruction on every set.
BPNP_INLINE void transpose(Vec (&v)[kLanes]) {
  BPNP_UNROLL
  for (int i = 0; i < kLanes; i += 4) {
    const Vec a = shuffle<Zip<0>>(v[i], v[i + 2]), b = shuffle<Zip<0>>(v[i + 1], v[i + 3]);
    const Vec c = shuffle<Zip<1>>(v[i], v[i + 2]), d = shuffle<Zip<1>>(v[i + 1], v[i + 3]);
    v[i] = shuffle<Zip<0>>(a, b);
    v[i + 1] = shuffle<Zip<1>>(a, b);
    v[i + 2] = shuffle<Zip<0>>(c, d);
    v[i + 3] = shuffle<Zip<1>>(c, d);
  }
  exchange_runs<4>(v);
}

}  // namespace bpnp::BPNP_ISA
