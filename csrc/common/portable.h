// Lets one header serve the host compiler and nvcc.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define BPNP_INLINE __host__ __device__ __forceinline__
#define BPNP_UNROLL _Pragma("unroll")
#else
#define BPNP_INLINE inline __attribute__((always_inline))
#define BPNP_UNROLL _Pragma("GCC unroll 36")
#endif

namespace bpnp {

BPNP_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
BPNP_INLINE constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace bpnp
