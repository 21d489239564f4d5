// A stack of 3×3 convolutions with bias and LeakyReLU, from NCHW to NCHW in one call.
//
// Activations are channels-last, in slabs of four rows with a column of padding on each side. The
// layers follow each other down the image (wavefront.h), so slabs are reused while they are in
// cache, and each layer is a Winograd convolution (winograd.cpp). Flips, the pixel (un)shuffle, the
// noise level and the skip are part of the first load and the last store. Tiles lie on one grid
// whatever the band and the thread count, so neither changes a bit of the result.
#include <algorithm>

#include "cpu/kernels.h"
#include "cpu/runtime.h"
#include "cpu/wavefront.h"
#include "cpu/winograd.h"

namespace bpnp::BPNP_ISA {
namespace {

constexpr int64_t kBandTilesPerThread = 512;
constexpr int64_t kLeastBlockTiles = 6;

// One channel along one row of the layers' grid, in the caller's array.
class Line {
 public:
  Line() = default;
  Line(const TurnedView& view, int64_t image, int c, int64_t y)
      : start_(view.offset(image, view.channel(c), view.row(c, y), view.column(c, 0))),
        step_(view.shuffle * view.column_stride),
        length_(ceil_div(view.width - view.column(c, 0), view.shuffle)),
        edge_(view.offset(image, view.channel(c), view.row(c, y), view.width)),
        exists_(view.row(c, y) < view.height) {}

  // kLanes values from column x on. Past the end, the last pixel repeats.
  BPNP_INLINE Vec read(const float* data, int64_t x) const {
    const int64_t first = start_ + x * step_;
    if (x + kLanes <= length_)
      return step_ == 1 ? load(data + first) : gather(data + first, std::make_integer_sequence<int, kLanes>{});
    Vec value;
    for (int i = 0; i < kLanes; ++i) value[i] = data[x + i < length_ ? first + i * step_ : edge_];
    return value;
  }

  BPNP_INLINE void write(float* data, int64_t x, Vec value) const {
    const int64_t count = exists_ ? std::min<int64_t>(kLanes, length_ - x) : 0, first = start_ + x * step_;
    if (step_ == 1) return store_first(data + first, value, count);
    for (int i = 0; i < count; ++i) data[first + i * step_] = value[i];
  }

 private:
  template <int... I>
  BPNP_INLINE Vec gather(const float* from, std::integer_sequence<int, I...>) const {
    return Vec{from[I * step_]...};
  }

  int64_t start_, step_, length_, edge_;
  bool exists_;
};

std::array<Line, kLanes> lines_of(const TurnedView& view, int64_t image, int first, int count, int64_t y) {
  std::array<Line, kLanes> lines{};
  for (int i = 0; i < count; ++i) lines[i] = Line(view, image, first + i, y);
  return lines;
}

class Stack {
 public:
  Stack(const ConvStackJob& job, int threads)
      : job_(job),
        input_(job.input_view()),
        output_(job.output_view()),
        height_(ceil_div(input_.height, job.shuffle)),
        width_(ceil_div(input_.width, job.shuffle)),
        tiles_down_(ceil_div(height_, kTile)),
        tiles_across_(ceil_div(width_, kTile)),
        threads_(std::min<int64_t>(threads, ceil_div(job.images * tiles_down_ * tiles_across_, kLeastBlockTiles))),
        layers_(job.layers.begin(), job.layers.end()),
        wavefront_(job.layers, job.images * tiles_down_, tiles_down_, band()) {
    pitches_.push_back(pitch_of(job.layers[0].inputs));
    for (const ConvLayer& layer : job.layers) pitches_.push_back(pitch_of(layer.outputs));
    slab_size_ = kTile * row_pixels() * *std::max_element(pitches_.begin(), pitches_.end());
  }

  void run() {
    int64_t own_size = 0;
    for (const Winograd& layer : layers_) own_size = std::max(own_size, layer.scratch_size());
    const int64_t shared_size = (wavefront_.slab_count() + 1) * slab_size_;
    const Scratch scratch(shared_size + threads_ * own_size);
    zeros_ = scratch.data();
    std::fill_n(zeros_, slab_size_ / kTile, 0.0f);
    prefer_huge_pages(job_.out, job_.images * output_.image_stride);

#pragma omp parallel num_threads(threads_)
    {
      float* own = scratch.data() + shared_size + thread_index() * own_size;
#pragma omp for schedule(dynamic)
      for (size_t i = 0; i < layers_.size(); ++i) layers_[i].refresh();

      for (const auto& step : wavefront_.steps()) {
        if (step.stage == 0 || step.stage > int(layers_.size())) {
#pragma omp for schedule(static)
          for (int64_t i = step.begin * kTile; i < step.end * kTile; ++i) {
            const int64_t image = i / (kTile * tiles_down_), y = i % (kTile * tiles_down_);
            if (y < height_) step.stage == 0 ? load_row(image, y) : store_row(image, y);
          }
        } else {
          const int64_t begin = step.begin * tiles_across_, end = step.end * tiles_across_;
          const int64_t block = std::min<int64_t>(layers_[step.stage - 1].block_tiles(),
                                                  round_up(ceil_div(end - begin, threads_), kLeastBlockTiles));
#pragma omp for schedule(dynamic)
          for (int64_t first = begin; first < end; first += block)
            convolve(step.stage, first, std::min(first + block, end), own);
        }
      }
    }
  }

 private:
  // Small images go whole, so that no stage is left with a sliver of one.
  int64_t band() const {
    const int64_t rows = ceil_div(kBandTilesPerThread * threads_, tiles_across_);
    return 2 * rows > tiles_down_ ? round_up(rows, tiles_down_) : rows;
  }

