// Lets one header serve the host compiler and nvcc.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define BPNP_INLINE __host__ __device__ __forceinline__
#define BPNP_UNROLL _Pragma("unroll")
#define BPNP_NO_UNROLL _Pragma("unroll 1")
#else
#define BPNP_INLINE inline __attribute__((always_inline))
#define BPNP_NO_UNROLL
#ifndef BPNP_UNROLL
#define BPNP_UNROLL _Pragma("GCC unroll 36")
#endif
#endif

namespace bpnp {

BPNP_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
BPNP_INLINE constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }
BPNP_INLINE constexpr int at_most(int64_t count, int limit) { return count < limit ? count : limit; }

}  // namespace bpnp
