/* How a routine is launched, by runtime.c or by standalone.c. cuda/session.py gives its routines the same.

   `operands` are the data of the arguments, then of the shared variables, then of the constants. `extents` are the
   values of the symbols in the routine's guard. It asks `host` for results, arenas, callbacks and threads, and
   returns 0 or a status of ir/program.py. */
typedef int Routine(Host *host, char *const *operands, const i64 *extents);

/* A guard has, for each axis of each argument and shared variable, its extent or ~n for symbol n. */
typedef struct { const i64 *guard; i64 *extents, known; } Matcher;

/* Whether the next array has a shape that the guard takes. The first axis with a symbol gives it its value. */
static int fits(Matcher *matcher, int ndim, const i64 *shape, char **operand) {
  static i64 nothing[8]; /* stands in for the data of an empty array, where a clamped index may still read */
  for (int axis = 0; axis < ndim; axis++) {
    i64 wanted = *matcher->guard++;
    if (~wanted == matcher->known) matcher->extents[matcher->known++] = shape[axis];
    if (shape[axis] != (wanted < 0 ? matcher->extents[~wanted] : wanted)) return 0;
    if (!shape[axis]) *operand = (char *)nothing;
  }
  return 1;
}