  int64_t row_pixels() const { return tiles_across_ * kTile + 2; }

  // Column -1 of a row of a stage's output.
  float* row(int stage, int64_t image, int64_t y) const {
    const int64_t slab = wavefront_.slab(stage, image * tiles_down_ + y / kTile);
    return zeros_ + (slab + 1) * slab_size_ + y % kTile * row_pixels() * pitches_[stage];
  }

  const float* padded_row(int stage, int64_t image, int64_t y) const {
    if (stage == 0 && job_.replicate) y = std::clamp<int64_t>(y, 0, height_ - 1);
    return y < 0 || y >= height_ ? zeros_ : row(stage, image, y);
  }

  void load_row(int64_t image, int64_t y) const {
    const int channels = job_.layers[0].inputs;
    const int64_t pitch = pitches_[0];
    const float level = job_.level ? job_.level[image] : 1.0f;
    float *padding = row(0, image, y), *pixels = padding + pitch;
    for (int first = 0; first < channels; first += kLanes) {
      const int count = std::min(kLanes, channels - first);
      const auto sources = lines_of(input_, image, first, count, y);
      for (int64_t x = 0; x < width_; x += kLanes) {
        Vec v[kLanes] = {};
        for (int i = 0; i < count; ++i) {
          const Vec value = sources[i].read(job_.x, x);
          v[i] = (job_.clamp ? clamp_to_unit(value) : value) / level;
        }
        transpose(v);
        for (int i = 0; i < std::min<int64_t>(kLanes, width_ - x); ++i) store(pixels + (x + i) * pitch + first, v[i]);
      }
    }
    std::copy_n(job_.replicate ? pixels : zeros_, pitch, padding);
    for (int64_t x = width_; x < row_pixels() - 1; ++x)
      std::copy_n(job_.replicate ? pixels + (width_ - 1) * pitch : zeros_, pitch, pixels + x * pitch);
  }

  void store_row(int64_t image, int64_t y) const {
    const int channels = job_.layers.back().outputs;
    const int64_t pitch = pitches_.back();
    const float factor = (job_.level ? job_.level[image] : 1.0f) * (job_.skip < 0 ? -1 : 1);
    const float* pixels = row(layers_.size(), image, y) + pitch;
    for (int first = 0; first < channels; first += kLanes) {
      const int count = std::min(kLanes, channels - first);
      const auto sources = lines_of(input_, image, first, job_.skip ? count : 0, y),
                 results = lines_of(output_, image, first, count, y);
      for (int64_t x = 0; x < width_; x += kLanes) {
        Vec v[kLanes] = {};
        for (int i = 0; i < std::min<int64_t>(kLanes, width_ - x); ++i) v[i] = load(pixels + (x + i) * pitch + first);
        transpose(v);
        for (int i = 0; i < count; ++i) {
          Vec value = v[i] * factor;
          if (job_.skip) {
            const Vec original = sources[i].read(job_.x, x);
            value += job_.clamp ? clamp_to_unit(original) : original;
          }
          results[i].write(job_.out, x, job_.clamp ? clamp_to_unit(value) : value);
        }
      }
    }
  }

  // Tiles are counted row by row through the whole batch.
  void convolve(int stage, int64_t begin, int64_t end, float* scratch) const {
    const int shortcut = job_.layers[stage - 1].shortcut;
    const int64_t pitch = pitches_[stage], stride = row_pixels() * pitch;
    TileRun runs[kMostBlockTiles] = {};
    int64_t columns[kMostBlockTiles];
    int count = 0;
    for (int64_t tile = begin; tile < end; tile += runs[count++].tiles) {
      const int64_t image = tile / tiles_across_ / tiles_down_, y = tile / tiles_across_ % tiles_down_ * kTile;
      const int64_t x = columns[count] = tile % tiles_across_ * kTile;
      TileRun& run = runs[count];
      for (int i = 0; i < kWindow; ++i)
        run.input[i] = padded_row(stage - 1, image, y + i - 1) + x * pitches_[stage - 1];
      run.output = row(stage, image, y) + (x + 1) * pitch;
      run.shortcut = shortcut ? row(stage - shortcut, image, y) + (x + 1) * pitch : nullptr;
      run.output_stride = stride;
      run.tiles = std::min(end - tile, tiles_across_ - x / kTile);
    }
    layers_[stage - 1].convolve(runs, count, scratch);

    // Whoever wrote the end of a row writes the zeros beside it.
    for (int i = 0; i < count; ++i) {
      for (int y = 0; y < kTile; ++y) {
        float* pixels = runs[i].output + y * stride - columns[i] * pitch;
        if (columns[i] == 0) std::fill(pixels - pitch, pixels, 0.0f);
        if (columns[i] + runs[i].tiles * kTile >= width_)
          std::fill(pixels + width_ * pitch, pixels - pitch + stride, 0.0f);
      }
    }
  }

  const ConvStackJob& job_;
  const TurnedView input_, output_;
  const int64_t height_, width_, tiles_down_, tiles_across_;
  const int threads_;
  const std::vector<Winograd> layers_;
  const Wavefront wavefront_;
  std::vector<int64_t> pitches_;  // of each stage's output
  int64_t slab_size_;
  float* zeros_;  // a row of padding; the slabs follow it
};

}  // namespace

void conv_stack(const ConvStackJob& job, int threads) { Stack(job, threads).run(); }

}  // namespace bpnp::BPNP_ISA
