// The back-projection step with its residual, and other filters made from a transfer function.
//
// Three passes over a plane, with independent transforms in the SIMD lanes, so no butterfly shuffles:
//   1. Strips of 2·kLanes columns go down as the real and imaginary parts of one complex FFT. Their
//      half spectra are separated and transposed into blocks of kLanes vertical frequencies.
//   2. Each block goes forward along the rows, through the pointwise step, and back, in cache.
//   3. The first pass in reverse.
// A spectrum is [block][horizontal frequency, digit-reversed][real, imaginary][lane]. Going down a
// large plane touches a new page in each row, so passes 1 and 3 move a sheaf of strips at a time.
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
constexpr int64_t kSheafBytes = 600 << 10, kMostSheafStrips = 4;
constexpr int kRowsAhead = 8;  // hardware does not prefetch down a column

int64_t blocks_of(int64_t height) { return ceil_div(height / 2 + 1, kLanes); }

BPNP_INLINE ComplexVec load_value(const float* spectrum, int64_t index) {
  return {load(spectrum + index * kFloatsPerValue), load(spectrum + index * kFloatsPerValue + kLanes)};
}

template <int ForWriting>
BPNP_INLINE void prefetch_strip(const void* row) {
  for (size_t i = 0; i < sizeof(ComplexVec); i += 64) __builtin_prefetch(static_cast<const char*>(row) + i, ForWriting);
}

// As many strips as L2 holds, while each thread still gets some. A plane that is in L2 already needs no sheaves.
int64_t sheaf_strips(const SpectralJob& job, int threads) {
  if (job.height * job.width <= kPrivatePixels / 4) return 1;
  const int64_t fit = kSheafBytes / sizeof(ComplexVec) / job.height;
  return std::clamp<int64_t>(std::min(fit, job.images * job.channels * job.width / kStrip / (2 * threads)), 1,
                             kMostSheafStrips);
}

class Passes {
 public:
  Passes(const SpectralJob& job, int threads)
      : job_(job),
        strips_(ceil_div(job.width, kStrip)),
        sheaf_strips_(sheaf_strips(job, threads)),
        blocks_(blocks_of(job.height)),
        pitch_(strips_ * kStrip + 1),
        down_(Fft::of(job.height)),
        across_(Fft::of(job.width)),
        energies_(job.mode == SpectralMode::kStep ? job.images * job.channels * blocks_ : 0) {}

  int64_t sheaves() const { return ceil_div(strips_, sheaf_strips_); }
  int64_t blocks() const { return blocks_; }
  int64_t plane_size() const { return blocks_ * pitch_; }
  int64_t spare_size() const { return lines_size() + std::max(down_->spare_size(), across_->spare_size()); }

  void columns_forward(int64_t plane, int64_t sheaf, ComplexVec* half, ComplexVec* lines) const {
    for_each_piece<0>(job_.x, plane, sheaf, lines, [](const float* x, int64_t count, ComplexVec& value) {
      value = {load_first(x, count), load_first(x + kLanes, count - kLanes)};
    });
    for (int64_t i = 0; i < strips_in(sheaf); ++i) {
      ComplexVec* line = lines + i * (job_.height + 1);
      down_->forward(line, lines + lines_size());
      line[job_.height] = ComplexVec{};
      separate(line, half + (sheaf * sheaf_strips_ + i) * kStrip);
    }
  }

  void rows(int64_t plane, int64_t block, ComplexVec* half, ComplexVec* spare) {
    const int64_t width = job_.width, block_size = width * kFloatsPerValue, index = plane * blocks_ + block;
    ComplexVec* line = half + block * pitch_;
    across_->forward(line, spare);
    if (job_.mode == SpectralMode::kSpectrum) {
      std::memcpy(job_.out + index * block_size, line, width * sizeof(ComplexVec));
      return;
    }
    const int64_t image = plane / job_.channels;
    const float* transfer = job_.transfer + (job_.transfer_of(plane) * blocks_ + block) * block_size;
    const float epsilon = job_.epsilon[image];
    if (job_.mode == SpectralMode::kStep) {
      const float* observed = job_.observed + index * block_size;
      const float eta = job_.eta[image];
      Vec energy{};
      for (int64_t k = 0; k < width; ++k)
        line[k] =
            line[k] + step_correction(line[k], load_value(transfer, k), load_value(observed, k), epsilon, eta, energy);
      for (int i = 0; i < kLanes; ++i)
        energies_[index] += double(energy[i]) * multiplicity(block * kLanes + i, job_.height);
    } else {
      const int blur = job_.blur, power = job_.power;
      for (int64_t k = 0; k < width; ++k) line[k] = filtered(line[k], load_value(transfer, k), epsilon, blur, power);
    }
    across_->inverse(line, spare);
  }

