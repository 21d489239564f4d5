// Complex FFTs of any length, one in each SIMD lane, in place.
//
// forward() leaves the frequencies in digit-reversed order and inverse() takes them so: filtering needs no reordering.
#pragma once

#include <memory>
#include <vector>

#include "common/butterflies.h"
#include "cpu/simd.h"

namespace bpnp::BPNP_ISA {

using ComplexVec = Complex<Vec>;

class Fft {
 public:
  explicit Fft(int64_t length);

  // A shared plan. The last few lengths are remembered.
  static std::shared_ptr<const Fft> of(int64_t length);

  // `spare` holds spare_size() values. Neither direction divides by the length.
  void forward(ComplexVec* data, ComplexVec* spare) const { run<false>(0, data, spare); }
  void inverse(ComplexVec* data, ComplexVec* spare) const { run<true>(0, data, spare); }

  int64_t spare_size() const { return spare_size_; }
  int64_t position(int64_t frequency) const { return positions_[frequency]; }

 private:
  // Splits each run of radix × stride values into `radix` runs of `stride`.
  struct Stage {
    int64_t radix, stride;
    std::vector<Complex<float>> twiddles;  // [stride][radix - 1]
    std::vector<Complex<float>> roots;     // a prime radix: its DFT matrix, or Bluestein's chirp
    std::vector<Complex<float>> chirp_spectrum;
    std::unique_ptr<Fft> padded;  // Bluestein's convolution
  };

  void plan_prime(Stage& stage);
  static void prime_dft(const Stage& stage, ComplexVec* values);
  static void bluestein_dft(const Stage& stage, ComplexVec* values);

  template <bool Inverse>
  static void run_stage(const Stage& stage, ComplexVec* data, int64_t count, ComplexVec* spare);

  template <bool Inverse>
  void run(size_t first, ComplexVec* data, ComplexVec* spare) const;

  std::vector<Stage> stages_;
  std::vector<int64_t> positions_;
  int64_t spare_size_ = 0;
};

}  // namespace bpnp::BPNP_ISA
