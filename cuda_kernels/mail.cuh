// These two carry small amounts between pinned host memory and the device. They start sooner than a
// copy engine, and the host learns that they are done by watching for the launch's ticket.
extern "C" __global__ void receive(uint4 *inbox, const uint4 *staging, i64 count, volatile i64 *receipt) {
#pragma unroll 4
  for (int n = threadIdx.x; n < count; n += BLOCK) inbox[n] = staging[n];
  __syncthreads();
  if (threadIdx.x == 0) *receipt = *(i64 *)inbox;
}

struct Parcels { struct { u8 *to; const u8 *from; i64 bytes; } each[$PARCELS]; };

extern "C" __global__ void send(const i64 *inbox, volatile i64 *receipt, Parcels parcels) {
  const i64 ticket = *inbox;
#pragma unroll
  for (int p = 0; p < $PARCELS; p++) {
    const auto [to, from, bytes] = parcels.each[p];
    const int words = bytes / 16;  // a parcel that long is aligned
    for (int n = threadIdx.x; n < words; n += BLOCK) ((uint4 *)to)[n] = ((const uint4 *)from)[n];
    if (16 * words + threadIdx.x < bytes) to[16 * words + threadIdx.x] = from[16 * words + threadIdx.x];
  }
  __threadfence_system();
  __syncthreads();
  if (threadIdx.x == 0) *receipt = ticket;
}
