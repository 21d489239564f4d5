// Every inline PTX instruction of the project, one to a wrapper. tests/emulator has a host twin of each.
//
// In the fragment layouts, g = lane / 4 and t = lane % 4.
#pragma once

#include <cuda_runtime.h>

#include "cuda/words.h"

namespace bpnp::gpu {

// The block's dynamic shared memory. No kernel has any other.
template <class T>
__device__ __forceinline__ T* shared_memory() {
  extern __shared__ Words dynamic_shared[];
  return reinterpret_cast<T*>(dynamic_shared);
}

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts a copy from global to shared memory, past L1. Unless `wanted`, it writes zeros.
__device__ __forceinline__ void copy_async(Words* to, const Words* from, bool wanted = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
               "l"(__cvta_generic_to_global(from)), "r"(wanted ? 16 : 0)
               : "memory");
}

// Closes this thread's group of copies, which may be empty.
__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all but this thread's newest kPending groups. Other threads see the data after a barrier.
template <int kPending>
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Starts to bring an address into L2, and takes no register.
__device__ __forceinline__ void prefetch(const float2* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

// Lane 8m + r names row r of matrix m in shared memory. Word m of the result is word t of that matrix's row g.
__device__ __forceinline__ Words load_matrices(const Words* row) {
  Words result;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(result.word[0]), "=r"(result.word[1]), "=r"(result.word[2]), "=r"(result.word[3])
               : "r"(shared_address(row))
               : "memory");
  return result;
}

// sums (16×8) += a (16×16) · b (16×8), with two halves in each word and k = (2t, 2t + 1).
//   a: (g, k), (g + 8, k), (g, k + 8), (g + 8, k + 8)
//   b: (k, g), (k + 8, g)
//   sums: (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1)
__device__ __forceinline__ void mma_f16(float (&sums)[4], const Words& a, uint32_t b0, uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]), "r"(b0), "r"(b1));
}

// sums (16×8) += a (16×8) · b (8×8), with a float in each word, whose last 13 bits are ignored.
//   a: (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4)
//   b: (t, g), (t + 4, g)
//   sums: as for mma_f16
__device__ __forceinline__ void mma_tf32(float (&sums)[4], const Words& a, uint32_t b0, uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]), "r"(b0), "r"(b1));
}

// Rounds to nearest, and past 65504 to infinity. `first` gets the lower address; PTX names the upper half first.
__device__ __forceinline__ uint32_t pack_halves(float first, float second) {
  uint32_t word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  return word;
}

__device__ __forceinline__ float half_to_float(uint16_t half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

// Rounds to ten bits after the point, ties away from zero. Only mma_tf32 may read the result: the last 13 bits are
// not defined.
__device__ __forceinline__ uint32_t to_tf32(float value) {
  uint32_t word;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(value));
  return word;
}

}  // namespace bpnp::gpu
