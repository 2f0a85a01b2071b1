// Makes CUDA source compile as C++. It is included ahead of each module, and needs no system header.
struct SimIndex { unsigned x, y, z; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
extern "C" {
__attribute__((const)) SimIndex sim_index(int which);
void sim_sync_block();
int clock_gettime(int, long long *);
// Waits for the lanes in mask. Gives the value of the lane source, or for source < 0 the lanes with a true value.
unsigned long long sim_exchange(unsigned mask, unsigned long long value, int source);
}
#define threadIdx sim_index(0)
#define blockIdx sim_index(1)
#define blockDim sim_index(2)
#define gridDim sim_index(3)
#define __global__
#define __builtin_assume(truth)
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)
#define asm(...) now = sim_nanoseconds()  // the one use of PTX is to read the timer

inline long long sim_nanoseconds() { long long now[2]; return clock_gettime(1, now), now[0] * 1000000000 + now[1]; }
inline void __syncthreads() { sim_sync_block(); }
inline void __threadfence_system() {}
inline void __syncwarp(unsigned mask = ~0u) { sim_exchange(mask, 0, -1); }
inline unsigned __ballot_sync(unsigned mask, int truth) { return sim_exchange(mask, truth != 0, -1); }
inline void __stwb(uint4 *to, uint4 value) { *to = value; }
inline int __ffs(int x) { return __builtin_ffs(x); }

template <class To, class From> inline To sim_bits(From value) {
  To bits = To();
  __builtin_memcpy(&bits, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return bits;
}
inline float __int_as_float(int x) { return sim_bits<float>(x); }
inline double __longlong_as_double(long long x) { return sim_bits<double>(x); }

// Only the types that CUDA has shuffles for.
#define SIM_SHUFFLES(T) \
  inline T __shfl_sync(unsigned mask, T value, int lane, int width = 32) { \
    int own = threadIdx.x % 32; \
    return sim_bits<T>(sim_exchange(mask, sim_bits<unsigned long long>(value), own / width * width + lane % width)); \
  } \
  inline T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) { \
    return __shfl_sync(mask, value, (threadIdx.x % 32) ^ flip, width); \
  } \
  inline T __shfl_up_sync(unsigned mask, T value, unsigned back, int width = 32) { \
    unsigned own = threadIdx.x % width; \
    return __shfl_sync(mask, value, own < back ? own : own - back, width); \
  }
SIM_SHUFFLES(int) SIM_SHUFFLES(unsigned) SIM_SHUFFLES(long long) SIM_SHUFFLES(unsigned long long)
SIM_SHUFFLES(float) SIM_SHUFFLES(double)

extern "C" {
#define SIM_UNARY(name) double name(double); float name##f(float);
#define SIM_BINARY(name) double name(double, double); float name##f(float, float);
SIM_UNARY(fabs) SIM_UNARY(sqrt) SIM_UNARY(floor) SIM_UNARY(ceil) SIM_UNARY(trunc) SIM_UNARY(rint) SIM_UNARY(round)
SIM_UNARY(exp) SIM_UNARY(exp2) SIM_UNARY(expm1) SIM_UNARY(log) SIM_UNARY(log2) SIM_UNARY(log10) SIM_UNARY(log1p)
SIM_UNARY(sin) SIM_UNARY(cos) SIM_UNARY(tan) SIM_UNARY(asin) SIM_UNARY(acos) SIM_UNARY(atan) SIM_UNARY(erf)
SIM_UNARY(sinh) SIM_UNARY(cosh) SIM_UNARY(tanh) SIM_UNARY(asinh) SIM_UNARY(acosh) SIM_UNARY(atanh) SIM_UNARY(erfc)
SIM_UNARY(tgamma) SIM_UNARY(lgamma)
SIM_BINARY(pow) SIM_BINARY(atan2) SIM_BINARY(fmod) SIM_BINARY(copysign)
double fma(double, double, double);
float fmaf(float, float, float);
}

// Calls a kernel with parameters unpacked, by its own signature, from the buffer of a launch.
template <class... Parameters> struct SimCall {
  static constexpr unsigned place(unsigned &end, unsigned size) {
    const unsigned unit = size < 8 ? size : 8;
    return (end = (end + unit - 1) / unit * unit + size) - size;
  }
  static constexpr unsigned bytes() {
    unsigned end = 0;
    (place(end, sizeof(Parameters)), ...);
    return end;
  }
  SimCall(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
  __attribute__((no_sanitize_address)) static void run(void (*kernel)(Parameters...), const char *buffer) {
    unsigned end = 0;
    SimCall{kernel, *(const Parameters *)(buffer + place(end, sizeof(Parameters)))...};  // braces keep the order
  }
};
template <class... Parameters> SimCall<Parameters...> sim_call(void (*)(Parameters...));
struct SimKernel { const char *name; void (*run)(const char *); unsigned parameter_bytes; };
struct SimModule { const SimKernel *kernels; char *start, *shared_start, *end; };
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], __bss_start[], _end[];
#define SIM_KERNEL(name) {#name, [](const char *p) { decltype(sim_call(name))::run(name, p); }, decltype(sim_call(name))::bytes()},
#define SIM_MODULE(...) \
  static const SimKernel sim_kernels[] = {__VA_ARGS__{}}; \
  extern "C" { SimModule sim_module = {sim_kernels, __ehdr_start, __bss_start, _end}; }
