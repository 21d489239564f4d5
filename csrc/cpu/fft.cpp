// Decimation in frequency going forward and in time coming back, depth first, so that all but the
// first stages work in L1. Radices 2, 3, 4, 5 and 8 have butterflies; other primes are a dense
// product that uses the DFT's symmetry, or Bluestein's convolution when they are large.
#include "cpu/fft.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace bpnp::BPNP_ISA {
namespace {

constexpr int64_t kLargestDensePrime = 127;
constexpr int64_t kFitsL1 = (24 << 10) / sizeof(ComplexVec);
constexpr int kOutputsAtOnce = kRegisters / 8;  // of a dense prime; each takes four accumulators
constexpr size_t kPlansKept = 32;

Complex<float> root(int64_t numerator, int64_t denominator) {
  const double angle = -2 * M_PI * double(numerator % denominator) / double(denominator);
  return {float(std::cos(angle)), float(std::sin(angle))};
}

// The largest prime comes last, where a stage needs no twiddles.
std::vector<int64_t> radices(int64_t length) {
  std::vector<int64_t> found;
  int twos = 0;
  for (; length % 2 == 0; length /= 2) ++twos;
  while (twos > 0) {
    const int bits = twos == 4 ? 2 : std::min(twos, 3);  // 4 × 4 beats 8 × 2
    found.push_back(1 << bits);
    twos -= bits;
  }
  for (int64_t prime = 3; prime * prime <= length; prime += 2)
    for (; length % prime == 0; length /= prime) found.push_back(prime);
  if (length > 1) found.push_back(length);
  return found;
}

bool has_butterfly(int64_t radix) { return radix <= 5 || radix == 8; }

// The inverse runs the forward arithmetic on values with their parts swapped, twiddles first.
template <bool Inverse>
BPNP_INLINE ComplexVec before_dft(ComplexVec value, const Complex<float>* twiddle) {
  if (!Inverse) return value;
  return twiddle ? swapped(value) * *twiddle : swapped(value);
}

template <bool Inverse>
BPNP_INLINE ComplexVec after_dft(ComplexVec value, const Complex<float>* twiddle) {
  if (Inverse) return swapped(value);
  return twiddle ? value * *twiddle : value;
}

template <int Radix, bool Inverse, bool Twiddled>
BPNP_INLINE void butterfly(ComplexVec* data, int64_t stride, const Complex<float>* __restrict twiddles) {
  ComplexVec v[Radix];
  BPNP_UNROLL
  for (int r = 0; r < Radix; ++r)
    v[r] = before_dft<Inverse>(data[r * stride], Twiddled && r ? &twiddles[r - 1] : nullptr);
  dft(v);
  BPNP_UNROLL
  for (int r = 0; r < Radix; ++r)
    data[r * stride] = after_dft<Inverse>(v[r], Twiddled && r ? &twiddles[r - 1] : nullptr);
}

template <int Radix, bool Inverse>
void butterflies(ComplexVec* data, int64_t count, int64_t stride, const Complex<float>* twiddles) {
  for (ComplexVec* run = data; run < data + count; run += Radix * stride) {
    butterfly<Radix, Inverse, false>(run, stride, nullptr);
    for (int64_t j = 1; j < stride; ++j) butterfly<Radix, Inverse, true>(run + j, stride, twiddles + j * (Radix - 1));
  }
}

}  // namespace

Fft::Fft(int64_t length) : positions_(length) {
  int64_t span = length;
  for (const int64_t radix : radices(length)) {
    Stage& stage = stages_.emplace_back();
    stage.radix = radix;
    stage.stride = span / radix;
    for (int64_t j = 0; j < stage.stride; ++j)
      for (int64_t r = 1; r < radix; ++r) stage.twiddles.push_back(root(j * r, span));
    if (!has_butterfly(radix)) plan_prime(stage);
    for (int64_t k = 0; k < length; ++k) positions_[k] += k / (length / span) % radix * stage.stride;
    span = stage.stride;
  }
}

void Fft::plan_prime(Stage& stage) {
  const int64_t prime = stage.radix, half = prime / 2;
  if (prime <= kLargestDensePrime) {
    for (int64_t first = 1; first <= half; first += kOutputsAtOnce)
      for (int64_t j = 1; j <= half; ++j)
        for (int k = 0; k < kOutputsAtOnce; ++k) stage.roots.push_back(conjugate(root(j * (first + k), prime)));
    spare_size_ = std::max(spare_size_, 2 * prime);
    return;
  }
  int64_t length = 2 * prime;
  while (!has_butterfly(radices(length).back())) length += 2;
  stage.padded = std::make_unique<Fft>(length);
  std::vector<ComplexVec> chirp(length);
  for (int64_t j = 0; j < prime; ++j) {
    const Complex<float> value = stage.roots.emplace_back(root(j * j, 2 * prime));
    chirp[j] = chirp[(length - j) % length] = {Vec{} + value.re, Vec{} - value.im};
  }
  stage.padded->forward(chirp.data(), nullptr);
  for (const ComplexVec& value : chirp) stage.chirp_spectrum.push_back({value.re[0] / length, value.im[0] / length});
  spare_size_ = std::max(spare_size_, length);
}

