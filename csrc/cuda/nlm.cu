// Non-local means, for any patch, distance, channel count and pixel type.
//
// pad_planes makes float32 planes with a reflected margin, so that the main kernel has no edge cases and reads through
// L1. There a thread owns eight rows of one column, and keeps their sums in registers for the whole search. For each
// offset it squares the differences in its own column; shuffles sum them along a patch's row, and a window of registers
// sums those down the patch. No sum runs further than a patch, and warps never wait for each other.
#include "cuda/launch.cuh"
#include "cuda/tiling.cuh"

namespace bpnp::gpu {
namespace {

constexpr int kRows = 8, kWarps = 4, kThreads = kWarps * kWarp;
constexpr int kMostShuffledTaps = 16;  // the last lanes only feed the others, so longer rows are summed in pieces

// Planes with `margin` all round, and room below and to the right for tiles that overhang.
struct Padded {
  Padded(const NlmJob& job)
      : margin(job.distance + job.patch / 2),
        rows(job.height + 2 * margin + kRows),
        pitch(round_up(job.width + 2 * margin + kWarp, kWarp)) {}

  BPNP_INLINE int64_t plane_size() const { return int64_t{rows} * pitch; }
  BPNP_INLINE int64_t offset(int y, int x) const { return int64_t{y} * pitch + x; }

