// The warp-wide instructions. The fragment layouts are written as the PTX manual gives them, element by element.
#include <cuda_runtime.h>

namespace emulator {
namespace {

template <class Operands>
Operands& of_lane(void* const* operands, int lane) {
  return *static_cast<Operands*>(operands[lane]);
}

float half_at(const uint32_t* words, int i) { return bits_as<_Float16>(uint16_t(words[i / 2] >> i % 2 * 16)); }
float tf32_at(const uint32_t* words, int i) { return bits_as<float>(words[i] & ~0x1fffu); }

// Tensor cores multiply exactly, and round the sum towards zero.
template <int kDepth>
void accumulate(void* const* operands, const double (&a)[16][kDepth], const double (&b)[kDepth][8]) {
  double product[16][8] = {};
  for (int m = 0; m < 16; ++m)
    for (int k = 0; k < kDepth; ++k)
#pragma GCC unroll 1
      for (int n = 0; n < 8; ++n) product[m][n] += a[m][k] * b[k][n];
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 4; ++i) {
      float& sum = of_lane<Mma>(operands, lane).sums[i];
      const double exact = sum + product[lane / 4 + (i >= 2 ? 8 : 0)][lane % 4 * 2 + (i & 1)];
      sum = bits_as<double>(bits_as<uint64_t>(exact) >> 29 << 29);
    }
  }
}

}  // namespace

void shuffle(void* const* operands) {
  for (int lane = 0; lane < 32; ++lane) {
    Shuffle& own = of_lane<Shuffle>(operands, lane);
    own.result = of_lane<Shuffle>(operands, own.source).value;
  }
}

void load_matrices(void* const* operands) {
  for (int matrix = 0; matrix < 4; ++matrix) {
    for (int r = 0; r < 8; ++r) {
      const Words* row = of_lane<LoadMatrices>(operands, 8 * matrix + r).row;
      check_shared(row);
      for (int i = 0; i < 4; ++i) of_lane<LoadMatrices>(operands, 4 * r + i).result.word[matrix] = row->word[i];
    }
  }
}

void mma_f16(void* const* operands) {
  double a[16][16], b[16][8];
  for (int lane = 0; lane < 32; ++lane) {
    const Mma& own = of_lane<Mma>(operands, lane);
    const int group = lane >> 2, member = lane % 4;
    for (int i = 0; i < 8; ++i)
      a[group + (i % 4 >= 2 ? 8 : 0)][member * 2 + (i & 1) + (i >= 4 ? 8 : 0)] = half_at(own.a, i);
    for (int i = 0; i < 4; ++i) b[member * 2 + (i & 1) + (i >= 2 ? 8 : 0)][group] = half_at(own.b, i);
  }
  accumulate(operands, a, b);
}

void mma_tf32(void* const* operands) {
  double a[16][8], b[8][8];
  for (int lane = 0; lane < 32; ++lane) {
    const Mma& own = of_lane<Mma>(operands, lane);
    const int group = lane >> 2, member = lane % 4;
    for (int i = 0; i < 4; ++i) a[group + (i % 2 ? 8 : 0)][member + (i >= 2 ? 4 : 0)] = tf32_at(own.a, i);
    for (int i = 0; i < 2; ++i) b[member + (i ? 4 : 0)][group] = tf32_at(own.b, i);
  }
  accumulate(operands, a, b);
}

}  // namespace emulator
