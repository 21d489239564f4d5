// Runs a kernel's blocks one after another, and a block's threads as fibers.
//
// Each warp runs as far ahead of the others as barriers let it, and the order of warps, lanes and blocks alternates.
// Shared memory starts as NaN. A cp.async turns its target to NaN at once and lands only at its wait.
#pragma once

#include <cstddef>
#include <functional>

#include "cuda/words.h"

struct dim3 {
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

using bpnp::gpu::Words;

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& kernel);

void* shared_memory();
// Aborts unless these 16 bytes are aligned and in shared memory.
void check_shared(const void* address);
void barrier();

// Runs `instruction` once all 32 lanes have come, on what each of them brought.
using Instruction = void (*)(void* const* operands);
void warp_wide(Instruction instruction, void* operands);

void start_copy(Words* to, const Words& value);
void commit_copies();
void wait_for_copies(size_t pending);

// The warp-wide instructions, and one lane's operands for each.
struct Shuffle {
  uint64_t value, result;
  int source;
};
struct LoadMatrices {
  const Words* row;
  Words result;
};
struct Mma {
  float sums[4];
  uint32_t a[4], b[2];
};
void shuffle(void* const* operands);
void load_matrices(void* const* operands);
void mma_f16(void* const* operands);
void mma_tf32(void* const* operands);

}  // namespace emulator
