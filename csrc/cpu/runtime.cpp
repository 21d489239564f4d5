#include "cpu/runtime.h"

#include <sys/mman.h>

#include <new>

namespace bpnp {
namespace {

constexpr std::align_val_t kCacheLine{64};

#ifdef BPNP_SANITIZE
constexpr int64_t kMostKept = -1;  // a block of the exact size lets the sanitizer see overruns
#else
constexpr int64_t kMostKept = int64_t{32} << 20;  // floats
#endif

}  // namespace

void prefer_huge_pages([[maybe_unused]] float* data, [[maybe_unused]] int64_t count) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  const uintptr_t begin = (reinterpret_cast<uintptr_t>(data) + kHugePage - 1) & ~(kHugePage - 1);
  const uintptr_t end = reinterpret_cast<uintptr_t>(data + count) & ~(kHugePage - 1);
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

struct Scratch::Block {
  explicit Block(int64_t count)
      : count(count), data(static_cast<float*>(operator new(count * sizeof(float), kCacheLine))) {
    prefer_huge_pages(data, count);
  }
  ~Block() { operator delete(data, kCacheLine); }
  int64_t count;
  float* data;
};

std::unique_ptr<Scratch::Block>& Scratch::kept() {
  thread_local std::unique_ptr<Block> block;
  return block;
}

Scratch::Scratch(int64_t count)
    : block_(kept() && kept()->count >= count ? std::move(kept()) : std::make_unique<Block>(count)) {}

Scratch::~Scratch() {
  if (block_->count <= kMostKept) kept() = std::move(block_);
}

float* Scratch::data() const { return block_->data; }

}  // namespace bpnp
