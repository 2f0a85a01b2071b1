// Applies writes that may collide, in their order and without atomics, so sums are repeatable and the
// last write wins. Each of `parts` takes a range of the writes. Within it a place belongs to one warp, which
// looks through the range for its own. A write covers `width` elements; apply(part, write, i) handles one.
template <int PIECE, class Place, class Apply>
__device__ __forceinline__ void scatter_in_order(i64 parts, i64 writes, i64 width, i64 owners, Place place, Apply apply) {
  const int lane = threadIdx.x % 32;
  const i64 shares = parts * owners * tiles_of(width, PIECE), length = (writes + parts - 1) / parts;
  for (i64 share = ((i64)blockIdx.x * BLOCK + threadIdx.x) / 32; share < shares; share += (i64)gridDim.x * WARPS) {
    const i64 owner = share % owners, part = share / owners % parts, last = (part + 1) * length < writes ? (part + 1) * length : writes;
    const i64 start = share / owners / parts * PIECE, stop = start + PIECE < width ? start + PIECE : width;
    for (i64 first = part * length; first < last; first += 32) {
      // Places are multiples of a row's length, so they are hashed to spread them over the owners.
      bool own = first + lane < last && (i64)((((u64)place(first + lane) * 0x9E3779B97F4A7C15ULL) >> 32) * owners >> 32) == owner;
      for (unsigned left = __ballot_sync(~0u, own); left; left &= left - 1)
        for (i64 i = start + lane; i < stop; i += 32) apply(part, first + __ffs(left) - 1, i);
    }
  }
}
