// One 3×3 layer as an implicit GEMM on tensor cores, with its scale, bias, shortcut and LeakyReLU. The last layer
// also does the pixel shuffle, the level, the skip and the turn.
//
// Activations are [image][group][row][column] of Words, a group being 16 bytes of channels. So in shared memory any
// eight neighbouring pixels are one of ldmatrix's matrices, at any shift, with no bank conflict and no swizzle.
// A warp sums 4 rows × 16 pixels × up to 64 outputs, and each row that it loads serves three taps. Blocks are
// persistent. A stage of their cp.async pipeline holds two groups of a tile with their weights; the pipeline runs on
// from tile to tile, and where a layer's weights fit its stages they are loaded only once.
#pragma once

#include "common/conv_stack.h"
#include "cuda/arithmetic.cuh"
#include "cuda/launch.cuh"
#include "cuda/tiling.cuh"

namespace bpnp::gpu {

constexpr int kTileWidth = 16, kRowsPerWarp = 4, kHaloWidth = kTileWidth + 2;
constexpr int kMostWarps = 8, kMostStages = 4;
constexpr int kTaps = 9;

// A block computes `columns` outputs. They are dealt to mma's columns so that a thread gets runs of `run` channels.
struct ColumnOrder {
  int columns, run;

  BPNP_INLINE constexpr int channel(int column) const {
    const int tile = column / 8, tiles_per_run = run / 2;
    return (tile / tiles_per_run * 4 + column % 8 / 2) * run + tile % tiles_per_run * 2 + column % 2;
  }
  BPNP_INLINE constexpr int words_per_step() const { return kTaps * 2 * columns; }  // [tap][group][column]
};

template <class Math>
BPNP_INLINE constexpr ColumnOrder column_order(bool last) {
  return last ? ColumnOrder{16, 4} : ColumnOrder{Math::kColumns, Math::kChannels};
}

struct Activations {
  Words* words;
  int groups;  // even

  __device__ __forceinline__ Words* at(const Tiling& tiling, int image, int group, int y = 0, int x = 0) const {
    return words + ((int64_t{image} * groups + group) * tiling.height + y) * tiling.width + x;
  }
};

// Half precision marks the images whose result is not finite. A second run in float32, queued right behind it,
// takes only those, and returns at once if there are none. So overflow costs no wrong result and no wait for the host.
struct Overflow {
  int* marks;  // [0] for the whole batch, then one for each image; or null
  bool second_run;

  __device__ __forceinline__ bool nothing_to_do() const { return second_run && !marks[0]; }
  __device__ __forceinline__ bool skips(int image) const { return second_run && !marks[1 + image]; }
};

// The caller's arrays, from the first image of this part of the batch.
struct Picture {
  const float *x, *level;
  float* out;
  TurnedView x_view, out_view;
  int skip;
  bool clamp;

  __device__ __forceinline__ float read(int image, int channel, int64_t row, int64_t column) const {
    const float value = __ldg(x + x_view.offset(image, channel, row, column));
    return clamp ? clamp_to_unit(value) : value;
  }
};

BPNP_INLINE int halo_pixels(const Tiling& tiling) { return (tiling.tile_height + 2) * kHaloWidth; }

// A stage is the weights of one step, and then its two groups of pixels.
BPNP_INLINE int stage_words(const Tiling& tiling, ColumnOrder order) {
  return order.words_per_step() + 2 * halo_pixels(tiling);
}

struct LayerPass {
  // The first of this block's items, from `item` on, that needs work. Only float32 makes second runs.
  template <class Math>
  __device__ __forceinline__ unsigned wanted(unsigned item) const {
    while (!Math::kCoarse && item < tiling.items && overflow.skips(tiling[item].image)) item += gridDim.x;
    return item;
  }

  ConvLayer layer;
  Tiling tiling;
  int stages;
  bool weights_fit;  // each stage always holds the same ones
  bool replicate;
  const Words* weights;  // [part][step]
  Activations in, shortcut, out;
  Picture picture;
  Overflow overflow;
};

// Walks over a block's tiles and steps ahead of the arithmetic, and copies each into the next stage.
template <class Math, int kWeightWords>
class Prefetcher {
 public:
  __device__ __forceinline__ Prefetcher(const LayerPass& pass, int stage_size)
      : pass_(pass), stage_size_(stage_size), item_(pass.wanted<Math>(blockIdx.x)), tile_(pass.tiling[item_]) {}

