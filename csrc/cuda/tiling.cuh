// Numbers the tiles of a batch, for persistent blocks to stride over.
#pragma once

#include <cuda_runtime.h>

#include "common/portable.h"

namespace bpnp::gpu {

struct Tile {
  int image, top, left, part;
};

// A tile may have several parts, each with some of the channels. They are neighbours, so that they share it in L2.
struct Tiling {
  Tiling(int images, int image_height, int image_width, int rows, int columns, int tile_parts = 1)
      : height(image_height),
        width(image_width),
        tile_height(rows),
        tile_width(columns),
        down(ceil_div(height, rows)),
        across(ceil_div(width, columns)),
        parts(tile_parts),
        items(images * down * across * parts) {}

  __device__ __forceinline__ Tile operator[](unsigned item) const {
    const unsigned tile = item / parts, row = tile / across;
    return {int(row / down), int(row % down * tile_height), int(tile % across * tile_width), int(item % parts)};
  }

  int height, width, tile_height, tile_width;
  unsigned down, across, parts, items;
};

}  // namespace bpnp::gpu
