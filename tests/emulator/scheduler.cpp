// Runs a kernel on the CPU. Each thread is a fiber that runs until its next collective or barrier.
//
// A seed picks the order of the blocks, the order of a warp's lanes between any two collectives, and which
// warp runs next and for how long. So code that lacks a barrier gives results that change with the seed.
// Unlike on a GPU, shuffles and votes also order memory within their warp.
#include <ucontext.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "cuda_on_cpu.h"

// noipa, or callers would keep values in registers that other fibers overwrite.
#define UNSANITIZED __attribute__((noipa, no_sanitize("address", "undefined")))

Index threadIdx, blockIdx, blockDim, gridDim;
extern "C" __attribute__((weak, visibility("hidden"))) char __start_emulated_shared[], __stop_emulated_shared[];

namespace emulator {
namespace {

constexpr unsigned LANES = 32, MAX_THREADS = 1024, STACK_NBYTES = 64 << 10, LONGEST_TURN = 200;

// Both x86-64 and Arm pass a large struct so that a kernel which expects a shorter one reads its start.
struct Arguments {
  uint64_t fields[48];
};
using Kernel = void (*)(Arguments);
using Jump = void* [5];

enum class State { at_collective, at_barrier, finished };

struct Thread {
  Jump jump;
  bool is_started;
  State state;
  Collective collective;
  alignas(16) char stack[STACK_NBYTES];
};

struct Warp {
  State state;
  unsigned posted[2][LANES];  // in turn, since a lane posts anew before the others have read
  unsigned phase;
};

Thread threads[MAX_THREADS];
Warp warps[MAX_THREADS / LANES];
Jump scheduler;
Kernel kernel;
Arguments arguments;
std::mt19937 random;
const char* failure;

// swapcontext costs a system call, so it only starts a fiber.
UNSANITIZED void jump_to(Jump to) { __builtin_longjmp(to, 1); }

UNSANITIZED void yield(State state) {
  Thread& self = threads[threadIdx.x];
  self.state = state;
  if (!__builtin_setjmp(self.jump)) jump_to(scheduler);
}

UNSANITIZED void run_thread() {
  kernel(arguments);
  yield(State::finished);
}

UNSANITIZED void start(Thread& thread) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {thread.stack, 0, STACK_NBYTES};
  makecontext(&context, run_thread, 0);
  thread.is_started = true;
  setcontext(&context);
}

UNSANITIZED void resume(Thread& thread) {
  if (__builtin_setjmp(scheduler)) return;
  thread.is_started ? jump_to(thread.jump) : start(thread);
}

// Takes every lane to its next stop.
void step(unsigned index) {
  Thread* lanes = threads + index * LANES;
  const unsigned bits = random(), stride = bits >> 5 | 1;
  for (unsigned i = 0; i < LANES; i++) {
    threadIdx.x = index * LANES + (bits + i * stride) % LANES;
    resume(threads[threadIdx.x]);
  }
  for (unsigned lane = 1; lane < LANES; lane++) {
    const bool at_collective = lanes[0].state == State::at_collective;
    if (lanes[lane].state != lanes[0].state || (at_collective && lanes[lane].collective != lanes[0].collective))
      failure = "the lanes of a warp diverged at a collective or barrier";
  }
  warps[index].state = lanes[0].state;
  warps[index].phase ^= 1;
}

// Until every warp has finished or waits at the barrier. Returns those that wait.
std::vector<unsigned> run_to_barrier(std::vector<unsigned> running) {
  std::vector<unsigned> waiting;
  while (!running.empty() && !failure) {
    const auto chosen = running.begin() + random() % running.size();
    unsigned turn = random() % LONGEST_TURN;
    do step(*chosen);
    while (turn-- && warps[*chosen].state == State::at_collective && !failure);
    if (warps[*chosen].state == State::at_barrier) waiting.push_back(*chosen);
    if (warps[*chosen].state != State::at_collective) running.erase(chosen);
  }
  return waiting;
}

UNSANITIZED void scramble_shared_memory(unsigned noise) {
  for (volatile char* byte = __start_emulated_shared; byte < __stop_emulated_shared; byte++)
    *byte = (noise = noise * 1664525 + 1013904223) >> 24;
}

std::vector<unsigned> up_to(unsigned count) {
  std::vector<unsigned> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

void run_block() {
  scramble_shared_memory(random());
  for (unsigned i = 0; i < blockDim.x; i++) threads[i].is_started = false;
  for (auto running = up_to(blockDim.x / LANES); !running.empty() && !failure;) running = run_to_barrier(running);
}

}  // namespace

const unsigned* exchange(Collective kind, unsigned mask, unsigned value) {
  if (mask != ~0u) failure = "only full-warp collectives are emulated";
  Warp& warp = warps[threadIdx.x / LANES];
  unsigned* posted = warp.posted[warp.phase];
  posted[lane()] = value;
  threads[threadIdx.x].collective = kind;
  yield(State::at_collective);
  return posted;
}

void block_barrier() { yield(State::at_barrier); }

// Returns why the launch failed, or null. Only one launch may run at a time.
extern "C" const char* emulate(Kernel entry, unsigned blocks, unsigned block_threads, const Arguments* fields,
                               unsigned seed) {
  if (block_threads % LANES || block_threads > MAX_THREADS) return "a block must be whole warps, 32 at most";
  kernel = entry, arguments = *fields, failure = nullptr;
  gridDim.x = blocks, blockDim.x = block_threads;
  random.seed(seed);
  auto order = up_to(blocks);
  std::shuffle(order.begin(), order.end(), random);
  for (unsigned i = 0; i < blocks && !failure; i++) {
    blockIdx.x = order[i];
    run_block();
  }
  return failure;
}

}  // namespace emulator