  int margin, rows, pitch;
};

struct PadPass {
  Pixels from;
  int64_t first_image, height, width;
  bool shares;  // zeros outside the image; and ones inside, if `from` has no data
  Padded padded;
  Tiling tiling;  // of the padded planes, with a part for each channel
  float* to;
};

// Only differences count, so float64 may lose an offset before it is rounded: the least in size of a few samples.
template <class T>
__device__ __forceinline__ T offset_of(const T* plane, const PadPass& pass) {
  constexpr int kSamples = 16;
  if constexpr (!std::is_same_v<T, double>) return 0;
  double least = INFINITY;
  for (int i = 0; i < kSamples; ++i) {
    const int64_t y = pass.height * i / kSamples, x = pass.width * (7 * i % kSamples) / kSamples;
    const double value = plane[y * pass.from.row_stride + x * pass.from.column_stride];
    if (fabs(value) < fabs(least)) least = value;
  }
  return isfinite(least) ? least : 0;
}

__global__ void __launch_bounds__(kThreads, 1) pad_planes(const __grid_constant__ PadPass pass) {
  const Padded& padded = pass.padded;
  for (unsigned item = blockIdx.x; item < pass.tiling.items; item += gridDim.x) {
    const Tile tile = pass.tiling[item];
    const int column = tile.left + threadIdx.x % kWarp, x = column - padded.margin;
    float* to = pass.to + (int64_t{tile.image} * pass.tiling.parts + tile.part) * padded.plane_size();
    const auto fill = [&](auto value_at) {
      const int64_t near_x = reflect(x, pass.width), end = min(tile.top + pass.tiling.tile_height, padded.rows);
      for (int row = tile.top + threadIdx.x / kWarp; row < end; row += kWarps) {
        const int64_t y = row - padded.margin, near_y = reflect(y, pass.height);
        to[padded.offset(row, column)] = pass.shares && (y != near_y || x != near_x) ? 0 : value_at(near_y, near_x);
      }
    };
    if (!pass.from.data) {
      fill([](int64_t, int64_t) { return 1.0f; });
      continue;
    }
    pass.from.with_plane(pass.first_image + tile.image, tile.part, [&](const auto* plane) {
      const auto offset = offset_of(plane, pass);
      fill([&](int64_t y, int64_t x) {
        return float(plane[y * pass.from.row_stride + x * pass.from.column_stride] - offset);
      });
    });
  }
}

struct SearchPass {
  NlmJob job;
  int64_t first_image;
  Padded padded;
  Tiling tiling;
  const float *x, *guide, *shares;  // padded; no shares in kFast
  int shuffled_taps;
  float taps[kLargestPatch];
};

// For kCount pixels from `own` down: their squared differences from those `shift` further on, over all channels.
template <int kCount>
__device__ __forceinline__ void squared_differences(const SearchPass& pass, const float* own, int64_t shift,
                                                    float noise_floor, float (&squares)[kCount]) {
  BPNP_UNROLL
  for (int r = 0; r < kCount; ++r) squares[r] = noise_floor;
  BPNP_NO_UNROLL
  for (int c = pass.job.guide.channels; c > 0; --c, own += pass.padded.plane_size()) {
    BPNP_UNROLL
    for (int r = 0; r < kCount; ++r) {
      const int64_t at = pass.padded.offset(r, 0);
      const float difference = __ldg(own + at) - __ldg(own + shift + at);
      squares[r] += difference * difference;
    }
  }
}

// The same, summed along one row of the patches that start there.
template <int kCount>
__device__ __forceinline__ void row_errors(const SearchPass& pass, const float* own, int64_t shift, float noise_floor,
                                           float* errors) {
  BPNP_UNROLL
  for (int r = 0; r < kCount; ++r) errors[r] = 0;
  BPNP_NO_UNROLL
  for (int first = 0; first < pass.job.taps(); first += pass.shuffled_taps) {
    float squares[kCount];
    squared_differences(pass, own + first, shift, noise_floor, squares);
    BPNP_UNROLL
    for (int r = 0; r < kCount; ++r) errors[r] += pass.taps[first] * squares[r];
    BPNP_NO_UNROLL
    for (int j = 1; j < min(pass.shuffled_taps, pass.job.taps() - first); ++j) {
      BPNP_UNROLL
      for (int r = 0; r < kCount; ++r) errors[r] += pass.taps[first + j] * __shfl_down_sync(0xffffffff, squares[r], j);
    }
  }
}

// Adds the errors of a thread's pairs at one offset. `corner` starts its first patch.
__device__ __forceinline__ void patch_errors(const SearchPass& pass, const NlmWeight& weight, const float* corner,
                                             int64_t shift, float (&errors)[kRows]) {
  float window[kRows];
  row_errors<kRows>(pass, corner, shift, weight.noise_floor, window);
  BPNP_NO_UNROLL
  for (int i = 0;; ++i) {
    BPNP_UNROLL
    for (int r = 0; r < kRows; ++r) errors[r] += pass.taps[i] * window[r];
    if (i + 1 == pass.job.taps()) break;
    if (pass.job.mode == NlmMode::kSlow) {  // it gives up on a pair between rows
      BPNP_UNROLL
      for (int r = 0; r < kRows; ++r) errors[r] = errors[r] > weight.cutoff ? INFINITY : errors[r];
    }
    BPNP_UNROLL
    for (int r = 1; r < kRows; ++r) window[r - 1] = window[r];
    row_errors<1>(pass, corner + pass.padded.offset(i + kRows, 0), shift, weight.noise_floor, window + kRows - 1);
  }
}

// The same for a box of a known, even size, in a third of the instructions.
template <int kTaps>
__device__ __forceinline__ void box_errors(const SearchPass& pass, const NlmWeight& weight, const float* corner,
                                           int64_t shift, float (&errors)[kRows]) {
  float squares[kRows + kTaps - 1];
  squared_differences(pass, corner, shift, weight.noise_floor, squares);
  BPNP_UNROLL
  for (int r = 0; r < kRows; ++r) {
    float two_columns = 0;
    BPNP_UNROLL
    for (int i = 0; i < kTaps; i += 2) two_columns += squares[r + i] + squares[r + i + 1];
    errors[r] = two_columns += __shfl_down_sync(0xffffffff, two_columns, 1);
    BPNP_UNROLL
    for (int j = 2; j < kTaps; j += 2) errors[r] += __shfl_down_sync(0xffffffff, two_columns, j);
  }
}

// The weights of a thread's pairs at one offset, but for the hat and the shares.
__device__ __forceinline__ void pair_weights(const SearchPass& pass, const NlmWeight& weight, const float* corner,
                                             int64_t shift, float (&weights)[kRows]) {
  const NlmMode mode = pass.job.mode;
  float errors[kRows] = {};
  if (mode == NlmMode::kFast && pass.job.patch == 5)
    box_errors<4>(pass, weight, corner, shift, errors);
  else if (mode == NlmMode::kFast && pass.job.patch == 7)
    box_errors<6>(pass, weight, corner, shift, errors);
  else
    patch_errors(pass, weight, corner, shift, errors);
  if (mode == NlmMode::kFast || mode == NlmMode::kSlow) {
    const float limit = mode == NlmMode::kFast ? weight.cutoff : weight.negligible;
    BPNP_UNROLL
    for (int r = 0; r < kRows; ++r) weights[r] = weight.approximate(errors[r], limit);
  } else {
    BPNP_UNROLL
    for (int r = 0; r < kRows; ++r) weights[r] = weight.exact(errors[r]);
  }
}

// Writes (x + change)·gain, or with no x just the change. x is read in its own type, with its offset.
__device__ __attribute__((noinline)) void write_pixel(const NlmJob& job, int64_t image, int channel, int y, int x,
                                                      float change) {
  const auto read = [&](const auto* plane) { return double(plane[y * job.x.row_stride + x * job.x.column_stride]); };
  const double value = job.x.channels ? (job.x.with_plane(image, channel, read) + change) * job.gain : change;
  job.out.with_plane(image, channel,
                     [&](auto* plane) { plane[y * job.out.row_stride + x * job.out.column_stride] = value; });
}

// A tile's part is kChannels of x's channels.
template <int kChannels>
__global__ void __launch_bounds__(kThreads) search(const __grid_constant__ SearchPass pass) {
  const NlmJob& job = pass.job;
  const Padded& padded = pass.padded;
  const bool guided = job.mode == NlmMode::kShares || job.mode == NlmMode::kSymmetric;
  const int lane = threadIdx.x % kWarp, reach = job.taps() - 1 - job.patch / 2;
  for (unsigned item = blockIdx.x; item < pass.tiling.items; item += gridDim.x) {
    const Tile tile = pass.tiling[item];
    const int top = tile.top + threadIdx.x / kWarp * kRows, column = tile.left + lane;
    if (top >= job.height) continue;
    const int first_channel = tile.part * kChannels, channels = at_most(job.x.channels - first_channel, kChannels);
    const int64_t centre = padded.offset(top + padded.margin, column + padded.margin), size = padded.plane_size();
    const float* corner = pass.guide + tile.image * job.guide.channels * size + centre - padded.offset(reach, reach);
    const float* x = pass.x + (tile.image * job.x.channels + first_channel) * size + centre;
    const float* shares = pass.shares ? pass.shares + tile.image * size + centre : nullptr;
    const NlmWeight weight(job, pass.first_image + tile.image);

    float own[kChannels][kRows], changes[kChannels][kRows] = {}, totals[kRows] = {};
    BPNP_UNROLL
    for (int i = 0; i < kChannels * kRows; ++i)
      own[i / kRows][i % kRows] = i / kRows < channels ? __ldg(x + i / kRows * size + padded.offset(i % kRows, 0)) : 0;
    for (int dy = -job.distance; dy <= job.distance; ++dy) {
      for (int dx = -job.distance; dx <= job.distance; ++dx) {
        const int64_t shift = padded.offset(dy, dx);
        float weights[kRows];
        pair_weights(pass, weight, corner, shift, weights);
        if (shares) {
          const float hat = guided ? job.hat(dy, dx) : 1.0f;
          BPNP_UNROLL
          for (int r = 0; r < kRows; ++r)
            weights[r] *= hat * fminf(__ldg(shares + padded.offset(r, 0)), __ldg(shares + shift + padded.offset(r, 0)));
        }
        BPNP_UNROLL
        for (int r = 0; r < kRows; ++r) totals[r] += weights[r];
        BPNP_UNROLL
        for (int c = 0; c < kChannels; ++c) {
          if (c >= channels) continue;
          BPNP_UNROLL
          for (int r = 0; r < kRows; ++r)
            changes[c][r] += weights[r] * (__ldg(x + c * size + shift + padded.offset(r, 0)) - own[c][r]);
        }
      }
    }

    if (lane >= pass.tiling.tile_width || column >= job.width) continue;
    BPNP_UNROLL
    for (int i = 0; i < kChannels * kRows; ++i) {
      const int c = i / kRows, r = i % kRows;
      const float sum = job.mode == NlmMode::kShares ? 1.0f : changes[c][r];
      if (top + r < job.height && first_channel + c < job.out.channels)
        write_pixel(job, pass.first_image + tile.image, first_channel + c, top + r, column,
                    job.mode == NlmMode::kSymmetric ? sum : sum / totals[r]);
    }
  }
}

}  // namespace

void nlm(const NlmJob& job, const Context& context) {
  check_sides(job.height, job.width);
  const Launcher launcher(context);
  const Padded padded(job);
  const int64_t widest = std::max(job.x.channels, job.guide.channels);
  const int64_t at_once = launcher.at_once(job.images, widest * padded.plane_size() * sizeof(float));
  const auto planes = [&](int64_t count) { return launcher.allocate<float>(at_once * count * padded.plane_size()); };
  float* guide = planes(job.guide.channels);
  float* x = job.mode == NlmMode::kSymmetric ? planes(job.x.channels) : guide;
  float* shares = job.mode == NlmMode::kFast ? nullptr : planes(1);
  const Pixels given_shares{
      const_cast<float*>(job.shares), PixelType::kFloat32, 1, job.height * job.width, 0, job.width, 1};

  for (int64_t first = 0; first < job.images; first += at_once) {
    const int images = std::min(at_once, job.images - first);
    const auto pad = [&](const Pixels& from, float* to) {
      const Tiling tiling(images, padded.rows, padded.pitch, kWarps * kRows, kWarp, from.channels);
      launcher.launch("pad_planes", pad_planes, {tiling.items, kThreads},
                      {from, first, job.height, job.width, to == shares, padded, tiling, to});
    };
    pad(job.guide, guide);
    if (x != guide) pad(job.x, x);
    if (shares) pad(given_shares, shares);

    const int shuffled_taps = std::min(job.taps(), kMostShuffledTaps), together = job.out.channels == 1 ? 1 : 3;
    const Tiling tiling(images, job.height, job.width, kWarps * kRows, kWarp + 1 - shuffled_taps,
                        ceil_div(job.out.channels, together));
    SearchPass pass{job, first, padded, tiling, x, guide, shares, shuffled_taps, {}};
    for (int i = 0; i < job.taps(); ++i) pass.taps[i] = job.tap(i);
    launcher.launch("nlm search", together == 1 ? search<1> : search<3>, {tiling.items, kThreads}, pass);
  }
}

}  // namespace bpnp::gpu