  __device__ __forceinline__ void copy_next() {
    const int steps = pass_.in.groups / 2;
    if (item_ < pass_.tiling.items) {
      Words* stage = shared_memory<Words>() + stage_ * stage_size_;
      copy_pixels(stage + kWeightWords);
      if (!weights_resident_) {
        const Words* weights = pass_.weights + (int64_t{tile_.part} * steps + step_) * kWeightWords;
        BPNP_NO_UNROLL
        for (int i = threadIdx.x; i < kWeightWords; i += blockDim.x) copy_async(stage + i, weights + i);
      }
      if (++step_ == steps) {
        step_ = 0;
        item_ = pass_.wanted<Math>(item_ + gridDim.x);
        tile_ = pass_.tiling[item_];
      }
      if (++stage_ == pass_.stages) {
        stage_ = 0;
        weights_resident_ = pass_.weights_fit;
      }
    }
    commit_copies();
  }

 private:
  __device__ __forceinline__ void copy_pixels(Words* to) const {
    const Tiling& tiling = pass_.tiling;
    const Words* from = pass_.in.at(tiling, tile_.image, 2 * step_);
    const int64_t group_size = int64_t{tiling.height} * tiling.width;
    BPNP_NO_UNROLL
    for (unsigned i = threadIdx.x; i < unsigned(halo_pixels(tiling)); i += blockDim.x) {
      const int y = tile_.top - 1 + int(i / kHaloWidth), x = tile_.left - 1 + int(i % kHaloWidth);
      const int near_y = min(max(y, 0), tiling.height - 1), near_x = min(max(x, 0), tiling.width - 1);
      const bool wanted = pass_.replicate || (y == near_y && x == near_x);
      const Words* pixel = from + (int64_t{near_y} * tiling.width + near_x);
      copy_async(to + i, pixel, wanted);
      copy_async(to + halo_pixels(tiling) + i, pixel + group_size, wanted);
    }
  }

  const LayerPass& pass_;
  const int stage_size_;
  unsigned item_;
  Tile tile_;
  int step_ = 0, stage_ = 0;
  bool weights_resident_ = false;
};

// A thread's share of its warp's sums: eight pixels, and runs of neighbouring channels.
template <class Math, bool kLast>
struct Sums {
  static constexpr int kColumns = column_order<Math>(kLast).columns, kRun = column_order<Math>(kLast).run;
  static constexpr int kTiles = kColumns / 8, kRuns = kColumns / (4 * kRun), kPixels = 2 * kRowsPerWarp;

  // `pixels` and `weights` are this lane's rows for ldmatrix, at the first tap.
  __device__ __forceinline__ void add_taps(const Words* pixels, const Words* weights, int dx) {
    typename Math::Operand rows[kRowsPerWarp + 2];
    BPNP_UNROLL
    for (int r = 0; r < kRowsPerWarp + 2; ++r) rows[r] = Math::pixels(load_matrices(pixels + r * kHaloWidth + dx));
    BPNP_UNROLL
    for (int tile = 0; tile < kTiles; tile += 2) {
      typename Math::Operand taps[3];
      BPNP_UNROLL
      for (int dy = 0; dy < 3; ++dy)
        taps[dy] = Math::weights(load_matrices(weights + (3 * dy + dx) * 2 * kColumns + 8 * tile));
      if constexpr (Math::kCoarse) {  // neighbouring instructions have different sums
        BPNP_UNROLL
        for (int i = 0; i < 3 * 2 * kRowsPerWarp; ++i) {
          const int dy = i / (2 * kRowsPerWarp), r = i / 2 % kRowsPerWarp;
          Math::multiply(values[r][tile + i % 2], rows[r + dy], taps[dy], i % 2);
        }
      } else {
        BPNP_UNROLL
        for (int i = 0; i < 2 * kRowsPerWarp; ++i)
          Math::multiply(values[i / 2][tile + i % 2], rows + i / 2, taps, i % 2);
      }
    }
  }

