/* What an exported function has in place of Python: its weights, its memory, and the choice of a routine.
   The tables above describe the function. Arrays are numbered: arguments, shared variables, constants. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { char *memory, *data; size_t room; i64 shape[MOST_AXES]; } Block;

struct PREFIX_state {
  Host host;
  const Variant *variant;
  Block arrays[ARRAYS + 1], arenas[ARENAS + 1];
  Block results[2][RESULTS + 1]; /* they take turns, so that a call's results may be the next one's arguments */
  int turn;
};

static char *reserve(Block *block, size_t bytes) {
  if (!block->memory || block->room < bytes) {
    free(block->memory);
    block->memory = malloc((block->room = bytes) + 128);
    block->data = block->memory ? block->memory + (64 - (size_t)block->memory % 64) : 0;
  }
  return block->data;
}

/* -1 for a shape that no array can have. */
static i64 bytes_of(Kind kind, const i64 *shape) {
  double estimate = kind.itemsize;
  u64 bytes = kind.itemsize;
  for (int axis = 0; axis < kind.ndim; axis++) {
    if (shape[axis] < 0) return -1;
    estimate *= shape[axis], bytes *= shape[axis];
  }
  return estimate < 1e15 ? (i64)bytes : -1;
}

static char *shaped(Block *block, Kind kind, const i64 *shape) {
  for (int axis = 0; axis < kind.ndim; axis++) block->shape[axis] = shape[axis];
  return bytes_of(kind, shape) < 0 ? 0 : reserve(block, bytes_of(kind, shape));
}

static char *provide_result(Host *host, int position, const i64 *shape) {
  PREFIX_state *state = (PREFIX_state *)host;
  int home = state->variant->homes[position];
  return shaped(&state->results[state->turn][position], home < 0 ? output_kinds[position] : array_kinds[home], shape);
}

static char *provide_arena(Host *host, int position, i64 bytes) {
  return reserve(&((PREFIX_state *)host)->arenas[position], bytes);
}

static int never_interrupted(Host *host) { return (void)host, 0; }
static void no_python(Host *host) { (void)host; }

static void run_chunks(Kernel *kernel, const i64 *args, i64 chunks) {
#ifdef _OPENMP
#pragma omp parallel for
#endif
  for (i64 chunk = 0; chunk < chunks; chunk++) kernel(args, chunk);
}

static int attempt(PREFIX_state *state, const Variant *variant) {
  char *operands[ARRAYS + 1];
  i64 extents[ALL_AXES + 1];
  Matcher matcher = {variant->guard, extents, 0};
  for (int n = 0; n < variant->operands; n++) operands[n] = state->arrays[variant->places[n]].data;
  for (int n = 0; n < ARGUMENTS + SHARED; n++)
    if (!fits(&matcher, array_kinds[n].ndim, state->arrays[n].shape, &operands[n])) return BAD_SHAPE;
  state->variant = variant;
  return variant->run(&state->host, operands, extents);
}

static int call(PREFIX_state *state, const void *const *data, const int64_t *const *shapes) {
  for (int n = 0; n < ARGUMENTS; n++) {
    for (int axis = 0; axis < array_kinds[n].ndim; axis++) state->arrays[n].shape[axis] = shapes[n][axis];
    i64 bytes = bytes_of(array_kinds[n], state->arrays[n].shape);
    if (bytes < 0 || (bytes && !data[n])) return BAD_SHAPE;
    state->arrays[n].data = (char *)data[n];
  }
  state->turn ^= 1;
  int status = BAD_SHAPE;
  for (int n = 0; n < VARIANTS && status == BAD_SHAPE; n++) status = attempt(state, &variants[n]);
  if (status) return state->turn ^= 1, status;
  for (int n = OUTPUTS; n < state->variant->results; n++) { /* shared variables whose shapes may have changed */
    Block *result = &state->results[state->turn][n], *home = &state->arrays[state->variant->homes[n]], old = *home;
    *home = *result, *result = old;
  }
  return 0;
}

void PREFIX_close(PREFIX_state *state) {
  if (!state) return;
  for (int n = 0; n < ARRAYS; n++) free(state->arrays[n].memory);
  for (int n = 0; n < ARENAS; n++) free(state->arenas[n].memory);
  for (int n = 0; n < RESULTS; n++) free(state->results[0][n].memory), free(state->results[1][n].memory);
  free(state);
}

/* A file of weights holds a signature, and then the shape and the elements of each array but the arguments. */
static int read_weights(PREFIX_state *state, FILE *file) {
  i64 words[MOST_AXES + 1];
  if (fread(words, 8, 1, file) != 1 || words[0] != signature) return BAD_WEIGHTS;
  for (int n = ARGUMENTS; n < ARRAYS; n++) {
    size_t ndim = array_kinds[n].ndim;
    i64 bytes = fread(words, 8, ndim, file) == ndim ? bytes_of(array_kinds[n], words) : -1;
    if (bytes < 0 || (fixed_bytes[n] >= 0 && bytes != fixed_bytes[n])) return BAD_WEIGHTS;
    if (!shaped(&state->arrays[n], array_kinds[n], words)) return NO_MEMORY;
    if (fread(state->arrays[n].data, 1, bytes, file) != (size_t)bytes) return BAD_WEIGHTS;
  }
  return fgetc(file) == EOF ? 0 : BAD_WEIGHTS;
}

int PREFIX_open(PREFIX_state **opened, const char *path) {
  *opened = 0;
  if (!(PROCESSOR_FITS)) return BAD_PROCESSOR;
  FILE *file = fopen(path, "rb");
  if (!file) return BAD_FILE;
  PREFIX_state *state = calloc(1, sizeof *state);
  int status = state ? read_weights(state, file) : NO_MEMORY;
  fclose(file);
  if (status) return PREFIX_close(state), status;
  state->host = (Host){provide_result, provide_arena, 0, never_interrupted, no_python, run_chunks};
  return *opened = state, 0;
}

int PREFIX_save(const PREFIX_state *state, const char *path) {
  char *part = malloc(strlen(path) + sizeof ".part");
  FILE *file = part ? fopen(strcat(strcpy(part, path), ".part"), "wb") : 0;
  if (!file) return free(part), BAD_FILE;
  fwrite(&signature, 8, 1, file);
  for (int n = ARGUMENTS; n < ARRAYS; n++) {
    fwrite(state->arrays[n].shape, 8, array_kinds[n].ndim, file);
    fwrite(state->arrays[n].data, 1, bytes_of(array_kinds[n], state->arrays[n].shape), file);
  }
  int failed = ferror(file);
  if ((failed = fclose(file) || failed || rename(part, path))) remove(part);
  return free(part), failed ? BAD_FILE : 0;
}

const char *PREFIX_error(int status) {
  return status >= LOWEST_STATUS && status <= CHECKS ? messages[status - LOWEST_STATUS] : "no such status";
}
