// A group is G neighbouring threads that share one row: a power of two up to a warp, or the block.
constexpr int BLOCK = $BLOCK, WARPS = BLOCK / 32;

template <int G> __device__ __forceinline__ unsigned group_mask() {
  return G >= 32 ? ~0u : ((1u << G % 32) - 1) << (threadIdx.x % 32 / G * G);
}

template <int G> __device__ __forceinline__ void sync_group() {
  if (G > 32) __syncthreads();
  else __syncwarp(group_mask<G>());
}

template <class To, class From> __device__ __forceinline__ To bit_cast(From value) {
  union { From from; To to; } both = {value};
  return both.to;
}

// Moves N elements in one access. Both ends must be aligned to their joint size.
template <int N, bool TO_GLOBAL, class T> __device__ __forceinline__ void move_wide(T *to, const T *from) {
  // The compiler keeps an access whole only if it has one of its own vector types.
  // Even then it may split a store, unless that is spelled as an intrinsic.
  if constexpr (N * sizeof(T) == 16 && TO_GLOBAL) __stwb((uint4 *)to, *(const uint4 *)from);
  else if constexpr (N * sizeof(T) == 16) *(uint4 *)to = *(const uint4 *)from;
  else if constexpr (N * sizeof(T) == 8) *(u64 *)to = *(const u64 *)from;
  else if constexpr (N * sizeof(T) == 4) *(u32 *)to = *(const u32 *)from;
  else *(u16 *)to = *(const u16 *)from;
}

__device__ __forceinline__ i64 tiles_of(i64 length, int tile) { return (length + tile - 1) / tile; }
