// What the simulated NVRTC gives the simulated driver: this header, and then a shared object.
#pragma once
#include <cstddef>

struct ImageHeader {
  char magic[8] = "cudasim";
  size_t bytes;
  int architecture, is_ptx, version;  // as 90 for sm_90, and 12090 for NVRTC 12.9
};
