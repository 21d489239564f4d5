// Launching kernels: the device's limits, workspaces, and errors that name the kernel.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "cuda/kernels.h"

namespace bpnp::gpu {

constexpr int kWarp = 32;
constexpr int kLeastSharedBytes = 99 << 10;  // every supported architecture gives a block this much

// Offsets into arrays have 64 bits, but coordinates have 32.
inline void check_sides(int64_t height, int64_t width) {
  if (std::max(height, width) > 1 << 30)
    throw std::invalid_argument("x is over 2^30 pixels high or wide; cut it into pieces");
}

struct Grid {
  int64_t items;  // the kernel strides over these, so it gets only as many blocks as run at once
  int threads;
  int shared_bytes = 0;
  int layers = 1;  // gridDim.y
};

class Launcher {
 public:
  explicit Launcher(const Context& context) : tuning(context.tuning), context_(context) {
    check(cudaSetDevice(context.device), "cudaSetDevice");
    processors = attribute(cudaDevAttrMultiProcessorCount);
    shared_limit = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  }

  const Tuning tuning;
  int processors, shared_limit;

  template <class T>
  T* allocate(int64_t count) const {
    return reinterpret_cast<T*>(context_.allocate(count * sizeof(T)));
  }

  // How many of `count` things of `bytes` each to work on at once.
  int64_t at_once(int64_t count, int64_t bytes) const {
    return std::clamp<int64_t>((tuning.buffer_bytes ? tuning.buffer_bytes : 512 << 20) / bytes, 1, count);
  }

  void zero(void* memory, int64_t bytes) const {
    check(cudaMemsetAsync(memory, 0, bytes, stream()), "cudaMemsetAsync");
  }

  // It is never destroyed, and does not wait for the default stream.
  uintptr_t new_stream() const {
    cudaStream_t created = nullptr;
    check(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
    return reinterpret_cast<uintptr_t>(created);
  }

  template <class Arguments>
  void launch(const char* name, void (*kernel)(Arguments), Grid grid, const Arguments& arguments) const {
    // Always the same value, so that host threads cannot undo each other's setting.
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_limit), name);
    int resident = 0;
    check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, grid.threads, grid.shared_bytes), name);
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(std::clamp<int64_t>(resident * processors / grid.layers, 1, grid.items), grid.layers);
    config.blockDim = dim3(grid.threads);
    config.dynamicSmemBytes = grid.shared_bytes;
    config.stream = stream();
    check(cudaLaunchKernelEx(&config, kernel, arguments), name);
  }

 private:
  static void check(cudaError_t error, const char* name) {
    if (error == cudaSuccess) return;
    cudaGetLastError();  // clears it
    throw std::runtime_error(std::string("CUDA could not run ") + name + ": " + cudaGetErrorString(error));
  }

  int attribute(cudaDeviceAttr which) const {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, context_.device), "cudaDeviceGetAttribute");
    return value;
  }

  cudaStream_t stream() const { return reinterpret_cast<cudaStream_t>(context_.stream); }

  const Context& context_;
};

}  // namespace bpnp::gpu
