#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "emulator.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

constexpr int kWarp = 32, kStackBytes = 128 << 10;

struct Copy {
  Words* to;
  Words value;
};

struct Fiber {
  void* resume_at[5];
  enum { kAtBarrier, kAtInstruction, kDone } state;
  Instruction instruction;
  void* operands;
  std::vector<Copy> open_group;
  std::deque<std::vector<Copy>> groups;
  std::unique_ptr<char[]> stack;
};

Fiber fibers[1024], *current;
void* scheduler[5];
const std::function<void()>* kernel;
char* shared;
size_t shared_size;

[[noreturn]] void fail(const char* what) {
  std::fprintf(stderr, "emulator: %s, in block (%u, %u)\n", what, blockIdx.x, blockIdx.y);
  std::abort();
}

// The builtins save only three registers, where swapcontext makes a system call.
[[gnu::noipa, gnu::noinline]] void jump(void** to) { __builtin_longjmp(to, 1); }

[[gnu::noipa, gnu::noinline]] void change_stack(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void yield(decltype(Fiber::state) state) {
  current->state = state;
  change_stack(current->resume_at, scheduler);
}

void fiber_main() {
  for (;;) {
    yield(Fiber::kDone);
    (*kernel)();
    current->open_group.clear();
    current->groups.clear();
  }
}

[[gnu::noipa, gnu::noinline]] void create(Fiber& fiber) {
  ucontext_t context;
  getcontext(&context);
  // Stacks at the same offset would all share a few cache sets.
  const size_t size = kStackBytes + (&fiber - fibers) % kWarp * 448;
  fiber.stack.reset(new char[size]);
  context.uc_stack = {fiber.stack.get(), 0, size};
  makecontext(&context, fiber_main, 0);
  current = &fiber;
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

unsigned in_order(unsigned i, unsigned count, bool reversed) { return reversed ? count - 1 - i : i; }

// Runs a warp to its next barrier or its end, and returns whether it was the end.
bool run_warp(unsigned warp, bool reversed) {
  Fiber* lanes = fibers + warp * kWarp;
  for (;;) {
    for (int i = 0; i < kWarp; ++i) {
      threadIdx.x = warp * kWarp + in_order(i, kWarp, reversed);
      current = fibers + threadIdx.x;
      change_stack(scheduler, current->resume_at);
    }
    void* operands[kWarp];
    for (int lane = 0; lane < kWarp; ++lane) {
      if (lanes[lane].state != lanes->state || lanes[lane].instruction != lanes->instruction)
        fail("a warp's lanes wait for different things");
      operands[lane] = lanes[lane].operands;
    }
    if (lanes->state != Fiber::kAtInstruction) return lanes->state == Fiber::kDone;
    lanes->instruction(operands);
  }
}

void run_block(bool reversed) {
  std::memset(shared, 0xff, shared_size);
  const unsigned warps = blockDim.x / kWarp;
  for (unsigned done = 0; done < warps;) {
    for (unsigned i = 0; i < warps; ++i) done += run_warp(in_order(i, warps, reversed), reversed);
    if (done && done < warps) fail("some warps ended while others wait at a barrier");
  }
}

}  // namespace

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& body) {
  static std::mutex one_at_a_time;
  static bool reversed = false;
  const std::lock_guard lock(one_at_a_time);
  for (unsigned i = 0; i < block.x; ++i)
    if (!fibers[i].stack) create(fibers[i]);
  // Of the exact size, so that AddressSanitizer guards its end.
  const std::unique_ptr<char[]> memory(new char[shared_bytes]);
  gridDim = grid, blockDim = block, kernel = &body, shared = memory.get(), shared_size = shared_bytes;
  reversed = !reversed;
  for (unsigned i = 0, count = grid.x * grid.y; i < count; ++i) {
    const unsigned index = in_order(i, count, reversed);
    blockIdx = {index % grid.x, index / grid.x, 0};
    run_block(reversed != i % 2);
  }
}

void* shared_memory() { return shared; }

void check_shared(const void* address) {
  const size_t offset = static_cast<const char*>(address) - shared;
  if (offset % sizeof(Words) || offset >= shared_size || offset + sizeof(Words) > shared_size)
    fail("an address is misaligned or outside shared memory");
}

void barrier() { yield(Fiber::kAtBarrier); }

void warp_wide(Instruction instruction, void* operands) {
  current->instruction = instruction;
  current->operands = operands;
  yield(Fiber::kAtInstruction);
}

void start_copy(Words* to, const Words& value) {
  check_shared(to);
  std::memset(to, 0xff, sizeof *to);
  current->open_group.push_back({to, value});
}

void commit_copies() { current->groups.emplace_back().swap(current->open_group); }

void wait_for_copies(size_t pending) {
  for (auto& groups = current->groups; groups.size() > pending; groups.pop_front())
    for (const Copy& copy : groups.front()) *copy.to = copy.value;
}

}  // namespace emulator
