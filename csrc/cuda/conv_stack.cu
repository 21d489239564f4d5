// A stack of 3×3 layers: one launch packs the weights, one gathers the input, and each layer is one more.
//
// Weights are packed on every call, so no change to them can be missed. A first layer may see values in the thousands
// on an offset that its filters cancel, which eleven bits cannot hold. So it gets each input three times, as
// (high, low, high) against weights (high, high, low). conv_layer.cuh has the layouts and the layers' kernel.
#include "cuda/conv_layer.cuh"

namespace bpnp::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kGatherWidth = 8;  // a warp reads whole sectors whether or not the picture is transposed

// How one layer's operands are laid out.
struct LayerShape {
  const float* weight;
  int inputs, outputs;
  int copies;  // of the inputs: 1 or 3
  int groups, parts;
  ColumnOrder order;
  int64_t first_word;  // of its packed weights

  BPNP_INLINE int64_t words() const { return int64_t{parts} * (groups / 2) * order.words_per_step(); }
};

struct PackPass {
  static constexpr int kMostLayers = 32;
  LayerShape layers[kMostLayers];
  Words* packed;
  Overflow overflow;
};

template <class Math>
__global__ void __launch_bounds__(kThreads) pack_weights(const __grid_constant__ PackPass pass) {
  if (pass.overflow.nothing_to_do()) return;
  const LayerShape& layer = pass.layers[blockIdx.y];
  const int columns = layer.order.columns, steps = layer.groups / 2;
  for (int index = blockIdx.x * kThreads + threadIdx.x; index < layer.words(); index += gridDim.x * kThreads) {
    const int row = index / columns, tap = row / 2 % kTaps, step = row / (2 * kTaps);
    const int output = step / steps * columns + layer.order.channel(index % columns);
    float v[Math::kChannels];
    BPNP_UNROLL
    for (int i = 0; i < Math::kChannels; ++i) {
      const int slot = (step % steps * 2 + row % 2) * Math::kChannels + i, copy = slot / layer.inputs;
      const bool used = output < layer.outputs && copy < layer.copies;
      const float weight =
          used ? layer.weight[(int64_t{output} * layer.inputs + slot % layer.inputs) * kTaps + tap] : 0;
      v[i] = Math::rounded(copy == 2 ? weight - Math::rounded(weight) : weight);
    }
    pass.packed[layer.first_word + index] = Math::pack(v);
  }
}

struct GatherPass {
  Picture picture;
  Tiling tiling;
  int inputs, copies;
  Activations to;
  Overflow overflow;
};

// A block keeps to one group, so that it works out only once where its channels are.
template <class Math>
__global__ void __launch_bounds__(kThreads) gather_input(const __grid_constant__ GatherPass pass) {
  if (pass.overflow.nothing_to_do()) return;
  const Picture& picture = pass.picture;
  const TurnedView& view = picture.x_view;
  struct {
    int copy, channel, row, column;
  } slots[Math::kChannels];
  BPNP_UNROLL
  for (int i = 0; i < Math::kChannels; ++i) {
    const int slot = blockIdx.y * Math::kChannels + i, c = slot % pass.inputs;
    slots[i] = {slot / pass.inputs, view.channel(c), int(view.row(c, 0)), int(view.column(c, 0))};
  }
  for (unsigned item = blockIdx.x; item < pass.tiling.items; item += gridDim.x) {
    const Tile tile = pass.tiling[item];
    const int y = tile.top + threadIdx.x / kGatherWidth, x = tile.left + threadIdx.x % kGatherWidth;
    if (y >= pass.tiling.height || x >= pass.tiling.width || pass.overflow.skips(tile.image)) continue;
    const float level = picture.level ? __ldg(picture.level + tile.image) : 1.0f;
    float v[Math::kChannels];
    BPNP_UNROLL
    for (int i = 0; i < Math::kChannels; ++i)
      v[i] = picture.read(tile.image, slots[i].channel, y * view.shuffle + slots[i].row,
                          x * view.shuffle + slots[i].column);
    BPNP_UNROLL
    for (int i = 0; i < Math::kChannels; ++i) {
      if (picture.level) v[i] /= level;
      if (slots[i].copy == 1) v[i] -= Math::rounded(v[i]);
      if (slots[i].copy >= pass.copies) v[i] = 0;
    }
    *pass.to.at(pass.tiling, tile.image, blockIdx.y, y, x) = Math::pack(v);
  }
}

template <class Math>
std::vector<LayerShape> shapes_of(const ConvStackJob& job) {
  std::vector<LayerShape> shapes;
  for (const ConvLayer& layer : job.layers) {
    // A wide input with no level is some other network's activations, and as coarse as ours.
    const int copies = Math::kCoarse && shapes.empty() && (job.level || layer.inputs <= 16) ? 3 : 1;
    const ColumnOrder order = column_order<Math>(&layer == &job.layers.back());
    const int groups = round_up(ceil_div(copies * layer.inputs, Math::kChannels), 2);
    const int64_t first_word = shapes.empty() ? 0 : shapes.back().first_word + shapes.back().words();
    shapes.push_back({layer.weight, layer.inputs, layer.outputs, copies, groups,
                      int(ceil_div(layer.outputs, order.columns)), order, first_word});
  }
  return shapes;
}

