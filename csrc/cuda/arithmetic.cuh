// The three ways to multiply on tensor cores. All sum in float32, and all take 32 bytes of channels a step.
//
// pack() and unpack() are the form in memory, `kChannels` to a Words. pixels() and weights() turn what ldmatrix
// loaded into operands. multiply() uses the first or second of the two 8-column tiles in its weights.
#pragma once

#include "common/portable.h"
#include "cuda/ptx.cuh"

namespace bpnp::gpu {

struct Float16 {
  static constexpr int kChannels = 8, kColumns = 64;
  static constexpr bool kCoarse = true;
  using Operand = Words;

  static __device__ __forceinline__ Words pack(const float (&v)[kChannels]) {
    return {{pack_halves(v[0], v[1]), pack_halves(v[2], v[3]), pack_halves(v[4], v[5]), pack_halves(v[6], v[7])}};
  }
  static __device__ __forceinline__ float unpack(const Words& words, int i) {
    return half_to_float(words.word[i / 2] >> i % 2 * 16);
  }
  static __device__ __forceinline__ float element(const Words* words, int i) {
    return half_to_float(reinterpret_cast<const uint16_t*>(words)[i]);
  }
  static __device__ __forceinline__ float rounded(float value) { return half_to_float(pack_halves(value, 0)); }
  static __device__ __forceinline__ Operand pixels(const Words& words) { return words; }
  static __device__ __forceinline__ Operand weights(const Words& words) { return words; }
  static __device__ __forceinline__ void multiply(float (&sums)[4], const Operand& a, const Operand& b, int tile) {
    mma_f16(sums, a, b.word[2 * tile], b.word[2 * tile + 1]);
  }
};

struct StoredAsFloats {
  static constexpr int kChannels = 4;

  static __device__ __forceinline__ Words pack(const float (&v)[kChannels]) {
    return {{__float_as_uint(v[0]), __float_as_uint(v[1]), __float_as_uint(v[2]), __float_as_uint(v[3])}};
  }
  static __device__ __forceinline__ float unpack(const Words& words, int i) { return __uint_as_float(words.word[i]); }
  static __device__ __forceinline__ float element(const Words* words, int i) { return unpack(*words, i); }
};

// Activations keep all their bits in memory, for the shortcuts.
struct Tf32 : StoredAsFloats {
  static constexpr int kColumns = 64;
  static constexpr bool kCoarse = true;
  using Operand = Words;

  static __device__ __forceinline__ float rounded(float value) { return __uint_as_float(to_tf32(value) & ~0x1fffu); }
  static __device__ __forceinline__ Operand pixels(const Words& words) {
    Words result;
    BPNP_UNROLL
    for (int i = 0; i < 4; ++i) result.word[i] = to_tf32(unpack(words, i));
    return result;
  }
  static __device__ __forceinline__ Operand weights(const Words& words) { return words; }  // rounded when packed
  static __device__ __forceinline__ void multiply(float (&sums)[4], const Operand& a, const Operand& b, int tile) {
    mma_tf32(sums, a, b.word[2 * tile], b.word[2 * tile + 1]);
  }
};

// Float32 accuracy from three TF32 products of high and low parts.
struct Float32 : StoredAsFloats {
  static constexpr int kColumns = 32;  // operands take twice the registers
  static constexpr bool kCoarse = false;
  struct Operand {
    Words high, low;
  };

  static __device__ __forceinline__ float rounded(float value) { return value; }
  static __device__ __forceinline__ Operand pixels(const Words& words) {
    float high[4], low[4];
    BPNP_UNROLL
    for (int i = 0; i < 4; ++i) {
      high[i] = __uint_as_float((words.word[i] + 0x1000) & ~0x1fffu);  // a NaN that this loses is in the low part
      low[i] = unpack(words, i) - high[i];
    }
    return {pack(high), pack(low)};
  }
  static __device__ __forceinline__ Operand weights(const Words& words) { return pixels(words); }
  // Three taps at once. Tensor cores round their sums towards zero, which would bias a long sum: so the small terms
  // come first, and the long sum is kept outside them.
  static __device__ __forceinline__ void multiply(float (&sums)[4], const Operand* a, const Operand* b, int tile) {
    float product[4] = {};
    BPNP_UNROLL
    for (int i = 0; i < 3; ++i) {
      Tf32::multiply(product, a[i].low, b[i].high, tile);
      Tf32::multiply(product, a[i].high, b[i].low, tile);
    }
    BPNP_UNROLL
    for (int i = 0; i < 3; ++i) Tf32::multiply(product, a[i].high, b[i].high, tile);
    BPNP_UNROLL
    for (int i = 0; i < 4; ++i) sums[i] += product[i];
  }
};

}  // namespace bpnp::gpu