  void columns_inverse(int64_t plane, int64_t sheaf, const ComplexVec* half, ComplexVec* lines) const {
    for (int64_t i = 0; i < strips_in(sheaf); ++i) {
      ComplexVec* line = lines + i * (job_.height + 1);
      join(half + (sheaf * sheaf_strips_ + i) * kStrip, line);
      down_->inverse(line, lines + lines_size());
    }
    const float norm = 1.0 / double(job_.height * job_.width);
    for_each_piece<1>(job_.out, plane, sheaf, lines, [norm](float* out, int64_t count, const ComplexVec& value) {
      store_first(out, value.re * norm, count);
      store_first(out + kLanes, value.im * norm, count - kLanes);
    });
  }

  // In one order, whichever threads made the parts.
  void sum_residuals() const {
    const int64_t parts = job_.channels * blocks_;
    for (int64_t image = 0; image < job_.images; ++image) {
      const double* energies = energies_.data() + image * parts;
      job_.residual[image] =
          std::sqrt(std::accumulate(energies, energies + parts, 0.0) / double(job_.height * job_.width));
    }
  }

 private:
  // Where a line holds a block's frequencies and their negatives. Lanes past the half spectrum use a slot after the
  // line.
  struct Mirror {
    int64_t plus[kLanes], minus[kLanes];
  };

  std::vector<Mirror> mirrors() const {
    const int64_t height = job_.height;
    std::vector<Mirror> all(blocks_);
    for (int64_t k = 0; k < blocks_ * kLanes; ++k) {
      all[k / kLanes].plus[k % kLanes] = 2 * k > height ? height : down_->position(k);
      all[k / kLanes].minus[k % kLanes] = 2 * k > height ? height : down_->position(k ? height - k : 0);
    }
    return all;
  }

  int64_t lines_size() const { return sheaf_strips_ * (job_.height + 1); }
  int64_t strips_in(int64_t sheaf) const { return std::min(sheaf_strips_, strips_ - sheaf * sheaf_strips_); }

  // Pairs each row of each strip of a sheaf with its place in the lines.
  template <int ForWriting, class Pixel, class Move>
  BPNP_INLINE void for_each_piece(Pixel* pixels, int64_t plane, int64_t sheaf, ComplexVec* lines, Move move) const {
    const int64_t height = job_.height, width = job_.width, left = sheaf * sheaf_strips_ * kStrip,
                  strips = strips_in(sheaf);
    pixels += plane * height * width + left;
    for (int64_t y = 0; y < height; ++y, pixels += width) {
      for (int64_t i = 0; i < strips; ++i) {
        if (y + kRowsAhead < height) prefetch_strip<ForWriting>(pixels + kRowsAhead * width + i * kStrip);
        move(pixels + i * kStrip, width - left - i * kStrip, lines[i * (height + 1) + y]);
      }
    }
  }

  // From a line z = FFT(a + ib) to the half spectra of the two runs of columns, a and b, in each block.
  void separate(const ComplexVec* line, ComplexVec* to) const {
    for (const Mirror& at : mirrors_) {
      const auto part_of = [&](ComplexVec* columns, Vec ComplexVec::* part, auto combine) {
        Vec v[kLanes];
        BPNP_UNROLL
        for (int i = 0; i < kLanes; ++i) v[i] = 0.5f * combine(line[at.plus[i]], line[at.minus[i]]);
        transpose(v);
        BPNP_UNROLL
        for (int i = 0; i < kLanes; ++i) columns[i].*part = v[i];
      };
      part_of(to, &ComplexVec::re, [](const ComplexVec& p, const ComplexVec& m) { return p.re + m.re; });
      part_of(to, &ComplexVec::im, [](const ComplexVec& p, const ComplexVec& m) { return p.im - m.im; });
      part_of(to + kLanes, &ComplexVec::re, [](const ComplexVec& p, const ComplexVec& m) { return p.im + m.im; });
      part_of(to + kLanes, &ComplexVec::im, [](const ComplexVec& p, const ComplexVec& m) { return m.re - p.re; });
      to += pitch_;
    }
  }

