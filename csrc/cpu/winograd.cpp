// For a block of tiles: V = BᵀdB; one GEMM M = V·U at each of the 36 positions; Y = AᵀMA, then the
// bias, the shortcut and the LeakyReLU on the way out. The interpolation points are 0, ±1, ±2 and ∞.
//
// The scratch has 37 slots of [tile][channel]. V of position p is in slot p + 1 and M goes to slot p,
// whose V has just been read and is still in L1. So a block and a 64×64 layer's U share a 1 MB L2.
// U is [position][panel of output channels][input channel][channel in the panel].
#include "cpu/winograd.h"

#include <algorithm>
#include <atomic>

#include "cpu/kernels.h"

namespace bpnp::BPNP_ISA {
namespace {

// The GEMM's register tile is kRows tiles by one panel; a narrower last panel takes twice the rows.
constexpr int kPanelVectors = kRegisters / 8, kPanel = kPanelVectors * kLanes, kRows = 6;
constexpr int kCacheLine = 16;  // floats

int64_t transformed_size(int inputs, int outputs) { return int64_t{kPositions} * inputs * pitch_of(outputs); }

BPNP_INLINE void filter_transform(Vec a, Vec b, Vec c, Vec (&u)[kWindow]) {
  const Vec near = (a + c) * (-1.0f / 6), far = a * (1.0f / 24) + c * (1.0f / 6);
  u[0] = a * 0.25f;
  u[1] = near - b * (1.0f / 6);
  u[2] = near + b * (1.0f / 6);
  u[3] = far + b * (1.0f / 12);
  u[4] = far - b * (1.0f / 12);
  u[5] = c;
}

BPNP_INLINE void input_transform(const Vec (&d)[kWindow], Vec (&v)[kWindow]) {
  const Vec even_near = d[4] - 4.0f * d[2], odd_near = d[3] - 4.0f * d[1];
  const Vec even_far = d[4] - d[2], odd_far = d[3] - d[1];
  v[0] = 4.0f * (d[0] - d[2]) + even_far;
  v[1] = even_near + odd_near;
  v[2] = even_near - odd_near;
  v[3] = even_far + 2.0f * odd_far;
  v[4] = even_far - 2.0f * odd_far;
  v[5] = (d[5] - d[3]) - 4.0f * odd_far;
}

BPNP_INLINE void output_transform(const Vec (&m)[kWindow], Vec (&y)[kTile]) {
  const Vec even_near = m[1] + m[2], odd_near = m[1] - m[2], even_far = m[3] + m[4], odd_far = m[3] - m[4];
  y[0] = m[0] + even_near + even_far;
  y[1] = odd_near + 2.0f * odd_far;
  y[2] = even_near + 4.0f * even_far;
  y[3] = odd_near + 8.0f * odd_far + m[5];
}

// m[tiles][Vectors·kLanes] = v[tiles][depth] · u, rounded up to whole register tiles.
template <int Vectors>
void multiply_panel(const float* v, int64_t v_pitch, const float* u, int depth, float* m, int64_t m_pitch, int tiles) {
  constexpr int Rows = 2 * Vectors <= kPanelVectors ? 2 * kRows : kRows;
  const float* next = u + depth * Vectors * kLanes;  // the next panel, fetched while this one is in use
  for (int tile = 0; tile < tiles; tile += Rows, v += Rows * v_pitch, m += Rows * m_pitch) {
    Vec sums[Rows][Vectors] = {};
    for (int k = 0; k < depth; ++k) {
      Vec weights[Vectors];
      BPNP_UNROLL
      for (int j = 0; j < Vectors; ++j) weights[j] = load(u + (k * Vectors + j) * kLanes);
      __builtin_prefetch(next);
      next += kCacheLine;
      BPNP_UNROLL
      for (int i = 0; i < Rows; ++i) {
        BPNP_UNROLL
        for (int j = 0; j < Vectors; ++j) sums[i][j] += v[i * v_pitch + k] * weights[j];
      }
    }
    BPNP_UNROLL
    for (int i = 0; i < Rows; ++i) {
      BPNP_UNROLL
      for (int j = 0; j < Vectors; ++j) store(m + i * m_pitch + j * kLanes, sums[i][j]);
    }
  }
}

template <int Vectors = kPanelVectors, class... Arguments>
BPNP_INLINE void multiply_any_panel(int vectors, Arguments... arguments) {
  if (vectors >= Vectors) return multiply_panel<Vectors>(arguments...);
  if constexpr (Vectors > 1) multiply_any_panel<Vectors - 1>(vectors, arguments...);
}

std::vector<float> padded(const float* values, int count, float otherwise) {
  std::vector<float> result(pitch_of(count));
  for (int i = 0; i < count; ++i) result[i] = values ? values[i] : otherwise;
  return result;
}

}  // namespace

// U, then a copy of the weights that it came from. All zeros is a valid state.
int64_t packed_size(int inputs, int outputs) {
  return transformed_size(inputs, outputs) + int64_t{9} * inputs * outputs;
}

Winograd::Winograd(const ConvLayer& layer)
    : layer_(layer),
      input_pitch_(pitch_of(layer.inputs)),
      output_pitch_(pitch_of(layer.outputs)),
      // A wide layer's U comes from L3 or memory, so more tiles should share each pass over it.
      block_tiles_(int64_t{layer.inputs} * layer.outputs > 96 * 96 ? kMostBlockTiles : kMostBlockTiles / 2),
      // The extra line spreads a tile's 36 positions over the cache sets.
      slot_size_(int64_t{block_tiles_} * std::max(input_pitch_, output_pitch_) + kCacheLine),
      bias_(padded(layer.bias, layer.outputs, 0)),
      scale_(padded(layer.scale, layer.outputs, 1)) {}

void Winograd::refresh() const {
  const int64_t inputs = layer_.inputs, outputs = layer_.outputs;
  const size_t bytes = 9 * inputs * outputs * sizeof(float);
  float* source = layer_.packed + transformed_size(inputs, outputs);
  if (std::memcmp(source, layer_.weight, bytes) == 0) return std::atomic_thread_fence(std::memory_order_acquire);

  for (int64_t input = 0; input < inputs; ++input) {
    for (int64_t first = 0; first < outputs; first += kLanes) {
      Vec g[9] = {}, columns[3][kWindow], u[kWindow];
      for (int lane = 0; lane < std::min<int64_t>(kLanes, outputs - first); ++lane)
        for (int tap = 0; tap < 9; ++tap) g[tap][lane] = layer_.weight[((first + lane) * inputs + input) * 9 + tap];
      const int64_t panel = first / kPanel * kPanel, panel_width = std::min<int64_t>(kPanel, output_pitch_ - panel);
      float* to = layer_.packed + panel * inputs + input * panel_width + first - panel;
      for (int j = 0; j < 3; ++j) filter_transform(g[j], g[3 + j], g[6 + j], columns[j]);
      for (int i = 0; i < kWindow; ++i) {
        filter_transform(columns[0][i], columns[1][i], columns[2][i], u);
        for (int j = 0; j < kWindow; ++j) store(to + (i * kWindow + j) * inputs * output_pitch_, u[j]);
      }
    }
  }
  // The copy comes last: another caller that finds it equal may use U at once.
  std::atomic_thread_fence(std::memory_order_release);
  std::memcpy(source, layer_.weight, bytes);
}

void Winograd::transform_input(const TileRun& run, float* to) const {
  const int64_t pitch = input_pitch_, slot = slot_size_;
  for (int tile = 0; tile < run.tiles; ++tile) {
    for (int64_t channel = 0; channel < pitch; channel += kLanes) {
      Vec columns[kWindow][kWindow], d[kWindow], v[kWindow];
      BPNP_UNROLL
      for (int j = 0; j < kWindow; ++j) {
        BPNP_UNROLL
        for (int i = 0; i < kWindow; ++i) d[i] = load(run.input[i] + (tile * kTile + j) * pitch + channel);
        if (j >=
            kWindow - kTile) {  // the next tile's new columns come from L3, in an order that hardware does not predict
          BPNP_UNROLL
          for (int i = 0; i < kWindow; ++i)
            __builtin_prefetch(run.input[i] + ((tile + 1) * kTile + j) * pitch + channel);
        }
        input_transform(d, columns[j]);
      }
      float* position = to + tile * pitch + channel;
      BPNP_UNROLL
      for (int i = 0; i < kWindow; ++i) {
        BPNP_UNROLL
        for (int j = 0; j < kWindow; ++j) d[j] = columns[j][i];
        input_transform(d, v);
        BPNP_UNROLL
        for (int j = 0; j < kWindow; ++j, position += slot) store(position, v[j]);
      }
    }
  }
}

void Winograd::multiply(int tiles, float* scratch) const {
  const int64_t depth = layer_.inputs;
  for (int position = 0; position < kPositions; ++position) {
    const float* u = layer_.packed + position * depth * output_pitch_;
    float* m = scratch + position * slot_size_;
    for (int panel = 0; panel < output_pitch_; panel += kPanel)
      multiply_any_panel((output_pitch_ - panel) / kLanes, m + slot_size_, input_pitch_, u + panel * depth, depth,
                         m + panel, output_pitch_, tiles);
  }
}

void Winograd::transform_output(const TileRun& run, const float* from) const {
  const int64_t pitch = output_pitch_, slot = slot_size_, stride = run.output_stride;
  const float slope = layer_.slope;
  for (int tile = 0; tile < run.tiles; ++tile) {
    for (int64_t channel = 0; channel < pitch; channel += kLanes) {
      Vec rows[kWindow][kTile], m[kWindow], y[kTile];
      const float* position = from + tile * pitch + channel;
      BPNP_UNROLL
      for (int i = 0; i < kWindow; ++i) {
        BPNP_UNROLL
        for (int j = 0; j < kWindow; ++j, position += slot) m[j] = load(position);
        output_transform(m, rows[i]);
      }
      const Vec bias = load(&bias_[channel]), scale = load(&scale_[channel]);
      BPNP_UNROLL
      for (int j = 0; j < kTile; ++j) {
        BPNP_UNROLL
        for (int i = 0; i < kWindow; ++i) m[i] = rows[i][j];
        output_transform(m, y);
        BPNP_UNROLL
        for (int i = 0; i < kTile; ++i) {
          const int64_t at = i * stride + (tile * kTile + j) * pitch + channel;
          Vec value = y[i] * scale + bias;
          if (run.shortcut) value += load(run.shortcut + at);
          if (run.shortcut) __builtin_prefetch(run.shortcut + at + kTile * pitch);
          __builtin_prefetch(run.output + at + kTile * pitch, 1);
          store(run.output + at, leaky_relu(value, slope));
        }
      }
    }
  }
}

void Winograd::convolve(const TileRun* runs, int count, float* scratch) const {
  int tiles = 0;
  for (int i = 0; i < count; tiles += runs[i++].tiles)
    transform_input(runs[i], scratch + slot_size_ + tiles * input_pitch_);
  multiply(tiles, scratch);
  tiles = 0;
  for (int i = 0; i < count; tiles += runs[i++].tiles) transform_output(runs[i], scratch + tiles * output_pitch_);
}

}  // namespace bpnp::BPNP_ISA
