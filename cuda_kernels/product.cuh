// A matrix product with its epilogue. Each thread keeps M x N sums in registers. From fastest to slowest, a
// block's threads lie LANES along the depth, ACROSS along the columns, DOWN along the rows, and the rest, in
// layers, along the depth again. left(batch, i, k, tap) and right(batch, j, k, tap) give the operands.
template <class T, class I, int M, int N, int LANES, int ACROSS, int DOWN, bool IS_LONG> struct Tile {
  static constexpr int LAYERS = BLOCK / (LANES * ACROSS * DOWN), SHARERS = LANES * LAYERS, HEIGHT = M * DOWN, WIDTH = N * ACROSS;
  const I rows, columns, top, edge;
  const int lane = threadIdx.x % LANES, x = threadIdx.x / LANES % ACROSS, y = threadIdx.x / (LANES * ACROSS) % DOWN;
  const int layer = threadIdx.x / (LANES * ACROSS * DOWN);
  T sums[M * N] = {}, earlier[M * N] = {};

  __device__ __forceinline__ I row(int m) { return top + m < rows ? top + m : rows - 1; }  // spare ones repeat the last
  __device__ __forceinline__ I column(int n) { return edge + n < columns ? edge + n : columns - 1; }

  template <class Step> __device__ __forceinline__ void add(const T (&a)[M], const T (&b)[N], Step step) {
#pragma unroll
    for (int n = 0; n < M * N; n++) sums[n] = step(a[n / N], b[n % N], sums[n]);
  }

  template <int TERMS> __device__ __forceinline__ void end_round(int round) {
    if (IS_LONG && round % (2048 / TERMS + 1) == 0)  // one long running sum would lose its digits
#pragma unroll
      for (int n = 0; n < M * N; n++) earlier[n] += sums[n], sums[n] = 0;
  }

  // Reads through the first-level cache, which is soonest for thin and small products. A window's TAPS are unrolled.
  template <int TAPS, int UNROLL, class Left, class Right, class Step>
  __device__ __forceinline__ void add_directly(I start, I stop, Left left, Right right, Step step) {
    auto add_terms = [&](I k) {
#pragma unroll
      for (int tap = 0; tap < TAPS; tap++) {
        T a[M], b[N];
#pragma unroll
        for (int m = 0; m < M; m++) a[m] = left(row(y * M + m), k, tap);
#pragma unroll
        for (int n = 0; n < N; n++) b[n] = right(column(x + n * ACROSS), k, tap);
        add(a, b, step);
      }
    };
    I k = start + layer * LANES + lane;
#pragma unroll 1
    for (int round = 1; k + (UNROLL - 1) * SHARERS < stop; k += UNROLL * SHARERS, round++) {
#pragma unroll
      for (int u = 0; u < UNROLL; u++) add_terms(k + u * SHARERS);
      end_round<UNROLL * TAPS>(round);
    }
#pragma unroll
    for (int u = 0; u < UNROLL - 1; u++)
      if (k + u * SHARERS < stop) add_terms(k + u * SHARERS);
  }

  // One thread's share of a LENGTH x DEPTH piece of an operand, on its way to shared memory.
  template <int LENGTH, int DEPTH, bool ALONG_DEPTH> struct Share {
    static constexpr int FAST = ALONG_DEPTH ? (DEPTH < 32 ? DEPTH : 32) : (LENGTH < 32 ? LENGTH : 32);
    static constexpr int APART = ALONG_DEPTH ? BLOCK / FAST : FAST, DEEPER = BLOCK / APART;
    static constexpr int EACH = (LENGTH + APART - 1) / APART, COUNT = EACH * (DEPTH / DEEPER);
    T held[COUNT];
    template <class Visit> __device__ __forceinline__ void visit(Visit action) {
      const int fast = threadIdx.x % FAST, slow = threadIdx.x / FAST;
#pragma unroll
      for (int n = 0; n < COUNT; n++) {
        const int i = (ALONG_DEPTH ? slow : fast) + n % EACH * APART, k = (ALONG_DEPTH ? fast : slow) + n / EACH * DEEPER;
        if (LENGTH % APART == 0 || i < LENGTH) action(held[n], i, k);
      }
    }
  };

  // Passes the operands through shared memory. The next pieces are on their way while the last are multiplied.
  template <int DEPTH, bool LEFT_ALONG_DEPTH, bool RIGHT_ALONG_DEPTH, class Left, class Right, class Step>
  __device__ __forceinline__ void add_in_stages(I start, I stop, T *room, Left left, Right right, Step step) {
    constexpr int WIDE = 16 / sizeof(T), PITCH = HEIGHT + WIDTH + WIDE;
    Share<HEIGHT, DEPTH, LEFT_ALONG_DEPTH> of_left;
    Share<WIDTH, DEPTH, RIGHT_ALONG_DEPTH> of_right;
    auto fetch = [&](I first) {
      of_left.visit([&](T &to, int i, int k) { to = first + k < stop ? left(row(i), first + k, 0) : T(0); });
      of_right.visit([&](T &to, int j, int k) { to = first + k < stop ? right(column(j), first + k, 0) : T(0); });
    };
    fetch(start);
    __syncthreads();
    int round = 1;
#pragma unroll 1
    for (I first = start; first < stop; first += DEPTH, round++) {
      T *pieces = room + round % 2 * DEPTH * PITCH;
      // A thread's values lie together, in runs of one wide read.
      auto place = [](int owner, int owners, int n) { return (n / WIDE * owners + owner) * WIDE + n % WIDE; };
      of_left.visit([&](T &value, int i, int k) { pieces[k * PITCH + place(i / M, DOWN, i % M)] = value; });
      of_right.visit([&](T &value, int j, int k) { pieces[k * PITCH + HEIGHT + place(j % ACROSS, ACROSS, j / ACROSS)] = value; });
      __syncthreads();
      fetch(first + DEPTH);
#pragma unroll
      for (int k = 0; k < DEPTH; k += LAYERS) {
        alignas(16) T a[M], b[N];
        const T *line = pieces + (k + layer) * PITCH;
#pragma unroll
        for (int m = 0; m < M; m += WIDE) move_wide<WIDE, false>(a + m, line + place(y, DOWN, m));
#pragma unroll
        for (int n = 0; n < N; n += WIDE) move_wide<WIDE, false>(b + n, line + HEIGHT + place(x, ACROSS, n));
        add(a, b, step);
      }
      end_round<DEPTH / LAYERS>(round);
    }
  }

  // Joins the sharers' sums. prepare(i, j, slot, sum) reads what the epilogue needs and store(i, j, slot)
  // writes it, so that several reads are under way before the first write.
  template <int SLOTS, class Prepare, class Store> __device__ __forceinline__ void finish(T *room, Prepare prepare, Store store) {
#pragma unroll
    for (int n = 0; n < M * N; n++) {
      if (IS_LONG) sums[n] += earlier[n];
#pragma unroll
      for (int distance = LANES / 2; distance; distance /= 2) sums[n] += (T)__shfl_xor_sync(~0u, sums[n], distance);
    }
    if constexpr (SHARERS > 1) {
      __syncthreads();
#pragma unroll
      for (int n = 0; n < M * N; n++)
        if (lane == 0) room[(layer * HEIGHT + y * M + n / N) * WIDTH + x + n % N * ACROSS] = sums[n];
      __syncthreads();
    }
    constexpr int OWN = SHARERS > 1 ? (HEIGHT * WIDTH + BLOCK - 1) / BLOCK : M * N;
    auto i_of = [&](int n) { return SHARERS > 1 ? (n * BLOCK + (int)threadIdx.x) / WIDTH : y * M + n / N; };
    auto j_of = [&](int n) { return SHARERS > 1 ? (n * BLOCK + (int)threadIdx.x) % WIDTH : x + n % N * ACROSS; };
#pragma unroll
    for (int first = 0; first < OWN; first += SLOTS) {
#pragma unroll
      for (int n = first; n < first + SLOTS && n < OWN; n++) {
        if (SHARERS > 1 && i_of(n) >= HEIGHT) continue;
        T sum = SHARERS > 1 ? room[n * BLOCK + threadIdx.x] : sums[n];
#pragma unroll
        for (int other = 1; other < LAYERS; other++) sum += room[other * HEIGHT * WIDTH + n * BLOCK + threadIdx.x];
        prepare(row(i_of(n)), column(j_of(n)), n - first, sum);
      }
#pragma unroll
      for (int n = first; n < first + SLOTS && n < OWN; n++)
        if (i_of(n) < HEIGHT && top + i_of(n) < rows && edge + j_of(n) < columns) store(top + i_of(n), edge + j_of(n), n - first);
    }
  }
};

