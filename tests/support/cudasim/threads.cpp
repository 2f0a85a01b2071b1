// Runs a kernel: blocks one after another, each thread a fiber, and every memory access checked.
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "simulator.h"

namespace {

constexpr size_t STACK = 128 << 10, MOST_THREADS = 1024;
enum State { RUNNABLE, AT_BARRIER, IN_EXCHANGE, DONE };

struct Thread {
  void *stack_pointer;
  State state;
  unsigned mask;
  int source;
  unsigned long long value, answer;
} threads[MOST_THREADS], *current;

struct Index { unsigned x, y, z; } indices[4];
char *stacks;
void *scheduler;
const Launch *launch;
bool failed;
int order = -1;  // 0 forwards, 1 backwards, -1 each in turn

// It ends in a jump, since the processor would mispredict every return.
extern "C" void sim_switch(void **from, void *to);
__asm__(".text\n.hidden sim_switch\n.globl sim_switch\nsim_switch:\n"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; pop %rax; jmp *%rax");

void park(State state) {
  current->state = state;
  sim_switch(&current->stack_pointer, scheduler);
}

void fail(CUresult error, const char *what) {
  char text[300];
  snprintf(text, sizeof text, "%s in %s, block %u, thread %u", what, launch->kernel->name, indices[1].x, indices[0].x);
  fault(error, text);
  failed = true;
}

void thread_main() {
  launch->kernel->run(launch->parameters.data());
  park(DONE);
}

Index unflatten(unsigned long n, const unsigned *shape) {
  return {unsigned(n % shape[0]), unsigned(n / shape[0] % shape[1]), unsigned(n / shape[0] / shape[1])};
}

// Completes the exchanges for which every lane has arrived.
bool exchange(Thread *warp, int lanes) {
  bool any = false;
  for (int lane = 0; lane < lanes; lane++) {
    if (warp[lane].state != IN_EXCHANGE) continue;
    unsigned mask = warp[lane].mask, arrived = 0, gone = lanes < 32 ? ~0u << lanes : 0, truths = 0;
    for (int other = 0; other < lanes; other++) {
      bool here = warp[other].state == IN_EXCHANGE && warp[other].mask == mask;
      arrived |= unsigned(here) << other;
      truths |= unsigned(here && warp[other].value) << other;
      gone |= unsigned(warp[other].state == DONE) << other;
    }
    if (mask & ~(arrived | gone)) continue;
    for (int other = 0; other < lanes; other++) {
      if (!(arrived >> other & 1)) continue;
      int source = warp[other].source;
      warp[other].answer = source < 0 ? truths : arrived >> source & 1 ? warp[source].value : ~0ull;
      warp[other].state = RUNNABLE;
    }
    any = true;
  }
  return any;
}

// A warp runs as far as it can before the next one starts, which is what exposes a missing barrier.
void run_block(int size, bool backwards) {
  for (int n = 0; n < size; n++) {
    void **top = (void **)(stacks + (n + 1) * STACK - n % 61 * 64) - 2;
    *top = (void *)thread_main;
    threads[n] = {top - 6, RUNNABLE};
  }
  int warps = (size + 31) / 32;
  for (int waiting = 1; waiting;) {
    for (int w = 0; w < warps; w++) {
      int first = 32 * (backwards ? warps - 1 - w : w), lanes = std::min(32, size - first);
      do {
        for (int l = 0; l < lanes; l++) {
          current = &threads[first + (backwards ? lanes - 1 - l : l)];
          if (current->state != RUNNABLE) continue;
          indices[0] = launch->block[0] == unsigned(size) ? Index{unsigned(current - threads)} : unflatten(current - threads, launch->block);
          sim_switch(&scheduler, current->stack_pointer);
          if (failed) return;
        }
      } while (exchange(threads + first, lanes));
    }
    waiting = 0;
    for (Thread *thread = threads; thread < threads + size; thread++) {
      if (thread->state == IN_EXCHANGE) return fail(CUDA_ERROR_LAUNCH_FAILED, "deadlock: a lane waits for one that never comes");
      if (thread->state == AT_BARRIER) thread->state = RUNNABLE, waiting++;
    }
  }
}

inline void check(const char *address, size_t bytes) {
  char *own_stack = stacks + (current - threads) * STACK;
  if (address >= own_stack && address + bytes <= own_stack + STACK) return;
  bool in_module = address >= launch->module->start && address + bytes <= launch->module->end;
  if (!in_module && !is_device_memory(address, bytes, launch->device) && !is_pinned_memory(address, bytes)) {
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "access outside device memory");
  } else if (bytes <= 16 && !(bytes & (bytes - 1)) && uintptr_t(address) % bytes) {
    fail(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned access");
  }
  if (failed) park(DONE);
}

}  // namespace

void execute(const Launch &given) {
  static unsigned turn;
  if (!stacks) stacks = (char *)mmap(0, STACK * MOST_THREADS, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  launch = &given, failed = false;
  bool backwards = order < 0 ? (turn = turn * 1664525 + 1013904223) >> 31 : order;
  unsigned long blocks = (unsigned long)given.grid[0] * given.grid[1] * given.grid[2];
  indices[2] = {given.block[0], given.block[1], given.block[2]};
  indices[3] = {given.grid[0], given.grid[1], given.grid[2]};
  for (unsigned long n = 0; n < blocks && !failed; n++) {
    indices[1] = unflatten(backwards ? blocks - 1 - n : n, given.grid);
    memset(given.module->shared_start, 0xFF, given.module->end - given.module->shared_start);
    run_block(given.block[0] * given.block[1] * given.block[2], backwards);
  }
}

extern "C" {
void sim_set_order(int chosen) { order = chosen; }
Index sim_index(int which) { return indices[which]; }
void sim_sync_block() { park(AT_BARRIER); }

unsigned long long sim_exchange(unsigned mask, unsigned long long value, int source) {
  if (!(mask >> (current - threads) % 32 & 1)) fail(CUDA_ERROR_LAUNCH_FAILED, "a lane is missing from its own mask");
  current->mask = mask, current->value = value, current->source = source;
  park(IN_EXCHANGE);
  return current->answer;
}

// GCC's kernel address sanitizer calls these before each access.
#define CHECKED(bytes) \
  void __asan_load##bytes##_noabort(const char *address) { check(address, bytes); } \
  void __asan_store##bytes##_noabort(const char *address) { check(address, bytes); }
CHECKED(1) CHECKED(2) CHECKED(4) CHECKED(8) CHECKED(16)
void __asan_loadN_noabort(const char *address, size_t bytes) { check(address, bytes); }
void __asan_storeN_noabort(const char *address, size_t bytes) { check(address, bytes); }
void __ubsan_handle_out_of_bounds(void *, void *) { fail(CUDA_ERROR_ILLEGAL_ADDRESS, "index outside a local or shared array"), park(DONE); }
}
