// As much of CUDA's language and runtime as the kernels use. The device's index picks an architecture's limits.
#pragma once

#include <math.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "emulator.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)

struct alignas(8) float2 {
  float x, y;
};

using std::max;
using std::min;

template <class To, class From>
To bits_as(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  std::memcpy(&result, &value, sizeof result);
  return result;
}

inline void __syncthreads() { emulator::barrier(); }
inline uint32_t __float_as_uint(float value) { return bits_as<uint32_t>(value); }
inline float __uint_as_float(uint32_t word) { return bits_as<float>(word); }
inline uint32_t __umulhi(uint32_t a, uint32_t b) { return uint64_t{a} * b >> 32; }

inline void sincospif(float turn, float* sine, float* cosine) {
  *sine = sin(M_PI * turn);
  *cosine = cos(M_PI * turn);
}

template <class T>
T __ldg(const T* address) {
  return *address;
}

template <class T>
T from_lane(T value, int source) {
  emulator::Shuffle lane{0, 0, source};
  std::memcpy(&lane.value, &value, sizeof value);
  emulator::warp_wide(emulator::shuffle, &lane);
  std::memcpy(&value, &lane.result, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned, T value, int distance) {
  return from_lane(value, (threadIdx.x % 32) ^ distance);
}

template <class T>
T __shfl_down_sync(unsigned, T value, int distance) {
  const int lane = threadIdx.x % 32;
  return from_lane(value, lane + distance < 32 ? lane + distance : lane);
}

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorInvalidConfiguration, cudaErrorInvalidDevice };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount, cudaDevAttrMaxSharedMemoryPerBlockOptin };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
using cudaStream_t = struct Stream*;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

namespace emulator {

// sm_80; sm_86, sm_89 and sm_120; sm_90.
inline constexpr int kSharedLimits[] = {163 << 10, 99 << 10, 227 << 10};
inline constexpr int kProcessors = 3;  // few, so that blocks go round their loops on small inputs
inline thread_local int device = 0;
inline thread_local std::map<std::pair<int, void*>, size_t> raised_limits;

}  // namespace emulator

inline const char* cudaGetErrorString(cudaError_t error) {
  const char* const texts[] = {"no error", "invalid argument", "invalid configuration", "invalid device ordinal"};
  return texts[error];
}

inline cudaError_t cudaGetLastError() { return cudaSuccess; }

inline cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= int(std::size(emulator::kSharedLimits))) return cudaErrorInvalidDevice;
  emulator::device = device;
  return cudaSuccess;
}

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device) {
  *value = which == cudaDevAttrMultiProcessorCount ? emulator::kProcessors : emulator::kSharedLimits[device];
  return cudaSuccess;
}

inline constexpr unsigned cudaStreamNonBlocking = 1;
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t*, unsigned) { return cudaErrorInvalidValue; }  // it has none

inline cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t) {
  std::memset(memory, value, bytes);
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute, int bytes) {
  if (bytes > emulator::kSharedLimits[emulator::device]) return cudaErrorInvalidValue;
  emulator::raised_limits[{emulator::device, reinterpret_cast<void*>(kernel)}] = bytes;
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel*, int, size_t) {
  *blocks = 1;
  return cudaSuccess;
}

template <class Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Arguments),
                               const Arguments& arguments) {
  static_assert(sizeof(Arguments) <= 4096);
  const dim3 grid = config->gridDim, block = config->blockDim;
  const auto raised = emulator::raised_limits.emplace(std::pair{emulator::device, (void*)kernel}, 48 << 10).first;
  if (config->dynamicSmemBytes > raised->second) return cudaErrorInvalidValue;
  if (grid.x - 1 >= 0x7fffffffu || grid.y - 1 >= 65535 || block.x - 1 >= 1024 || block.x % 32)
    return cudaErrorInvalidConfiguration;
  emulator::run_grid(grid, block, config->dynamicSmemBytes, [&] { kernel(arguments); });
  return cudaSuccess;
}