// With a STAGE, that much of the depth at a time passes through shared memory. Each of `parts` takes a range of the depth.
template <class T, class I, int M, int N, int LANES, int ACROSS, int DOWN, int STAGE, bool LEFT_ALONG_DEPTH, bool RIGHT_ALONG_DEPTH,
          int TAPS, int UNROLL, int SLOTS, bool IS_LONG, class Left, class Right, class Step, class Prepare, class Store>
__device__ __forceinline__ void tiled_product(I parts, I batches, I rows, I columns, I depth, T *room, Left left, Right right,
                                              Step step, Prepare prepare, Store store) {
  using Own = Tile<T, I, M, N, LANES, ACROSS, DOWN, IS_LONG>;
  constexpr int UNIT = STAGE ? STAGE : Own::SHARERS;
  const I down = (rows + Own::HEIGHT - 1) / Own::HEIGHT, across = (columns + Own::WIDTH - 1) / Own::WIDTH;
  const I length = (depth + parts * UNIT - 1) / (parts * UNIT) * UNIT;
  for (I number = blockIdx.x; number < parts * batches * down * across; number += gridDim.x) {
    const I batch = number / down / across % batches, part = parts == 1 ? 0 : number / down / across / batches;
    const I start = part * length, stop = start + length < depth ? start + length : depth;
    Own tile = {rows, columns, number % down * Own::HEIGHT, number / down % across * Own::WIDTH};
    auto own_left = [&](I i, I k, int tap) { return left(batch, i, k, tap); };
    auto own_right = [&](I j, I k, int tap) { return right(batch, j, k, tap); };
    if constexpr (STAGE > 0) tile.template add_in_stages<STAGE, LEFT_ALONG_DEPTH, RIGHT_ALONG_DEPTH>(start, stop, room, own_left, own_right, step);
    else tile.template add_directly<TAPS, UNROLL>(start, stop, own_left, own_right, step);
    tile.template finish<SLOTS>(
        room, [&](I i, I j, int slot, T sum) { prepare(part, batch, i, j, slot, sum); },
        [&](I i, I j, int slot) { store(part, batch, i, j, slot); });
  }
}
