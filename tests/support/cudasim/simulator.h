// What the parts of the simulated device share.
#pragma once
#include <cuda.h>

#include <cstdint>
#include <functional>
#include <string>

struct SimKernel {
  const char *name;
  void (*run)(const char *parameters);  // one thread
  unsigned parameter_bytes;
};

struct SimModule {
  const SimKernel *kernels;                // ends with a null name
  char *start, *shared_start, *end;        // the loaded image; __shared__ variables are its .bss
};

struct Launch {
  const SimModule *module;
  const SimKernel *kernel;
  unsigned grid[3], block[3];
  std::string parameters;
  int device;
};

extern bool is_stuck;  // on a collective that cannot complete
bool is_device_memory(const void *start, size_t bytes, int device);
bool is_pinned_memory(const void *start, size_t bytes);
// Queues work behind what the stream already holds, or records it if the stream is capturing.
CUresult enqueue(CUstream stream, std::function<void()> work);
// Breaks the context, as a fault on a real device does.
void fault(CUresult error, const std::string &what);
void count(const char *event, long amount = 1);
int current_device();  // -1 with no context
void execute(const Launch &launch);
