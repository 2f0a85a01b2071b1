// The few cuBLAS calls that symdl makes, with the argument rules of cuBLAS's documentation.
#include <algorithm>

#include "simulator.h"

enum { SUCCESS = 0, NOT_INITIALIZED = 1, INVALID_VALUE = 7, EXECUTION_FAILED = 13, TF32_MATH = 3 };
struct Handle { int device; CUstream stream; bool has_workspace; int math; };

template <class T>
static int gemm(Handle *handle, int ta, int tb, int64_t m, int64_t n, int64_t k, T alpha, const T *a, int64_t lda, int64_t sa,
                const T *b, int64_t ldb, int64_t sb, T beta, T *c, int64_t ldc, int64_t sc, int64_t batches) {
  int64_t a_rows = ta ? k : m, b_rows = tb ? n : k, one = 1;
  if (std::min({m, n, k, batches}) < 0 || lda < std::max(one, a_rows) || ldb < std::max(one, b_rows) || ldc < std::max(one, m))
    return INVALID_VALUE;
  if (!handle->has_workspace) return EXECUTION_FAILED;  // the real library might allocate, which spoils a capture
  int device = current_device();
  if (device != handle->device) return EXECUTION_FAILED;
  if ((ta | tb) & ~1 || (uintptr_t(a) | uintptr_t(b) | uintptr_t(c)) % sizeof(T)) return INVALID_VALUE;
  const char *event = handle->math == TF32_MATH ? "tf32 products" : "cublas products";
  CUresult queued = enqueue(handle->stream, [=] {
    count(event);
    auto holds = [&](const T *start, int64_t rows, int64_t columns, int64_t ld) {
      return !rows || !columns || is_device_memory(start, ((columns - 1) * ld + rows) * sizeof(T), device);
    };
    for (int64_t batch = 0; batch < batches && m && n; batch++) {
      const T *left = a + batch * sa, *right = b + batch * sb;
      T *out = c + batch * sc;
      if (!holds(left, a_rows, ta ? m : k, lda) || !holds(right, b_rows, tb ? k : n, ldb) || !holds(out, m, n, ldc))
        return fault(CUDA_ERROR_ILLEGAL_ADDRESS, "a matrix given to cuBLAS lies outside device memory");
      for (int64_t j = 0; j < n; j++) {
        for (int64_t i = 0; i < m; i++) out[i + j * ldc] = beta ? beta * out[i + j * ldc] : 0;
        for (int64_t p = 0; p < k; p++) {
          T factor = alpha * right[tb ? j + p * ldb : p + j * ldb];
          for (int64_t i = 0; i < m; i++) out[i + j * ldc] += left[ta ? p + i * lda : i + p * lda] * factor;
        }
      }
    }
  });
  return queued ? EXECUTION_FAILED : SUCCESS;
}

extern "C" {
int cublasCreate_v2(Handle **handle) { return *handle = new Handle{current_device()}, current_device() < 0 ? NOT_INITIALIZED : SUCCESS; }
int cublasSetStream_v2(Handle *handle, CUstream stream) { return handle->stream = stream, handle->has_workspace = false, SUCCESS; }
int cublasSetMathMode(Handle *handle, int math) { return handle->math = math, SUCCESS; }

int cublasSetWorkspace_v2(Handle *handle, void *workspace, size_t bytes) {
  handle->has_workspace = uintptr_t(workspace) % 256 == 0 && is_device_memory(workspace, bytes, current_device());
  return handle->has_workspace ? SUCCESS : INVALID_VALUE;
}

#define GEMMS(letter, T) \
  int cublas##letter##gemm_v2_64(Handle *h, int ta, int tb, int64_t m, int64_t n, int64_t k, const T *alpha, const T *a, \
                                 int64_t lda, const T *b, int64_t ldb, const T *beta, T *c, int64_t ldc) { \
    return gemm(h, ta, tb, m, n, k, *alpha, a, lda, 0, b, ldb, 0, *beta, c, ldc, 0, 1); \
  } \
  int cublas##letter##gemmStridedBatched_64(Handle *h, int ta, int tb, int64_t m, int64_t n, int64_t k, const T *alpha, \
                                            const T *a, int64_t lda, long long sa, const T *b, int64_t ldb, long long sb, \
                                            const T *beta, T *c, int64_t ldc, long long sc, int64_t batches) { \
    return gemm(h, ta, tb, m, n, k, *alpha, a, lda, sa, b, ldb, sb, *beta, c, ldc, sc, batches); \
  }
GEMMS(S, float) GEMMS(D, double)
}
