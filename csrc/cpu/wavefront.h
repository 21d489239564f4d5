// The order in which a stack's stages go down a batch of images, and where their rows are kept.
//
// Stage 0 loads, stages 1 to L are the layers, and stage L + 1 stores. A row here is a row of tiles,
// counted through the whole batch. Each stage does a band of rows, one row behind the stage before
// it, so nothing is computed twice and only the band and two rows for each layer are in memory.
#pragma once

#include <algorithm>
#include <vector>

#include "common/conv_stack.h"

namespace bpnp {

class Wavefront {
 public:
  struct Step {
    int stage;
    int64_t begin, end;  // rows
  };

  Wavefront(const std::vector<ConvLayer>& layers, int64_t rows, int64_t rows_per_image, int64_t band)
      : rows_(rows), slabs_((layers.size() + 1) * rows) {
    const int last = layers.size() + 1;
    std::vector<int> last_reader(last);
    for (int stage = 1; stage <= last; ++stage) {
      last_reader[stage - 1] = stage;
      if (stage < last && layers[stage - 1].shortcut) last_reader[stage - layers[stage - 1].shortcut] = stage;
    }
    // A convolution also reads the rows above and below, except across the end of an image.
    const auto less_halo = [&](int64_t row) { return row % rows_per_image ? row - 1 : row; };

    std::vector<int64_t> done(last + 1), released(last);
    std::vector<int> free;
    while (done[last] < rows) {
      for (int stage = 0; stage <= last; ++stage) {
        const int64_t ready = stage == 0      ? std::min(rows, done[0] + band)
                              : stage == last ? done[stage - 1]
                                              : less_halo(done[stage - 1]);
        if (ready == done[stage]) continue;
        steps_.push_back({stage, done[stage], ready});
        for (int64_t row = done[stage]; stage < last && row < ready; ++row) {
          if (free.empty()) free.push_back(slab_count_++);
          slabs_[stage * rows + row] = free.back();
          free.pop_back();
        }
        done[stage] = ready;
        for (int source = 0; source < stage; ++source)
          while (released[source] < std::min(less_halo(done[source + 1]), done[last_reader[source]]))
            free.push_back(slab(source, released[source]++));
      }
    }
  }

  const std::vector<Step>& steps() const { return steps_; }
  int slab_count() const { return slab_count_; }

  // Which buffer holds a row of a stage's output.
  int slab(int stage, int64_t row) const { return slabs_[stage * rows_ + row]; }

 private:
  int64_t rows_;
  int slab_count_ = 0;
  std::vector<int> slabs_;
  std::vector<Step> steps_;
};

}  // namespace bpnp