  __device__ __forceinline__ float& at(int pixel, int run, int i) {
    return values[pixel / 2][run * (kRun / 2) + i / 2][pixel % 2 * 2 + i % 2];
  }
  __device__ __forceinline__ int y(int pixel) const {
    return tile.top + threadIdx.x / kWarp * kRowsPerWarp + pixel / 2;
  }
  __device__ __forceinline__ int x(int pixel) const { return tile.left + threadIdx.x % kWarp / 4 + pixel % 2 * 8; }
  __device__ __forceinline__ int channel(int run) const {
    return tile.part * kColumns + (run * 4 + threadIdx.x % 4) * kRun;
  }

  // Pixels past the edge read the edge's, so that no branch stands between the loads.
  __device__ __forceinline__ const Words* shortcut_at(const LayerPass& pass, int pixel, int group) const {
    const Tiling& tiling = pass.tiling;
    return pass.shortcut.at(tiling, tile.image, group, min(y(pixel), tiling.height - 1),
                            min(x(pixel), tiling.width - 1));
  }

  // Channels past the last get its numbers. The next layer's weights for them are zero.
  __device__ __forceinline__ void scale_and_shift(const ConvLayer& layer, int run) {
    const auto apply = [&](const float* numbers, auto operation) {
      if (!numbers) return;
      BPNP_UNROLL
      for (int i = 0; i < kRun; ++i) {
        const float number = __ldg(numbers + min(channel(run) + i, layer.outputs - 1));
        BPNP_UNROLL
        for (int pixel = 0; pixel < kPixels; ++pixel) operation(at(pixel, run, i), number);
      }
    };
    apply(layer.scale, [](float& sum, float scale) { sum *= scale; });
    apply(layer.bias, [](float& sum, float bias) { sum += bias; });
  }

  __device__ __forceinline__ void write_activations(const LayerPass& pass) {
    BPNP_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      const int group = channel(run) / kRun;
      if (group >= pass.out.groups) continue;
      scale_and_shift(pass.layer, run);
      if (pass.layer.shortcut) {
        BPNP_UNROLL
        for (int pixel = 0; pixel < kPixels; ++pixel) {
          const Words earlier = *shortcut_at(pass, pixel, group);
          BPNP_UNROLL
          for (int i = 0; i < kRun; ++i) at(pixel, run, i) += Math::unpack(earlier, i);
        }
      }
      Words* corner = pass.out.at(pass.tiling, tile.image, group, y(0), x(0));
      BPNP_UNROLL
      for (int pixel = 0; pixel < kPixels; ++pixel) {
        float v[kRun];
        BPNP_UNROLL
        for (int i = 0; i < kRun; ++i) v[i] = leaky_relu(at(pixel, run, i), pass.layer.slope);
        if (y(pixel) < pass.tiling.height && x(pixel) < pass.tiling.width)
          corner[int64_t{pixel / 2} * pass.tiling.width + pixel % 2 * 8] = Math::pack(v);
      }
    }
  }

