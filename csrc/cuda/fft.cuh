// Complex FFTs of a few lines at once, in place in shared memory, which holds them as [position][lane].
//
// Neighbouring threads take the same butterfly of neighbouring lines, so with 16 lanes no stride meets a bank conflict
// and a twiddle is a broadcast. The forward stages leave the frequencies in digit-reversed order and the inverse ones
// take them so. Each stage reads and writes through functions, so the outer ones go straight to global memory.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <type_traits>
#include <vector>

#include "common/butterflies.h"

namespace bpnp::gpu {

constexpr int kFftThreads = 256;

using Value = Complex<float>;

__device__ __forceinline__ Value value_of(float2 pair) { return {pair.x, pair.y}; }
__device__ __forceinline__ float2 pair_of(Value value) { return {value.re, value.im}; }

// Division by one multiplication, exact while dividend × value < 2³¹.
struct Divisor {
  Divisor() = default;
  explicit Divisor(int divisor) : value(divisor), magic(ceil_div(int64_t{1} << 31, divisor)) {}
  __device__ __forceinline__ int quotient(int dividend) const { return __umulhi(2 * dividend, magic); }

  int value;
  uint32_t magic;
};

// Splits each run of radix × stride values into `radix` runs of `stride`.
struct FftStage {
  int radix, butterflies;
  Divisor stride;
};

struct FftPlan {
  static constexpr int kMostStages = 8;

  // Empty unless there is a plan. The largest two go first and last, where they keep more global loads in flight.
  static std::vector<int> radices(int64_t length) {
    std::vector<int> found;
    for (const int radix : {8, 5, 4, 3, 2})
      for (; length > 1 && length % radix == 0; length /= radix) found.push_back(radix);
    if (length != 1 || found.size() < 2 || found.size() > kMostStages) return {};
    std::swap(found[1], found.back());
    return found;
  }

  explicit FftPlan(int line_length) : length(line_length) {
    int stride = length;
    for (const int radix : radices(length)) stages[++last] = {radix, length / radix, Divisor(stride /= radix)};
  }

  __device__ int frequency_at(int position) const {
    int frequency = 0;
    for (int s = last; s >= 0; position /= stages[s--].radix)
      frequency = frequency * stages[s].radix + position % stages[s].radix;
    return frequency;
  }

  __device__ int position_of(int frequency) const {
    int position = 0;
    for (int s = 0; s <= last; frequency /= stages[s++].radix)
      position += frequency % stages[s].radix * stages[s].stride.value;
    return position;
  }

  int length, last = -1;
  FftStage stages[kMostStages] = {};
};

// exp(-2πi·k/n), for 0 ≤ k < n.
__device__ __forceinline__ float2 root_of_unity(int k, int n) {
  float2 root;
  sincospif(float(2 * k > n ? 2 * (n - k) : -2 * k) / float(n), &root.y, &root.x);
  return root;
}

template <int kRadix>
__device__ __forceinline__ void inverse_dft(Value (&v)[kRadix]) {
  BPNP_UNROLL
  for (int r = 0; r < kRadix; ++r) v[r] = swapped(v[r]);
  dft(v);
  BPNP_UNROLL
  for (int r = 0; r < kRadix; ++r) v[r] = swapped(v[r]);
}

// Whether neighbouring threads take neighbouring lines, or neighbouring positions, which only stage 0 can.
enum Walk { kAcrossLines, kAlongLines };

// A block's lines and twiddles. Every thread calls every method.
struct Lines {
  const FftPlan& plan;
  float2* twiddles;  // plan.length of them
  float2* values;
  int log_lanes, pitch;
  int live = 0;  // lanes that hold a line

  __device__ __forceinline__ float2& operator()(int lane, int position) const {
    return values[position * pitch + lane];
  }

  // A stage's twiddle for output r of butterfly j is at r × stride + j. For r > 0 no two stages overlap.
  __device__ __forceinline__ void fill_twiddles() const {
    for (int s = 0; s < plan.last; ++s) {
      const int stride = plan.stages[s].stride.value, run = plan.stages[s].radix * stride;
      for (int i = stride + threadIdx.x; i < run; i += kFftThreads) {
        const int r = plan.stages[s].stride.quotient(i);
        twiddles[i] = root_of_unity(r * (i - r * stride), run);
      }
    }
  }

  // Calls work(radix, lane, first position, j) for each butterfly of a stage. The radix is a type.
  template <Walk kWalk, class Work>
  __device__ __forceinline__ void for_each_butterfly(const FftStage& stage, Work work) const {
    const auto run = [&](auto radix) {
      BPNP_NO_UNROLL
      for (int i = threadIdx.x; i < stage.butterflies << log_lanes; i += kFftThreads) {
        const int index = kWalk == kAlongLines ? i : i >> log_lanes;
        const int outer = stage.stride.quotient(index), j = index - outer * stage.stride.value;
        const int lane = kWalk == kAlongLines ? outer : i & ((1 << log_lanes) - 1);
        if (lane < live) work(radix, lane, kWalk == kAlongLines ? j : (index - j) * decltype(radix)::value + j, j);
      }
    };
    if (stage.radix == 8) return run(std::integral_constant<int, 8>{});
    if (stage.radix == 5) return run(std::integral_constant<int, 5>{});
    if (stage.radix == 4) return run(std::integral_constant<int, 4>{});
    if (stage.radix == 3) return run(std::integral_constant<int, 3>{});
    run(std::integral_constant<int, 2>{});
  }

  // `from` and `to` map (lane, position) to a float2. The inverse does not divide by the length.
  template <bool kInverse, Walk kWalk = kAcrossLines, class From, class To>
  __device__ __forceinline__ void run_stage(int s, From from, To to) const {
    const int stride = plan.stages[s].stride.value;
    for_each_butterfly<kWalk>(plan.stages[s], [&](auto radix, int lane, int first, int j) {
      constexpr int kRadix = decltype(radix)::value;
      Value v[kRadix];
      BPNP_UNROLL
      for (int r = 0; r < kRadix; ++r) v[r] = value_of(from(lane, first + r * stride));
      if constexpr (!kInverse) dft(v);
      if (stride > 1) {
        BPNP_UNROLL
        for (int r = 1; r < kRadix; ++r) {
          const Value twiddle = value_of(twiddles[r * stride + j]);
          v[r] = v[r] * (kInverse ? conjugate(twiddle) : twiddle);
        }
      }
      if constexpr (kInverse) inverse_dft(v);
      BPNP_UNROLL
      for (int r = 0; r < kRadix; ++r) to(lane, first + r * stride) = pair_of(v[r]);
    });
  }

  // Stages 0 to `end` - 1, from global memory. Afterwards every thread may read the lines.
  template <Walk kWalk, class From>
  __device__ __forceinline__ void forward(From from, int end) const {
    run_stage<false, kWalk>(0, from, *this);
    for (int s = 1;; ++s) {
      __syncthreads();
      if (s == end) return;
      run_stage<false>(s, *this, *this);
    }
  }

  // Stages `end` - 1 to 0, to global memory, once every thread has written its part of the lines.
  template <Walk kWalk, class To>
  __device__ __forceinline__ void inverse(To to, int end) const {
    for (int s = end - 1;; --s) {
      __syncthreads();
      if (s == 0) break;
      run_stage<true>(s, *this, *this);
    }
    run_stage<true, kWalk>(0, *this, to);
  }
};

}  // namespace bpnp::gpu