// Which buffer holds each layer's input. One is used again once no later shortcut reads it.
std::vector<size_t> assign_buffers(const std::vector<ConvLayer>& layers) {
  std::vector<size_t> last_reader(layers.size()), busy_until, assigned;
  for (size_t i = 0; i < layers.size(); ++i) last_reader[i] = last_reader[i + 1 - std::max(layers[i].shortcut, 1)] = i;
  for (size_t i = 0; i < layers.size(); ++i) {
    size_t buffer = 0;  // layer i - 1 writes it
    while (buffer < busy_until.size() && busy_until[buffer] + 1 >= i) ++buffer;
    busy_until.resize(std::max(busy_until.size(), buffer + 1));
    busy_until[buffer] = last_reader[i];
    assigned.push_back(buffer);
  }
  return assigned;
}

class Stack {
 public:
  Stack(const ConvStackJob& job, const Context& context)
      : job_(job),
        launcher_(context),
        height_(ceil_div(job.input_view().height, job.shuffle)),
        width_(ceil_div(job.input_view().width, job.shuffle)) {}

  // Each of Maths runs on each part of the batch in turn, in the same workspace.
  template <class... Maths>
  void run() {
    int64_t groups = 0, packed_words = 0;
    for (const auto& shapes : {shapes_of<Maths>(job_)...}) {
      packed_words = std::max(packed_words, shapes.back().first_word + shapes.back().words());
      for (const LayerShape& shape : shapes) groups = std::max<int64_t>(groups, shape.groups);
    }
    const int64_t image_words = groups * height_ * width_;
    const int64_t at_once = launcher_.at_once(job_.images, image_words * sizeof(Words));
    packed_ = launcher_.allocate<Words>(packed_words);
    std::vector<Words*> buffers;
    for (const size_t buffer : assign_buffers(job_.layers)) {
      if (buffer == buffers.size()) buffers.push_back(launcher_.allocate<Words>(at_once * image_words));
      inputs_.push_back(buffers[buffer]);
    }
    int* marks = sizeof...(Maths) > 1 ? launcher_.allocate<int>(1 + at_once) : nullptr;
    for (int64_t first = 0; first < job_.images; first += at_once) {
      if (marks) launcher_.zero(marks, (1 + at_once) * sizeof(int));
      int runs = 0;
      (run_part<Maths>(first, std::min(at_once, job_.images - first), {marks, runs++ > 0}), ...);
    }
  }

 private:
  template <class Math>
  void run_part(int64_t first, int images, Overflow overflow) const {
    const std::vector<LayerShape> shapes = shapes_of<Math>(job_);
    const int depth = shapes.size();
    for (int i = 0; i < depth; i += PackPass::kMostLayers) {
      PackPass pass{{}, packed_, overflow};
      const int count = std::min(depth - i, int{PackPass::kMostLayers});
      int64_t words = 0;
      for (int j = 0; j < count; ++j) words = std::max(words, (pass.layers[j] = shapes[i + j]).words());
      launcher_.launch("pack_weights", pack_weights<Math>, {ceil_div(words, kThreads), kThreads, 0, count}, pass);
    }

    const TurnedView x_view = job_.input_view(), out_view = job_.output_view();
    const Picture picture{job_.x + first * x_view.image_stride,
                          job_.level ? job_.level + first : nullptr,
                          job_.out + first * out_view.image_stride,
                          x_view,
                          out_view,
                          job_.skip,
                          job_.clamp};
    const auto input_of = [&](int i) { return i < depth ? Activations{inputs_[i], shapes[i].groups} : Activations{}; };
    const Tiling gathered(images, height_, width_, kThreads / kGatherWidth, kGatherWidth);
    launcher_.launch("gather_input", gather_input<Math>, {gathered.items, kThreads, 0, shapes[0].groups},
                     {picture, gathered, shapes[0].inputs, shapes[0].copies, input_of(0), overflow});

    for (int i = 0; i < depth; ++i) {
      const ConvLayer& layer = job_.layers[i];
      const LayerShape& shape = shapes[i];
      const auto tiling = [&](int warps) {
        return Tiling(images, height_, width_, warps * kRowsPerWarp, kTileWidth, shape.parts);
      };
      // Four warps are one for each tensor core.
      const Tuning& tuning = launcher_.tuning;
      const bool few_tiles = tiling(kMostWarps).items < unsigned(launcher_.processors);
      const int warps = tuning.conv_warps ? tuning.conv_warps : few_tiles ? 4 : kMostWarps;
      const Tiling tiles = tiling(warps);
      const int stage_bytes = stage_words(tiles, shape.order) * sizeof(Words);
      const int wanted = tuning.conv_stages ? tuning.conv_stages : kMostStages;
      const int stages = std::clamp(std::min(wanted, launcher_.shared_limit / stage_bytes), 2, kMostStages);
      const bool weights_fit = shape.parts == 1 && stages % (shape.groups / 2) == 0;
      const LayerPass pass{layer,
                           tiles,
                           stages,
                           weights_fit,
                           job_.replicate && i == 0,
                           packed_ + shape.first_word,
                           input_of(i),
                           input_of(i + 1 - layer.shortcut),
                           input_of(i + 1),
                           picture,
                           overflow};
      launcher_.launch("conv_layer", i + 1 < depth ? conv_layer<Math, false> : conv_layer<Math, true>,
                       {tiles.items, warps * kWarp, stages * stage_bytes}, pass);
    }
  }

  const ConvStackJob& job_;
  const Launcher launcher_;
  const int height_, width_;  // as the layers see them
  Words* packed_ = nullptr;
  std::vector<Words*> inputs_;
};

}  // namespace

void conv_stack(const ConvStackJob& job, const Context& context) {
  check_sides(job.height, job.width);
  Stack stack(job, context);
  switch (job.precision) {
    case Precision::kFloat32:
      return stack.run<Float32>();
    case Precision::kTf32:
      return stack.run<Tf32>();
    case Precision::kReduced:
      return stack.run<Float16, Float32>();
  }
}

}  // namespace bpnp::gpu
