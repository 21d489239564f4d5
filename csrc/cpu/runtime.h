// Threads and scratch memory, for every CPU kernel.
#pragma once

#include <cstdint>
#include <memory>

#ifdef _OPENMP
#include <omp.h>
#endif

namespace bpnp {

inline int thread_index() {
#ifdef _OPENMP
  return omp_get_thread_num();
#else
  return 0;
#endif
}

// Asks for huge pages under a large fresh buffer: faulting it in 4 KB at a time costs more than an FFT of it.
void prefer_huge_pages(float* data, int64_t count);

// Uninitialised floats, aligned to a cache line. A thread keeps its last block for its next call,
// unless that is very large, so repeated calls touch no new pages.
class Scratch {
 public:
  explicit Scratch(int64_t count);
  ~Scratch();
  float* data() const;

 private:
  struct Block;
  static std::unique_ptr<Block>& kept();
  std::unique_ptr<Block> block_;
};

}  // namespace bpnp
