// The back-projection step with its residual, and other filters made from a transfer function.
//
// Three passes over a plane, with independent transforms in the SIMD lanes, so no butterfly shuffles:
//   1. Strips of 2·kLanes columns go down as the real and imaginary parts of one complex FFT. Their
//      half spectra are separated and transposed into blocks of kLanes vertical frequencies.
//   2. Each block goes forward along the rows, through the pointwise step, and back, in cache.
//   3. The first pass in reverse, adding x.
// A spectrum is [block][horizontal frequency, digit-reversed][real, imaginary][lane]. Only the
// correction goes through the inverse FFT, so rounding errors scale with it and not with x.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/fft.h"
#include "cpu/kernels.h"
#include "cpu/runtime.h"

namespace bpnp::BPNP_ISA {
namespace {

constexpr int kStrip = 2 * kLanes;
constexpr int64_t kFloatsPerValue = sizeof(ComplexVec) / sizeof(float);
constexpr int64_t kPixelsPerThread = 8 << 10;  // with fewer, waking a thread costs more than it saves
constexpr int64_t kPrivatePixels = 512 << 10;  // up to here, a plane stays in the caches of one core
constexpr int kRowsAhead = 16;                 // hardware does not prefetch down a column

int64_t blocks_of(int64_t height) { return ceil_div(height / 2 + 1, kLanes); }

BPNP_INLINE ComplexVec load_value(const float* spectrum, int64_t index) {
  return {load(spectrum + index * kFloatsPerValue), load(spectrum + index * kFloatsPerValue + kLanes)};
}

template <int ForWriting>
BPNP_INLINE void prefetch_strip(const float* row) {
  for (int i = 0; i < kStrip; i += 16) __builtin_prefetch(row + i, ForWriting);
}

class Passes {
 public:
  explicit Passes(const SpectralJob& job)
      : strips(ceil_div(job.width, kStrip)),
        blocks(blocks_of(job.height)),
        job_(job),
        pitch_(strips * kStrip + 1),
        down_(Fft::of(job.height)),
        across_(Fft::of(job.width)),
        energies_(job.mode == SpectralMode::kStep ? job.images * job.channels * blocks : 0) {}

  const int64_t strips, blocks;

  int64_t plane_size() const { return blocks * pitch_; }
  int64_t spare_size() const { return job_.height + 1 + std::max(down_->spare_size(), across_->spare_size()); }

  void columns_forward(int64_t plane, int64_t strip, ComplexVec* half, ComplexVec* line) const {
    const int64_t height = job_.height, width = job_.width, count = width - strip * kStrip;
    const float* x = job_.x + plane * height * width + strip * kStrip;
    for (int64_t y = 0; y < height; ++y, x += width) {
      if (y + kRowsAhead < height) prefetch_strip<0>(x + kRowsAhead * width);
      line[y] = {load_first(x, count), load_first(x + kLanes, count - kLanes)};
    }
    down_->forward(line, line + height + 1);
    line[height] = ComplexVec{};

    for (int64_t block = 0; block < blocks; ++block) {
      const Mirror at = mirror(block);
      ComplexVec* to = half + block * pitch_ + strip * kStrip;
      const auto separate = [&](ComplexVec* columns, Vec ComplexVec::* part, auto combine) {
        Vec v[kLanes];
        BPNP_UNROLL
        for (int i = 0; i < kLanes; ++i) v[i] = 0.5f * combine(line[at.plus[i]], line[at.minus[i]]);
        transpose(v);
        BPNP_UNROLL
        for (int i = 0; i < kLanes; ++i) columns[i].*part = v[i];
      };
      separate(to, &ComplexVec::re, [](const ComplexVec& p, const ComplexVec& m) { return p.re + m.re; });
      separate(to, &ComplexVec::im, [](const ComplexVec& p, const ComplexVec& m) { return p.im - m.im; });
      separate(to + kLanes, &ComplexVec::re, [](const ComplexVec& p, const ComplexVec& m) { return p.im + m.im; });
      separate(to + kLanes, &ComplexVec::im, [](const ComplexVec& p, const ComplexVec& m) { return m.re - p.re; });
    }
  }

