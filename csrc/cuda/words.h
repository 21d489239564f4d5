#pragma once

#include <cstdint>

namespace bpnp::gpu {

// Sixteen bytes: the widest access, a row of one of ldmatrix's matrices, and a thread's share of four of them.
struct alignas(16) Words {
  uint32_t word[4];
};

}  // namespace bpnp::gpu