  // The reverse: frequency k gets a + ib, and -k gets conj(a - ib).
  void join(const ComplexVec* from, ComplexVec* line) const {
    for (const Mirror& at : mirrors_) {
      for (int i = 0; i < kStrip && &at != &mirrors_.back(); ++i) prefetch_strip<0>(from + pitch_ + i);
      const auto part_of = [&](const int64_t* positions, Vec ComplexVec::* part, auto combine) {
        Vec v[kLanes];
        BPNP_UNROLL
        for (int i = 0; i < kLanes; ++i) v[i] = combine(from[i], from[kLanes + i]);
        transpose(v);
        BPNP_UNROLL
        for (int i = 0; i < kLanes; ++i) line[positions[i]].*part = v[i];
      };
      part_of(at.minus, &ComplexVec::re, [](const ComplexVec& a, const ComplexVec& b) { return a.re + b.im; });
      part_of(at.minus, &ComplexVec::im, [](const ComplexVec& a, const ComplexVec& b) { return b.re - a.im; });
      part_of(at.plus, &ComplexVec::re, [](const ComplexVec& a, const ComplexVec& b) { return a.re - b.im; });
      part_of(at.plus, &ComplexVec::im, [](const ComplexVec& a, const ComplexVec& b) { return a.im + b.re; });
      from += pitch_;
    }
  }

  const SpectralJob& job_;
  const int64_t strips_, sheaf_strips_, blocks_;
  const int64_t pitch_;  // odd, so that a strip's blocks fall in different cache sets
  const std::shared_ptr<const Fft> down_, across_;
  const std::vector<Mirror> mirrors_ = mirrors();
  std::vector<double> energies_;
};

}  // namespace

std::array<int64_t, 4> spectrum_shape(int64_t height, int64_t width) { return {blocks_of(height), width, 2, kLanes}; }

void spectral(const SpectralJob& job, int threads) {
  Passes passes(job, threads);
  const int64_t planes = job.images * job.channels, pixels = job.height * job.width;
  const int64_t sheaves = passes.sheaves(), blocks = passes.blocks();
  const bool comes_back = job.mode != SpectralMode::kSpectrum;
  threads = std::clamp<int64_t>(planes * pixels / kPixelsPerThread, 1, threads);

  // Small planes go to one thread each. The others are shared, enough of them at once to keep every thread busy.
  const int64_t private_planes = pixels <= kPrivatePixels ? planes / threads * threads : 0;
  const int64_t at_once = std::min(planes - private_planes, ceil_div(4 * threads, std::min(sheaves, blocks)));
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
        for (int64_t sheaf = 0; sheaf < sheaves; ++sheaf) passes.columns_forward(plane, sheaf, own, spare);
        for (int64_t block = 0; block < blocks; ++block) passes.rows(plane, block, own, spare);
        for (int64_t sheaf = 0; comes_back && sheaf < sheaves; ++sheaf)
          passes.columns_inverse(plane, sheaf, own, spare);
      }
    }
    for (int64_t first = private_planes; first < planes; first += at_once) {
      const int64_t count = std::min(at_once, planes - first);
#pragma omp for schedule(static)
      for (int64_t i = 0; i < count * sheaves; ++i)
        passes.columns_forward(first + i / sheaves, i % sheaves, half(i / sheaves), spare);
#pragma omp for schedule(static)
      for (int64_t i = 0; i < count * blocks; ++i) passes.rows(first + i / blocks, i % blocks, half(i / blocks), spare);
      if (!comes_back) continue;
#pragma omp for schedule(static)
      for (int64_t i = 0; i < count * sheaves; ++i)
        passes.columns_inverse(first + i / sheaves, i % sheaves, half(i / sheaves), spare);
    }
  }
  if (job.mode == SpectralMode::kStep) passes.sum_residuals();
}

}  // namespace bpnp::BPNP_ISA