  void rows(int64_t plane, int64_t block, ComplexVec* half, ComplexVec* spare) {
    const int64_t width = job_.width, block_size = width * kFloatsPerValue, index = plane * blocks + block;
    ComplexVec* line = half + block * pitch_;
    across_->forward(line, spare);
    if (job_.mode == SpectralMode::kSpectrum) {
      std::memcpy(job_.out + index * block_size, line, width * sizeof(ComplexVec));
      return;
    }
    const int64_t image = plane / job_.channels;
    const float* transfer = job_.transfer + (job_.transfer_of(plane) * blocks + block) * block_size;
    const float epsilon = job_.epsilon[image];
    if (job_.mode == SpectralMode::kStep) {
      const float* observed = job_.observed + index * block_size;
      const float eta = job_.eta[image];
      Vec energy{};
      for (int64_t k = 0; k < width; ++k)
        line[k] = step_correction(line[k], load_value(transfer, k), load_value(observed, k), epsilon, eta, energy);
      for (int i = 0; i < kLanes; ++i)
        energies_[index] += double(energy[i]) * multiplicity(block * kLanes + i, job_.height);
    } else {
      const int blur = job_.blur, power = job_.power;
      for (int64_t k = 0; k < width; ++k) line[k] = filtered(line[k], load_value(transfer, k), epsilon, blur, power);
    }
    across_->inverse(line, spare);
  }

  void columns_inverse(int64_t plane, int64_t strip, const ComplexVec* half, ComplexVec* line) const {
    const int64_t height = job_.height, width = job_.width, count = width - strip * kStrip;
    for (int64_t block = 0; block < blocks; ++block) {
      const Mirror at = mirror(block);
      const ComplexVec* from = half + block * pitch_ + strip * kStrip;
      // With a and b the spectra of the two runs of columns, +k gets a + ib and -k gets conj(a - ib).
      const auto join = [&](const int64_t* positions, Vec ComplexVec::* part, auto combine) {
        Vec v[kLanes];
        BPNP_UNROLL
        for (int i = 0; i < kLanes; ++i) v[i] = combine(from[i], from[kLanes + i]);
        transpose(v);
        BPNP_UNROLL
        for (int i = 0; i < kLanes; ++i) line[positions[i]].*part = v[i];
      };
      join(at.minus, &ComplexVec::re, [](const ComplexVec& a, const ComplexVec& b) { return a.re + b.im; });
      join(at.minus, &ComplexVec::im, [](const ComplexVec& a, const ComplexVec& b) { return b.re - a.im; });
      join(at.plus, &ComplexVec::re, [](const ComplexVec& a, const ComplexVec& b) { return a.re - b.im; });
      join(at.plus, &ComplexVec::im, [](const ComplexVec& a, const ComplexVec& b) { return a.im + b.re; });
    }
    down_->inverse(line, line + height + 1);

    const float norm = 1.0 / double(height * width);
    const bool add_x = job_.mode == SpectralMode::kStep;
    const float* x = job_.x + plane * height * width + strip * kStrip;
    float* out = job_.out + plane * height * width + strip * kStrip;
    for (int64_t y = 0; y < height; ++y, x += width, out += width) {
      if (y + kRowsAhead < height) {
        prefetch_strip<1>(out + kRowsAhead * width);
        if (add_x) prefetch_strip<0>(x + kRowsAhead * width);
      }
      ComplexVec value = scaled(line[y], norm);
      if (add_x) value = value + ComplexVec{load_first(x, count), load_first(x + kLanes, count - kLanes)};
      store_first(out, value.re, count);
      store_first(out + kLanes, value.im, count - kLanes);
    }
  }

