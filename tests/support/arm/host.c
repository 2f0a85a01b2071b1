/* Calls one generated routine, whose library is the argument. It stands in for runtime.c where there is no Python.

   Reads, as 64-bit words: the count of extents, and each; the count of operands, and each one's size and bytes; the
   count of results, and each one's rank and element size.
   Writes the status and, if that is zero, each result's shape and bytes, and then each operand's bytes. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef long long i64;
#include "host.h"
#include "team.h"

enum { MOST_AXES = 64, ARENA_ALIGNMENT = 64, GARBAGE = 0xff };
static struct { i64 rank, itemsize, bytes, shape[MOST_AXES]; char *data; } *results;

static void receive(void *data, i64 bytes) {
  if (fread(data, 1, bytes, stdin) != bytes) abort();
}

static i64 word(void) {
  i64 value;
  receive(&value, sizeof value);
  return value;
}

/* Memory that holds NaNs and ends at a forbidden page, since NEON has no masked access to hide a vector's excess. */
static char *fenced(i64 bytes) {
  i64 page = getpagesize(), room = (bytes + page - 1) / page * page;
  char *start = mmap(0, room + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED || mprotect(start + room, page, PROT_NONE)) abort();
  return memset(start + room - bytes, GARBAGE, bytes);
}

/* As in the runtime, an empty array has a little memory, for an index that is clamped to zero. */
static char *array(i64 bytes) { return bytes ? fenced(bytes) : memset(fenced(64), 0, 64); }

static char *result(Host *host, int position, const i64 *shape) {
  i64 bytes = results[position].itemsize;
  for (int axis = 0; axis < results[position].rank; axis++) bytes *= results[position].shape[axis] = shape[axis];
  return results[position].data = array(results[position].bytes = bytes);
}

static char *arena(Host *host, int position, i64 bytes) {
  return fenced((bytes + 2 * ARENA_ALIGNMENT - 1) / ARENA_ALIGNMENT * ARENA_ALIGNMENT);
}

static int refuse_callback(Host *host, int site, int function, i64 *words) { return 0; }
static int never(Host *host) { return 0; }
static void stay(Host *host) {}

int main(int count, char **arguments) {
  void *library = dlopen(arguments[1], RTLD_NOW);
  if (!library) return fputs(dlerror(), stderr), 1;
  int (*run)(Host *, char *const *, const i64 *) = dlsym(library, "run");

  i64 extent_count = word(), extents[extent_count + 1];
  receive(extents, extent_count * sizeof *extents);
  i64 operand_count = word(), sizes[operand_count + 1];
  char *operands[operand_count + 1];
  for (i64 n = 0; n < operand_count; n++) {
    operands[n] = array(sizes[n] = word());
    receive(operands[n], sizes[n]);
  }
  i64 result_count = word();
  results = calloc(result_count + 1, sizeof *results);
  for (i64 n = 0; n < result_count; n++) results[n].rank = word(), results[n].itemsize = word();

  reset_team();
  Host host = {.result = result, .arena = arena, .invoke = refuse_callback, .interrupted = never,
               .leave_python = stay, .parallel = parallel};
  i64 status = run(&host, operands, extents);
  fwrite(&status, sizeof status, 1, stdout);
  if (status) return 0;
  for (i64 n = 0; n < result_count; n++) {
    fwrite(results[n].shape, sizeof(i64), results[n].rank, stdout);
    fwrite(results[n].data, 1, results[n].bytes, stdout);
  }
  for (i64 n = 0; n < operand_count; n++) fwrite(operands[n], 1, sizes[n], stdout);
  return 0;
}
