// The few NCCL calls that symdl makes, between processes on one machine. The ranks meet in a mapped temporary file.
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "simulator.h"

enum { SUCCESS = 0, CUDA_ERROR = 1, SYSTEM_ERROR = 2, INVALID_ARGUMENT = 4, INVALID_USAGE = 5, REMOTE_ERROR = 6, RANKS = 8, SLOT = 1 << 22 };
struct Identity { char path[128]; };
struct Meeting { std::atomic<long> arrivals; int devices[RANKS]; alignas(8) char slots[RANKS][SLOT]; };
static bool network_is_down;
struct Communicator {
  Meeting *meeting;
  int size, rank, device;
  long rounds;
  void barrier() {
    for (meeting->arrivals++, rounds++; meeting->arrivals < rounds * size;) sched_yield();
  }
};

// Combines the ranks' elements by NCCL's operation `op`, or takes those of `root`.
template <class T> static int exchange(const void *from, void *to, size_t n, int op, int root, Communicator *c, CUstream stream) {
  if (!c || n * sizeof(T) > SLOT || root >= c->size || op < 0 || op > 3 || current_device() != c->device) return INVALID_ARGUMENT;
  CUresult queued = enqueue(stream, [=] {
    count("nccl collectives");
    if ((is_stuck = network_is_down)) return;
    if (!is_device_memory(from, n * sizeof(T), c->device) || !is_device_memory(to, n * sizeof(T), c->device))
      return fault(CUDA_ERROR_ILLEGAL_ADDRESS, "a buffer given to NCCL lies outside device memory");
    memcpy(c->meeting->slots[c->rank], from, n * sizeof(T));
    c->barrier();
    for (size_t i = 0; i < n; i++) {
      T total = ((T *)c->meeting->slots[std::max(root, 0)])[i];
      for (int rank = 1; root < 0 && rank < c->size; rank++) {
        T x = ((T *)c->meeting->slots[rank])[i];
        total = op == 0 ? total + x : op == 1 ? total * x : op == 2 ? std::max(total, x) : std::min(total, x);
      }
      ((T *)to)[i] = total;
    }
    c->barrier();
  });
  return queued ? CUDA_ERROR : SUCCESS;
}

template <class... Arguments> static int by_type(int type, Arguments... arguments) {
  switch (type) {
    case 2: return exchange<int32_t>(arguments...);
    case 3: return exchange<uint32_t>(arguments...);
    case 4: return exchange<int64_t>(arguments...);
    case 5: return exchange<uint64_t>(arguments...);
    case 7: return exchange<float>(arguments...);
    case 8: return exchange<double>(arguments...);
  }
  return INVALID_ARGUMENT;
}

extern "C" {
const char *ncclGetErrorString(int status) { return status == INVALID_USAGE ? "invalid usage" : "simulated failure"; }
const char *ncclGetLastError(Communicator *) { return network_is_down ? "the network is down" : ""; }
void sim_cut_network(int is_down) { network_is_down = is_down; }
int ncclCommGetAsyncError(Communicator *c, int *status) { return *status = is_stuck ? REMOTE_ERROR : SUCCESS, c ? SUCCESS : INVALID_ARGUMENT; }
int ncclCommAbort(Communicator *c) { return is_stuck = false, munmap(c->meeting, sizeof(Meeting)), delete c, SUCCESS; }

int ncclGetUniqueId(Identity *identity) {
  int file = mkstemp(strcpy(identity->path, "/tmp/cudasim-nccl-XXXXXX"));
  return file < 0 || ftruncate(file, sizeof(Meeting)) || close(file) ? SYSTEM_ERROR : SUCCESS;
}

int ncclCommInitRank(Communicator **made, int size, Identity identity, int rank) {
  if (size > RANKS || rank < 0 || rank >= size || current_device() < 0) return INVALID_ARGUMENT;
  void *memory = mmap(0, sizeof(Meeting), PROT_READ | PROT_WRITE, MAP_SHARED, open(identity.path, O_RDWR), 0);
  if (memory == MAP_FAILED) return SYSTEM_ERROR;
  Communicator *c = *made = new Communicator{(Meeting *)memory, size, rank, current_device(), 0};
  c->meeting->devices[rank] = c->device;
  c->barrier();
  unlink(identity.path);
  return std::count(c->meeting->devices, c->meeting->devices + size, c->device) == 1 ? SUCCESS : INVALID_USAGE;
}

int ncclAllReduce(const void *from, void *to, size_t n, int type, int op, Communicator *c, CUstream stream) {
  return by_type(type, from, to, n, op, -1, c, stream);
}

int ncclBroadcast(const void *from, void *to, size_t n, int type, int root, Communicator *c, CUstream stream) {
  return root < 0 ? INVALID_ARGUMENT : by_type(type, from, to, n, 0, root, c, stream);
}
}