  // In one order, whichever threads made the parts.
  void sum_residuals() const {
    const int64_t parts = job_.channels * blocks;
    for (int64_t image = 0; image < job_.images; ++image) {
      const double* energies = energies_.data() + image * parts;
      job_.residual[image] =
          std::sqrt(std::accumulate(energies, energies + parts, 0.0) / double(job_.height * job_.width));
    }
  }

 private:
  // Where a line holds a block's frequencies and their negatives. Lanes past the half spectrum use the slot after the
  // line.
  struct Mirror {
    int64_t plus[kLanes], minus[kLanes];
  };

  BPNP_INLINE Mirror mirror(int64_t block) const {
    const int64_t height = job_.height;
    Mirror at;
    for (int i = 0; i < kLanes; ++i) {
      const int64_t k = block * kLanes + i;
      at.plus[i] = 2 * k > height ? height : down_->position(k);
      at.minus[i] = 2 * k > height ? height : down_->position(k ? height - k : 0);
    }
    return at;
  }

  const SpectralJob& job_;
  const int64_t pitch_;  // odd, so that a strip's blocks fall in different cache sets
  const std::shared_ptr<const Fft> down_, across_;
  std::vector<double> energies_;
};

}  // namespace

std::array<int64_t, 4> spectrum_shape(int64_t height, int64_t width) { return {blocks_of(height), width, 2, kLanes}; }

void spectral(const SpectralJob& job, int threads) {
  Passes passes(job);
  const int64_t planes = job.images * job.channels, pixels = job.height * job.width;
  const int64_t strips = passes.strips, blocks = passes.blocks;
  const bool comes_back = job.mode != SpectralMode::kSpectrum;
  threads = std::clamp<int64_t>(planes * pixels / kPixelsPerThread, 1, threads);

  // Small planes go to one thread each. The others are shared, enough of them at once to keep every thread busy.
  const int64_t private_planes = pixels <= kPrivatePixels ? planes / threads * threads : 0;
  const int64_t at_once = std::min(planes - private_planes, ceil_div(4 * threads, std::min(strips, blocks)));
  const int64_t halves_size = std::max<int64_t>(private_planes ? threads : 0, at_once) * passes.plane_size();
  const Scratch scratch((halves_size + threads * passes.spare_size()) * kFloatsPerValue);
  ComplexVec* halves = reinterpret_cast<ComplexVec*>(scratch.data());
  const auto half = [&](int64_t index) { return halves + index * passes.plane_size(); };
  prefer_huge_pages(job.out, planes * pixels);

#pragma omp parallel num_threads(threads)
  {
    ComplexVec* spare = halves + halves_size + thread_index() * passes.spare_size();
    if (private_planes) {
#pragma omp for schedule(dynamic)
      for (int64_t plane = 0; plane < private_planes; ++plane) {
        ComplexVec* own = half(thread_index());
        for (int64_t strip = 0; strip < strips; ++strip) passes.columns_forward(plane, strip, own, spare);
        for (int64_t block = 0; block < blocks; ++block) passes.rows(plane, block, own, spare);
        for (int64_t strip = 0; comes_back && strip < strips; ++strip) passes.columns_inverse(plane, strip, own, spare);
      }
    }
    for (int64_t first = private_planes; first < planes; first += at_once) {
      const int64_t count = std::min(at_once, planes - first);
#pragma omp for schedule(static)
      for (int64_t i = 0; i < count * strips; ++i)
        passes.columns_forward(first + i / strips, i % strips, half(i / strips), spare);
#pragma omp for schedule(static)
      for (int64_t i = 0; i < count * blocks; ++i) passes.rows(first + i / blocks, i % blocks, half(i / blocks), spare);
      if (!comes_back) continue;
#pragma omp for schedule(static)
      for (int64_t i = 0; i < count * strips; ++i)
        passes.columns_inverse(first + i / strips, i % strips, half(i / strips), spare);
    }
  }
  if (job.mode == SpectralMode::kStep) passes.sum_residuals();
}

}  // namespace bpnp::BPNP_ISA
