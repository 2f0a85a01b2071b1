/* The thread team. Each worker has a chunk of its own, so its data stays in its cache from kernel
   to kernel, but any thread may claim a chunk that has not been started. A worker that is asleep
   or descheduled therefore holds nobody up, and results never depend on who ran what. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

enum { SPIN_NANOSECONDS = 300000 };

#if defined(__x86_64__)
#define RELAX() __builtin_ia32_pause()
#elif defined(__aarch64__)
#define RELAX() __asm__ volatile("yield")
#else
#define RELAX()
#endif

static struct {
  _Alignas(128) _Atomic i64 round;
  Kernel *kernel;
  const i64 *args;
  _Alignas(128) _Atomic i64 unfinished;
  _Alignas(128) _Atomic int busy, sleepers;
  int workers;
  pthread_mutex_t mutex;
  pthread_cond_t wake;
  struct { _Alignas(128) _Atomic int open; } chunk[MOST_THREADS];
} team;

static i64 nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void try_chunk(i64 chunk) {
  if (team.chunk[chunk].open && atomic_exchange(&team.chunk[chunk].open, 0)) {
    team.kernel(team.args, chunk);
    team.unfinished--;
  }
}

static void await_round(i64 seen) {
  i64 deadline = nanoseconds() + SPIN_NANOSECONDS;
  for (int spins = 1; team.round == seen; spins++) {
    RELAX();
    if (spins % 256 == 0) sched_yield(); /* in case the caller shares this core */
    if (spins % 64 == 0 && nanoseconds() > deadline) {
      pthread_mutex_lock(&team.mutex);
      team.sleepers++;
      while (team.round == seen) pthread_cond_wait(&team.wake, &team.mutex);
      team.sleepers--;
      pthread_mutex_unlock(&team.mutex);
    }
  }
}

static void *work(void *own_chunk) {
  for (;;) {
    i64 round = team.round;
    try_chunk((i64)own_chunk);
    await_round(round);
  }
  return 0;
}

static void hire(i64 workers) {
  sigset_t all, before; /* signals are for Python's threads */
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_attr_t options;
  pthread_attr_init(&options);
  pthread_attr_setstacksize(&options, 4 << 20);
  pthread_attr_setdetachstate(&options, PTHREAD_CREATE_DETACHED);
  pthread_t thread;
  while (team.workers < workers && !pthread_create(&thread, &options, work, (void *)(team.workers + 1LL))) team.workers++;
  pthread_attr_destroy(&options);
  pthread_sigmask(SIG_SETMASK, &before, 0);
}

static void parallel(Kernel *kernel, const i64 *args, i64 chunks) {
  if (chunks == 1 || chunks > MOST_THREADS || atomic_exchange(&team.busy, 1)) {
    for (i64 chunk = 0; chunk < chunks; chunk++) kernel(args, chunk);
    return;
  }
  if (team.workers < chunks - 1) hire(chunks - 1);
  team.kernel = kernel;
  team.args = args;
  atomic_store_explicit(&team.unfinished, chunks - 1, memory_order_relaxed);
  for (i64 chunk = 1; chunk < chunks; chunk++) atomic_store_explicit(&team.chunk[chunk].open, 1, memory_order_release);
  team.round++;
  if (team.sleepers) {
    pthread_mutex_lock(&team.mutex);
    pthread_cond_broadcast(&team.wake);
    pthread_mutex_unlock(&team.mutex);
  }
  kernel(args, 0);
  for (i64 chunk = chunks - 1; chunk > 0; chunk--) try_chunk(chunk);
  for (int spins = 1; team.unfinished; spins++) {
    if (spins > 2000) sched_yield();
    RELAX();
  }
  atomic_store_explicit(&team.busy, 0, memory_order_release);
}

/* Also runs in the child of a fork, which inherits none of the workers. */
static void reset_team(void) {
  memset(&team, 0, sizeof team);
  pthread_mutex_init(&team.mutex, 0);
  pthread_cond_init(&team.wake, 0);
}
