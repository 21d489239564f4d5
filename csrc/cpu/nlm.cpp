// Non-local means. Each thread takes a tile, and sweeps down it once for every few offsets of half the search window.
//
// Why it is fast:
// - A weight serves both pixels of its pair, and is used while it is still in cache.
// - In the tile's layout (nlm_tile.h) no inner loop has a shuffle or an unaligned load.
// - The offsets of a sweep lie side by side, so they share their loads of pixels and their updates of the sums.
// - Pixels are converted and padded on their way into the tile, so there is no image-sized temporary.
// The tiles depend only on the image's shape, so no bit of a result depends on the batch or the threads.
#include <algorithm>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/nlm_rows.h"
#include "cpu/nlm_tile.h"
#include "cpu/runtime.h"

namespace bpnp::BPNP_ISA {
namespace {

constexpr int kLargestGroup = 8;  // of offsets in one sweep
constexpr int kTileRows = 64, kTileColumns = std::min(640, 80 * kLanes);

using Weigh = void (*)(const Weighing&, const WeighStep&);

template <int Taps>
Weigh box_weigher(int64_t channels) {
  return channels == 1 ? weigh_boxes<Taps, 1> : channels == 3 ? weigh_boxes<Taps, 3> : weigh_boxes<Taps, 0>;
}

template <bool Slow>
Weigh patch_weigher(int taps) {
  return taps == 5 ? weigh_patches<Slow, 5> : taps == 7 ? weigh_patches<Slow, 7> : weigh_patches<Slow, 0>;
}

Weigh weigher(const NlmJob& job) {
  if (job.mode == NlmMode::kSlow) return patch_weigher<true>(job.taps());
  if (job.mode != NlmMode::kFast) return patch_weigher<false>(job.taps());
  constexpr Weigh (*kBoxes[])(int64_t) = {box_weigher<2>, box_weigher<4>, box_weigher<6>, box_weigher<8>,
                                          box_weigher<10>};
  return job.taps() <= 10 ? kBoxes[job.taps() / 2 - 1](job.guide.channels) : weigh_large_boxes;
}

constexpr void (*kGathers[kLargestGroup])(const GatherRow&) = {gather<1>, gather<2>, gather<3>, gather<4>,
                                                               gather<5>, gather<6>, gather<7>, gather<8>};

// Equal tiles that cover an image. Each also weighs the pairs that reach into it from `distance` pixels around.
struct Tiling {
  int rows, columns, positions;
  int64_t down, across;

  explicit Tiling(const NlmJob& job) {
    const int reach = job.distance + job.patch / 2;
    down = ceil_div(job.height, std::max(kTileRows, 4 * reach));
    across = ceil_div(job.width, std::max(kTileColumns, 8 * reach));
    rows = ceil_div(job.height, down);
    columns = ceil_div(job.width, across);
    down = ceil_div(job.height, rows);
    across = ceil_div(job.width, columns);
    positions = ceil_div(columns + 2 * job.distance, kLanes);
  }

  NlmTile tile(const NlmJob& job, int64_t index) const {
    const int64_t top = index / across % down * rows, left = index % across * columns;
    const int height = std::min<int64_t>(rows, job.height - top), width = std::min<int64_t>(columns, job.width - left);
    return {index / across / down, top, left - job.distance, height, positions, job.distance, job.distance + width};
  }
};

// One thread's buffers, and its work on a tile.
class Worker {
 public:
  Worker(const NlmJob& job, const Tiling& tiling)
      : job_(job),
        tiling_(tiling),
        guided_(job.mode == NlmMode::kShares || job.mode == NlmMode::kSymmetric),
        weight_stride_(tiling.positions + kLargestGroup - 1),
        guide_(job.guide.channels, job.distance + job.patch / 2 + 1,
               std::max(job.distance + job.patch / 2, kLargestGroup - 1), tiling.positions),
        values_(guided_ ? job.x.channels : 0, job.distance, guide_.margin, tiling.positions),
        shares_(job.mode == NlmMode::kFast ? 0 : 1, job.distance + 1, job.distance, tiling.positions),
        sums_(job.x.channels + 1, 0, job.distance, tiling.positions),
        offsets_(job.out.channels),
        guide_offsets_(job.guide.channels) {
    for (int i = 0; i < job.taps(); ++i) tap_[i] = job.tap(i);
  }

  // Lays the buffers out from `memory`, unless that is null, and returns how many vectors they take.
  int64_t place(Vec* memory) {
    int64_t size = 0;
    const auto take = [&](int64_t count) { return size += count, memory ? memory + size - count : nullptr; };
    for (TilePlanes* planes : {&guide_, &values_, &shares_, &sums_}) planes->data = take(planes->size(tiling_.rows));
    history_ = take(kLargestGroup * tiling_.positions * job_.taps());
    take(kLargestGroup - 1);
    weights_ = take(2 * kLargestGroup * weight_stride_);
    row_ = take(tiling_.positions * job_.out.channels + job_.taps() - 1);
    line_ = reinterpret_cast<float*>(
        take(line_size(tiling_.positions, guide_.margin, std::max(guide_.channels, job_.x.channels))));
    if (memory) std::fill(history_, memory + size, Vec{});  // the gaps between the rows of weights stay zero
    return size;
  }