std::shared_ptr<const Fft> Fft::of(int64_t length) {
  thread_local std::map<int64_t, std::shared_ptr<const Fft>> plans;
  if (const auto found = plans.find(length); found != plans.end()) return found->second;
  if (plans.size() == kPlansKept) plans.clear();
  return plans.emplace(length, std::make_shared<Fft>(length)).first->second;
}

// Outputs k and p - k share their products with the sums and differences of inputs j and p - j.
void Fft::prime_dft(const Stage& stage, ComplexVec* values) {
  const int64_t prime = stage.radix, half = prime / 2;
  const ComplexVec first_value = values[0];
  ComplexVec *pairs = values + prime, total = first_value;
  for (int64_t j = 0; j < half; ++j) {
    pairs[2 * j] = values[1 + j] + values[prime - 1 - j];
    pairs[2 * j + 1] = values[1 + j] - values[prime - 1 - j];
    total = total + pairs[2 * j];
  }
  values[0] = total;
  const Complex<float>* roots = stage.roots.data();
  for (int64_t first = 1; first <= half; first += kOutputsAtOnce) {
    ComplexVec cosines[kOutputsAtOnce], sines[kOutputsAtOnce];
    BPNP_UNROLL
    for (int k = 0; k < kOutputsAtOnce; ++k) cosines[k] = first_value, sines[k] = ComplexVec{};
    for (int64_t j = 0; j < half; ++j, roots += kOutputsAtOnce) {
      BPNP_UNROLL
      for (int k = 0; k < kOutputsAtOnce; ++k) {
        cosines[k] = cosines[k] + scaled(pairs[2 * j], roots[k].re);
        sines[k] = sines[k] + scaled(pairs[2 * j + 1], roots[k].im);
      }
    }
    BPNP_UNROLL
    for (int k = 0; k < kOutputsAtOnce; ++k)
      if (first + k <= half) cross(cosines[k], sines[k], values[first + k], values[prime - first - k]);
  }
}

void Fft::bluestein_dft(const Stage& stage, ComplexVec* values) {
  const int64_t prime = stage.radix, length = stage.chirp_spectrum.size();
  for (int64_t j = 0; j < prime; ++j) values[j] = values[j] * stage.roots[j];
  std::fill(values + prime, values + length, ComplexVec{});
  stage.padded->forward(values, nullptr);
  for (int64_t j = 0; j < length; ++j) values[j] = values[j] * stage.chirp_spectrum[j];
  stage.padded->inverse(values, nullptr);
  for (int64_t j = 0; j < prime; ++j) values[j] = values[j] * stage.roots[j];
}

template <bool Inverse>
void Fft::run_stage(const Stage& stage, ComplexVec* data, int64_t count, ComplexVec* spare) {
  const int64_t radix = stage.radix, stride = stage.stride;
  const Complex<float>* twiddles = stage.twiddles.data();
  switch (radix) {
    case 2:
      return butterflies<2, Inverse>(data, count, stride, twiddles);
    case 3:
      return butterflies<3, Inverse>(data, count, stride, twiddles);
    case 4:
      return butterflies<4, Inverse>(data, count, stride, twiddles);
    case 5:
      return butterflies<5, Inverse>(data, count, stride, twiddles);
    case 8:
      return butterflies<8, Inverse>(data, count, stride, twiddles);
  }
  for (ComplexVec* run = data; run < data + count; run += radix * stride) {
    for (int64_t j = 0; j < stride; ++j) {
      const auto twiddle = [&](int64_t r) { return j && r ? &twiddles[j * (radix - 1) + r - 1] : nullptr; };
      for (int64_t r = 0; r < radix; ++r) spare[r] = before_dft<Inverse>(run[j + r * stride], twiddle(r));
      stage.padded ? bluestein_dft(stage, spare) : prime_dft(stage, spare);
      for (int64_t r = 0; r < radix; ++r) run[j + r * stride] = after_dft<Inverse>(spare[r], twiddle(r));
    }
  }
}

template <bool Inverse>
void Fft::run(size_t first, ComplexVec* data, ComplexVec* spare) const {
  if (first == stages_.size()) return;
  const Stage& stage = stages_[first];
  const int64_t count = stage.radix * stage.stride;
  if (count <= kFitsL1) {
    for (size_t i = first; i < stages_.size(); ++i)
      run_stage<Inverse>(stages_[Inverse ? first + stages_.size() - 1 - i : i], data, count, spare);
    return;
  }
  if (!Inverse) run_stage<false>(stage, data, count, spare);
  for (int64_t r = 0; r < stage.radix; ++r) run<Inverse>(first + 1, data + r * stage.stride, spare);
  if (Inverse) run_stage<true>(stage, data, count, spare);
}

template void Fft::run<false>(size_t, ComplexVec*, ComplexVec*) const;
template void Fft::run<true>(size_t, ComplexVec*, ComplexVec*) const;

}  // namespace bpnp::BPNP_ISA