  __device__ __forceinline__ void write_picture(const LayerPass& pass) {
    static_assert(kRuns == 1);
    const Picture& picture = pass.picture;
    const TurnedView& view = picture.out_view;
    const Overflow& overflow = pass.overflow;
    const float level = picture.level ? __ldg(picture.level + tile.image) : 1.0f;
    bool finite = true;
    scale_and_shift(pass.layer, 0);
    BPNP_UNROLL
    for (int i = 0; i < kRun; ++i) {
      const int c = channel(0) + i;
      if (c >= pass.layer.outputs) continue;
      float skipped[kPixels] = {};
      if (picture.skip) {
        BPNP_UNROLL
        for (int pixel = 0; pixel < kPixels; ++pixel)
          skipped[pixel] = picture.read(tile.image, view.channel(c), view.row(c, y(pixel)), view.column(c, x(pixel)));
      }
      if (pass.layer.shortcut) {
        BPNP_UNROLL
        for (int pixel = 0; pixel < kPixels; ++pixel)
          at(pixel, 0, i) += Math::element(shortcut_at(pass, pixel, c / Math::kChannels), c % Math::kChannels);
      }
      BPNP_UNROLL
      for (int pixel = 0; pixel < kPixels; ++pixel) {
        const int64_t row = view.row(c, y(pixel)), column = view.column(c, x(pixel));
        if (row >= view.height || column >= view.width) continue;
        // An infinity anywhere in the layers arrives here as an infinity or a NaN, even through a ReLU.
        const float net = leaky_relu(at(pixel, 0, i), pass.layer.slope);
        const float value = skipped[pixel] + net * (picture.skip < 0 ? -level : level);
        finite = finite && isfinite(net);
        picture.out[view.offset(tile.image, view.channel(c), row, column)] =
            picture.clamp ? clamp_to_unit(value) : value;
      }
    }
    if (!finite && overflow.marks && !overflow.second_run) overflow.marks[0] = overflow.marks[1 + tile.image] = 1;
  }

  Tile tile;
  float values[kRowsPerWarp][kTiles][4] = {};
};

template <class Math, bool kLast>
__global__ void __launch_bounds__(kMostWarps* kWarp, 1) conv_layer(const __grid_constant__ LayerPass pass) {
  constexpr ColumnOrder kOrder = column_order<Math>(kLast);
  if (pass.overflow.nothing_to_do()) return;
  const int lane = threadIdx.x % kWarp, first_row = threadIdx.x / kWarp * kRowsPerWarp;
  const int stage_size = stage_words(pass.tiling, kOrder);
  // Pixels: matrices 0 and 1 are the row's 16 in the first group; 2 and 3, in the second.
  const int pixel_row =
      kOrder.words_per_step() + lane / 16 * halo_pixels(pass.tiling) + first_row * kHaloWidth + lane % 16;
  // Weights: matrices 0 and 1 are the two groups of eight columns; 2 and 3, of the next eight.
  const int weight_row = lane / 8 % 2 * kOrder.columns + lane / 16 * 8 + lane % 8;
  // Warps w and w + 4 share a tensor core. One feeds it while the other works out addresses.
  const bool copies_late = threadIdx.x >= 4 * kWarp;

  Prefetcher<Math, kOrder.words_per_step()> prefetcher(pass, stage_size);
  BPNP_NO_UNROLL
  for (int i = 1; i < pass.stages; ++i) prefetcher.copy_next();
  int stage = 0;
  for (unsigned item = blockIdx.x; (item = pass.wanted<Math>(item)) < pass.tiling.items; item += gridDim.x) {
    Sums<Math, kLast> sums{pass.tiling[item]};
    const bool in_picture = sums.y(0) < pass.tiling.height;
    BPNP_NO_UNROLL
    for (int step = 0; step < pass.in.groups / 2; ++step) {
      static_assert(kMostStages == 4);
      if (pass.stages == 4) wait_for_copies<2>();
      if (pass.stages == 3) wait_for_copies<1>();
      if (pass.stages == 2) wait_for_copies<0>();
      // After this the stage is whole, and the one before it is free.
      __syncthreads();
      const Words* words = shared_memory<Words>() + stage * stage_size;
      stage = stage + 1 == pass.stages ? 0 : stage + 1;
      const auto add_taps = [&](int dx) { sums.add_taps(words + pixel_row, words + weight_row, dx); };
      if constexpr (Math::kCoarse) {
        if (!copies_late) prefetcher.copy_next();
        if (in_picture) add_taps(0);
        if (copies_late) prefetcher.copy_next();
        if (in_picture) add_taps(1), add_taps(2);
      } else {  // three times the code, and the copies matter a third as much
        prefetcher.copy_next();
        BPNP_NO_UNROLL
        for (int dx = 0; in_picture && dx < 3; ++dx) add_taps(dx);
      }
    }
    if (!in_picture) continue;
    if constexpr (kLast)
      sums.write_picture(pass);
    else
      sums.write_activations(pass);
  }
}

}  // namespace bpnp::gpu