  void denoise(const NlmTile& tile) {
    load(tile);
    const Weighing weighing{NlmWeight(job_, tile.image),
                            tile.positions,
                            job_.taps(),
                            guide_.channels,
                            guide_.row_stride,
                            shares_.row_stride,
                            tap_,
                            history_,
                            weights_,
                            weight_stride_,
                            row_};
    for (int dy = 0; dy <= job_.distance; ++dy) {
      for (int dx = dy ? -job_.distance : 1; dx <= job_.distance;) {
        const int left = job_.distance + 1 - dx, sweeps = ceil_div(left, kLargestGroup);
        const int group = std::min<int>(left, round_up(ceil_div(left, sweeps), 2));
        sweep(tile, weighing, dy, dx, group);
        dx += group;
      }
    }
    finish(tile, weighing.weight);
  }

 private:
  const TilePlanes& values() const { return guided_ ? values_ : guide_; }

  void load(const NlmTile& tile) {
    if (guided_) load_pixels(job_, job_.guide, tile, guide_, guide_offsets_.data(), line_);
    load_pixels(job_, job_.x, tile, values(), offsets_.data(), line_);
    if (shares_.channels) load_shares(job_, tile, shares_, line_);
    std::fill_n(sums_.data, sums_.size(tile.rows), Vec{});
  }

  // Adds every pair at the offsets (dy, dx) to (dy, dx + group - 1) to the sums of both its pixels.
  void sweep(const NlmTile& tile, const Weighing& weighing, int dy, int dx, int group) const {
    const Weigh weigh = weigher(job_);
    const auto gather = kGathers[group - 1];
    const TilePlanes& x = values();
    const int lead = job_.patch / 2, older = job_.taps() - 1, last = group - 1;
    float hats[kLargestGroup];
    for (int g = 0; g < group; ++g) hats[g] = job_.hat(dy, dx + g);
    // The rows before -dy only fill the history; their weights are not used.
    for (int top = -dy - older, index = 0; top < tile.rows; top += 2, ++index) {
      const int centre = std::max(top, -dy - 1);
      weigh(weighing, {guide_.at(top + lead, lead - older), guide_.at(top + lead + dy, lead - older + dx),
                       shares_.at(centre, 0), shares_.at(centre + dy, dx), hats, group, unsigned(index)});
      for (int y = std::max(top, -dy); y < std::min(top + 2, tile.rows); ++y) {
        const Vec* weights = weights_ + (y - top) * weight_stride_;
        const int64_t next = 2 * weight_stride_;
        if (y >= 0) gather({weights, x.at(y + dy, dx), sums_.at(y, 0), next, x.channels, tile.positions});
        // Seen from the partners, the offsets come in reverse, and each one's weights lie one position further on.
        if (y + dy < tile.rows)
          gather({weights + last * (next - 1), x.at(y, -last), sums_.at(y + dy, dx), 1 - next, x.channels,
                  tile.positions + last});
      }
    }
  }

  // The sums lack only each pixel's pair with itself.
  void finish(const NlmTile& tile, const NlmWeight& weight) const {
    const float own = guided_ ? weight.exact(0.0f) : weight.approximate(0.0f, weight.cutoff);
    const int64_t channels = job_.x.channels;
    for (int y = 0; y < tile.rows; ++y) {
      fold_margins(sums_, y, tile.positions);
      const Vec *sum = sums_.at(y, 0), *x = values().at(y, 0);
      for (int i = 0; i < tile.positions; ++i, sum += channels + 1, x += channels) {
        const Vec share = job_.mode == NlmMode::kSymmetric ? Vec{} + 1.0f : 1.0f / (sum[0] + own);
        if (job_.mode == NlmMode::kShares) row_[i] = share;
        for (int64_t c = 0; c < channels; ++c) row_[i * channels + c] = x[c] + (sum[c + 1] - sum[0] * x[c]) * share;
      }
      store_row(job_, tile, y, row_, offsets_.data(), line_);
    }
  }

  const NlmJob& job_;
  const Tiling& tiling_;
  const bool guided_;
  const int64_t weight_stride_;
  TilePlanes guide_, values_, shares_, sums_;
  std::vector<double> offsets_, guide_offsets_;
  float tap_[kLargestPatch];
  Vec *history_ = nullptr, *weights_ = nullptr, *row_ = nullptr;
  float* line_ = nullptr;
};

}  // namespace

void nlm(const NlmJob& job, int threads) {
  const Tiling tiling(job);
  const int64_t tiles = job.images * tiling.down * tiling.across;
  threads = std::min<int64_t>(threads, tiles);
  std::vector<Worker> workers(threads, Worker(job, tiling));
  const int64_t size = workers[0].place(nullptr);
  const Scratch scratch(threads * size * kLanes);
  const int64_t results = job.images * job.out.channels * job.height * job.width;
  prefer_huge_pages(static_cast<float*>(job.out.data), results * (job.out.type == PixelType::kFloat64 ? 2 : 1));

#pragma omp parallel num_threads(threads)
  {
    Worker& worker = workers[thread_index()];
    worker.place(reinterpret_cast<Vec*>(scratch.data()) + thread_index() * size);
#pragma omp for schedule(dynamic) nowait
    for (int64_t index = 0; index < tiles; ++index) worker.denoise(tiling.tile(job, index));
  }
}

}  // namespace bpnp::BPNP_ISA
