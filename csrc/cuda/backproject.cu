// The back-projection step with its residual, and other filters made from a transfer function.
//
// Three kernels, which move 28 bytes a pixel between them:
//   1. rows_forward takes each real row as a complex one of half the length, and untangles its half spectrum.
//   2. filter_columns takes a strip of columns forward, through the pointwise step and back. The last forward
//      butterfly, the step and the first inverse butterfly happen in registers.
//   3. rows_inverse is the first in reverse.
// A spectrum is [vertical frequency][horizontal frequency], both digit-reversed. Each row ends with the Nyquist
// frequency and zeros up to a 32-byte sector. Sizes with no plan get only `pointwise`, between the caller's FFTs.
// The residual is summed in one order, with no atomics.
#include "cuda/fft.cuh"
#include "cuda/launch.cuh"
#include "cuda/ptx.cuh"

namespace bpnp::gpu {
namespace {

constexpr int kWarps = kFftThreads / kWarp;
constexpr int kBlocksPerProcessor = 3;  // so that one computes while others wait for memory
constexpr int kSector = 4;              // complex values in 32 bytes
constexpr int kPointwiseChunk = 8 * kFftThreads;

int64_t pitch_of(int64_t width) { return round_up(width / 2 + 1, kSector); }

template <class T>
__device__ __forceinline__ T warp_sum(T value) {
  BPNP_UNROLL
  for (int distance = kWarp / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(0xffffffff, value, distance);
  return value;
}

// Each warp's part of the squared residual of one block's work.
__device__ __forceinline__ void store_energy(float* energies, int64_t item, float energy) {
  energy = warp_sum(energy);
  if (threadIdx.x % kWarp == 0) energies[item * kWarps + threadIdx.x / kWarp] = energy;
}

// The pointwise part of a job, for one plane.
struct PlaneFilter {
  __device__ __forceinline__ PlaneFilter(const SpectralJob& spectral_job, int64_t plane, int64_t size, int64_t origin)
      : job(spectral_job) {
    if (job.mode == SpectralMode::kSpectrum) return;
    transfer = reinterpret_cast<const float2*>(job.transfer) + job.transfer_of(plane) * size + origin;
    epsilon = job.epsilon[plane / job.channels];
    if (job.mode == SpectralMode::kFilter) return;
    observed = reinterpret_cast<const float2*>(job.observed) + plane * size + origin;
    eta = job.eta[plane / job.channels];
  }

  // Changes the values at first, first + stride, ... and returns their squared misfit.
  template <int kCount>
  __device__ __forceinline__ float apply(Value (&v)[kCount], int first, int stride) const {
    Value h[kCount], y[kCount];
    float energy = 0;
    BPNP_UNROLL
    for (int r = 0; r < kCount; ++r) h[r] = value_of(__ldg(transfer + (first + r * stride)));
    if (job.mode == SpectralMode::kStep) {
      BPNP_UNROLL
      for (int r = 0; r < kCount; ++r) y[r] = value_of(__ldg(observed + (first + r * stride)));
      BPNP_UNROLL
      for (int r = 0; r < kCount; ++r) v[r] = v[r] + step_correction(v[r], h[r], y[r], epsilon, eta, energy);
    } else {
      BPNP_UNROLL
      for (int r = 0; r < kCount; ++r) v[r] = filtered(v[r], h[r], epsilon, job.blur, job.power);
    }
    return energy;
  }

  const SpectralJob& job;
  const float2 *transfer = nullptr, *observed = nullptr;
  float epsilon = 0, eta = 0;
};

struct RowPass {
  static int shared_bytes(int length, int lanes) {
    return (length * (lanes | 1) + 2 * length + 1) * 8 + (length + 1) * 4;
  }

  FftPlan plan;  // of half the width
  int log_lanes;
  Divisor pitch;  // of a spectrum
  int64_t rows;
  const float2* from;
  float2* to;
  float scale;
};

// What links a real row's half spectrum X to the spectrum Z of its pairs. With a = Z[k] and b = conj(Z[-k]),
// 2·X[k] = a + b + t·(a - b), where t = -i·exp(-2πi·k/width). The same with conj(t) leads back.
struct RealRows : Lines {
  __device__ __forceinline__ explicit RealRows(const RowPass& pass)
      : Lines{pass.plan, shared_memory<float2>(), nullptr, pass.log_lanes, 1 << pass.log_lanes | 1} {
    const int length = plan.length;
    turns = twiddles + length;
    values = turns + length + 1;
    mirrors = reinterpret_cast<int*>(values + length * pitch);
    fill_twiddles();
    for (int column = threadIdx.x; column <= length; column += kFftThreads) {
      const int k = column == length ? length : plan.frequency_at(column);
      const float2 root = root_of_unity(k, 2 * length);
      turns[column] = {root.y, -root.x};
      mirrors[column] = k == 0 ? length : plan.position_of(length - k);
    }
  }

  static __device__ __forceinline__ float2 combine(float2 own, float2 mirrored, Value turn, float scale) {
    const Value a = value_of(own), b = conjugate(value_of(mirrored));
    return pair_of(scaled(a + b + turn * (a - b), scale));
  }

  float2* turns;
  int* mirrors;
};

__global__ void __launch_bounds__(kFftThreads, kBlocksPerProcessor) rows_forward(const __grid_constant__ RowPass pass) {
  RealRows lines(pass);
  const int length = pass.plan.length, pitch = pass.pitch.value, lanes = 1 << pass.log_lanes;
  for (int64_t row = int64_t{blockIdx.x} * lanes; row < pass.rows; row += gridDim.x * lanes) {
    lines.live = at_most(pass.rows - row, lanes);
    const float2* from = pass.from + row * length;
    float2* to = pass.to + row * pitch;
    __syncthreads();
    lines.forward<kAlongLines>([&](int lane, int position) { return __ldg(from + (lane * length + position)); },
                               pass.plan.last + 1);
    const auto wrapped = [&](int column) { return column == length ? 0 : column; };
    for (int i = threadIdx.x; i < lines.live * pitch; i += kFftThreads) {
      const int lane = pass.pitch.quotient(i), column = i - lane * pitch;
      to[i] = column > length
                  ? float2{0, 0}
                  : RealRows::combine(lines(lane, wrapped(column)), lines(lane, wrapped(lines.mirrors[column])),
                                      value_of(lines.turns[column]), pass.scale);
    }
  }
}

__global__ void __launch_bounds__(kFftThreads, kBlocksPerProcessor) rows_inverse(const __grid_constant__ RowPass pass) {
  constexpr int kInFlight = 8;
  RealRows lines(pass);
  const int length = pass.plan.length, pitch = pass.pitch.value, lanes = 1 << pass.log_lanes;
  for (int64_t row = int64_t{blockIdx.x} * lanes; row < pass.rows; row += gridDim.x * lanes) {
    lines.live = at_most(pass.rows - row, lanes);
    const float2* from = pass.from + row * pitch;
    float2* to = pass.to + row * length;
    const int count = lines.live * pitch;
    __syncthreads();
    for (int first = threadIdx.x; first < count; first += kInFlight * kFftThreads) {
      float2 own[kInFlight], mirrored[kInFlight];
      BPNP_UNROLL
      for (int n = 0; n < kInFlight; ++n) {
        const int i = min(first + n * kFftThreads, count - 1), start = pass.pitch.quotient(i) * pitch;
        own[n] = __ldg(from + i);
        mirrored[n] = __ldg(from + (start + lines.mirrors[min(i - start, length)]));
      }
      BPNP_UNROLL
      for (int n = 0; n < kInFlight; ++n) {
        const int i = first + n * kFftThreads, lane = pass.pitch.quotient(i), column = i - lane * pitch;
        if (i < count && column < length)
          lines(lane, column) =
              RealRows::combine(own[n], mirrored[n], conjugate(value_of(lines.turns[column])), pass.scale);
      }
    }
    lines.inverse<kAlongLines>([&](int lane, int position) -> float2& { return to[lane * length + position]; },
                               pass.plan.last + 1);
  }
}

struct ColumnPass {
  static int shared_bytes(int length, int lanes) { return length * (lanes + 1) * 8; }

  SpectralJob job;
  FftPlan plan;
  int log_lanes, pitch, strips;
  int64_t first_plane;
  int items;        // planes × strips
  float2* spectra;  // of these planes, changed in place
  float* energies;  // of all planes
};

__global__ void __launch_bounds__(kFftThreads, kBlocksPerProcessor)
    filter_columns(const __grid_constant__ ColumnPass pass) {
  const FftPlan& plan = pass.plan;
  const int pitch = pass.pitch, lanes = 1 << pass.log_lanes;
  const int64_t size = plan.length * pitch;
  Lines lines{plan, shared_memory<float2>(), shared_memory<float2>() + plan.length, pass.log_lanes, lanes};
  lines.fill_twiddles();
  for (int item = blockIdx.x; item < pass.items; item += gridDim.x) {
    const int plane = item / pass.strips, column = item % pass.strips * lanes;
    const PlaneFilter filter(pass.job, pass.first_plane + plane, size, column);
    float2* strip = pass.spectra + plane * size + column;
    const auto global = [&](int lane, int position) -> float2& { return strip[position * pitch + lane]; };
    lines.live = min(pitch - column, lanes);
    // The butterflies fetch the strip and y in several rounds. This way only the first waits for memory.
    for (int i = kSector * threadIdx.x; i < plan.length * lanes; i += kSector * kFftThreads) {
      const int lane = i & (lanes - 1), offset = (i >> pass.log_lanes) * pitch + lane;
      if (lane >= lines.live) continue;
      prefetch(strip + offset);
      if (filter.observed) prefetch(filter.observed + offset);
    }
    __syncthreads();
    lines.forward<kAcrossLines>(global, plan.last);

    float energy = 0;
    lines.for_each_butterfly<kAcrossLines>(plan.stages[plan.last], [&](auto radix, int lane, int first, int) {
      constexpr int kRadix = decltype(radix)::value;
      Value v[kRadix];
      BPNP_UNROLL
      for (int r = 0; r < kRadix; ++r) v[r] = value_of(lines(lane, first + r));
      dft(v);
      if (pass.job.mode == SpectralMode::kSpectrum) {
        BPNP_UNROLL
        for (int r = 0; r < kRadix; ++r) global(lane, first + r) = pair_of(v[r]);
        return;
      }
      energy += filter.apply(v, first * pitch + lane, pitch) * multiplicity(column + lane, pass.job.width);
      inverse_dft(v);
      BPNP_UNROLL
      for (int r = 0; r < kRadix; ++r) lines(lane, first + r) = pair_of(v[r]);
    });
    if (pass.job.mode == SpectralMode::kSpectrum) continue;
    if (pass.energies) store_energy(pass.energies, pass.first_plane * pass.strips + item, energy);
    lines.inverse<kAcrossLines>(global, plan.last);
  }
}

struct PointwisePass {
  SpectralJob job;
  int64_t chunks;  // in a plane
  float* energies;
  float scale;
};

__global__ void __launch_bounds__(kFftThreads) pointwise(const __grid_constant__ PointwisePass pass) {
  const SpectralJob& job = pass.job;
  const int64_t columns = job.width / 2 + 1, size = job.height * columns;
  for (int64_t item = blockIdx.x; item < job.images * job.channels * pass.chunks; item += gridDim.x) {
    const int64_t plane = item / pass.chunks, origin = item % pass.chunks * kPointwiseChunk;
    const PlaneFilter filter(job, plane, size, origin);
    const float2* from = reinterpret_cast<const float2*>(job.x) + plane * size + origin;
    float2* to = reinterpret_cast<float2*>(job.out) + plane * size + origin;
    const uint32_t first_column = origin % columns;
    float energy = 0;
    for (int i = threadIdx.x; i < at_most(size - origin, kPointwiseChunk); i += kFftThreads) {
      Value v[1] = {value_of(from[i])};
      energy += filter.apply(v, i, 0) * multiplicity((first_column + i) % uint32_t(columns), job.width);
      to[i] = pair_of(scaled(v[0], pass.scale));
    }
    if (pass.energies) store_energy(pass.energies, item, energy);
  }
}

struct ResidualSum {
  const float* energies;
  int64_t images, parts, pixels;
  float* residual;
};

// A block is one warp.
__global__ void __launch_bounds__(kWarp) sum_residuals(const __grid_constant__ ResidualSum sum) {
  for (int64_t image = blockIdx.x; image < sum.images; image += gridDim.x) {
    double energy = 0;
    for (int64_t i = threadIdx.x; i < sum.parts; i += kWarp) energy += sum.energies[image * sum.parts + i];
    energy = warp_sum(energy);
    if (threadIdx.x == 0) sum.residual[image] = sqrt(energy / sum.pixels);
  }
}

// Runs launch(energies), where each plane is `items` blocks' work, and then sums the residuals if the job has any.
template <class Launch>
void with_residuals(const SpectralJob& job, const Launcher& launcher, int64_t items, Launch launch) {
  if (job.mode != SpectralMode::kStep) return launch(nullptr);
  const int64_t parts = job.channels * items * kWarps;
  float* energies = launcher.allocate<float>(job.images * parts);
  launch(energies);
  launcher.launch("sum_residuals", sum_residuals, {job.images, kWarp},
                  {energies, job.images, parts, job.height * job.width, job.residual});
}

// As many lanes as leave room for several blocks, and a whole sector's worth wherever that fits at all.
template <class Pass>
int log_lanes_for(int length, const Launcher& launcher) {
  const int wanted = launcher.tuning.fft_lanes;
  for (int log_lanes = 4; log_lanes > 0; --log_lanes) {
    const int lanes = 1 << log_lanes, blocks = wanted || lanes <= kSector ? 1 : kBlocksPerProcessor;
    // The driver keeps 1 KB for each block, and the limit allows for one.
    const bool fits = blocks * (Pass::shared_bytes(length, lanes) + 1024) <= launcher.shared_limit + 1024;
    if (fits && (!wanted || lanes <= wanted)) return log_lanes;
  }
  return 0;
}

float inverse_scale(const SpectralJob& job) { return 1.0 / double(job.height * job.width); }

}  // namespace

// The same on every device, so that a spectrum's layout is too.
bool has_fft(int64_t height, int64_t width) {
  return width % 2 == 0 && !FftPlan::radices(height).empty() && !FftPlan::radices(width / 2).empty() &&
         ColumnPass::shared_bytes(height, 2) <= kLeastSharedBytes &&
         RowPass::shared_bytes(width / 2, 1) <= kLeastSharedBytes;
}

std::array<int64_t, 4> spectrum_shape(int64_t height, int64_t width) {
  return {height, has_fft(height, width) ? pitch_of(width) : width / 2 + 1, 2, 1};
}

void spectral(const SpectralJob& job, const Context& context) {
  const Launcher launcher(context);
  const int height = job.height, pairs = job.width / 2, pitch = pitch_of(job.width);
  const int row_log = log_lanes_for<RowPass>(pairs, launcher), column_log = log_lanes_for<ColumnPass>(height, launcher);
  const int strips = ceil_div(pitch, 1 << column_log);
  const FftPlan across(pairs), down(height);
  const int64_t planes = job.images * job.channels, size = height * pitch;
  const int64_t at_once = launcher.at_once(planes, size * sizeof(float2));
  const float2* x = reinterpret_cast<const float2*>(job.x);
  float2* out = reinterpret_cast<float2*>(job.out);
  float2* workspace = job.mode == SpectralMode::kSpectrum ? nullptr : launcher.allocate<float2>(at_once * size);

  with_residuals(job, launcher, strips, [&](float* energies) {
    for (int64_t first = 0; first < planes; first += at_once) {
      const int64_t count = std::min(at_once, planes - first), rows = count * height, origin = first * height * pairs;
      const Grid row_grid{ceil_div(rows, 1 << row_log), kFftThreads, RowPass::shared_bytes(pairs, 1 << row_log)};
      const Grid column_grid{count * strips, kFftThreads, ColumnPass::shared_bytes(height, 1 << column_log)};
      float2* spectra = workspace ? workspace : out + first * size;
      launcher.launch("rows_forward", rows_forward, row_grid,
                      {across, row_log, Divisor(pitch), rows, x + origin, spectra, 0.5f});
      launcher.launch("filter_columns", filter_columns, column_grid,
                      {job, down, column_log, pitch, strips, first, int(count * strips), spectra, energies});
      if (workspace)
        launcher.launch("rows_inverse", rows_inverse, row_grid,
                        {across, row_log, Divisor(pitch), rows, spectra, out + origin, inverse_scale(job)});
    }
  });
}

void spectral_pointwise(const SpectralJob& job, const Context& context) {
  check_sides(job.height, job.width);
  const Launcher launcher(context);
  const int64_t chunks = ceil_div(job.height * (job.width / 2 + 1), kPointwiseChunk);
  with_residuals(job, launcher, chunks, [&](float* energies) {
    launcher.launch("pointwise", pointwise, {job.images * job.channels * chunks, kFftThreads},
                    {job, chunks, energies, inverse_scale(job)});
  });
}

}  // namespace bpnp::gpu
