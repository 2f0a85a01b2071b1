/* Loops that keep one core at its limit of arithmetic or of memory. Each returns the flops or bytes it did. */
typedef float Vector __attribute__((vector_size(VECTOR_BYTES)));
enum { CHAINS = REGISTERS * 3 / 4, STEP = 8 }; /* independent totals hide the latency */

#define UNROLLED(n, count) _Pragma("GCC unroll 32") for (int n = 0; n < count; n++)

double multiply_add(Vector *data, long count, long passes) {
  Vector totals[CHAINS], factor = data[0], term = data[1];
  UNROLLED(n, CHAINS) totals[n] = data[n];
  for (long pass = 0; pass < passes * count; pass++) UNROLLED(n, CHAINS) totals[n] = totals[n] * factor + term;
  UNROLLED(n, CHAINS) data[n] = totals[n];
  return 2. * passes * count * CHAINS * VECTOR_BYTES / sizeof(float);
}

double read_all(Vector *data, long count, long passes) {
  Vector totals[STEP] = {0};
  count -= count % STEP;
  for (long pass = 0; pass < passes; pass++)
    for (long i = 0; i < count; i += STEP) UNROLLED(n, STEP) totals[n] += data[i + n];
  UNROLLED(n, STEP) data[n] = totals[n];
  return 1. * passes * count * VECTOR_BYTES;
}

double rewrite_all(Vector *data, long count, long passes) {
  count -= count % STEP;
  for (long pass = 0; pass < passes; pass++) {
    for (long i = 0; i < count; i += STEP) UNROLLED(n, STEP) data[i + n] += data[i + n];
    __asm__ volatile("" ::: "memory"); /* or passes might be merged */
  }
  return 2. * passes * count * VECTOR_BYTES;
}
