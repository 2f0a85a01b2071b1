// Stands in for NVRTC. The real one must accept the source first; then g++ builds it for the simulator.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <regex>
#include <sstream>
#include <string>

#include "image.h"

struct Program { void *real; std::string source, log, image; ImageHeader header; };

template <class... Arguments> static int real(const char *name, Arguments... arguments) {
  static void *builtins = dlopen(getenv("CUDASIM_NVRTC_BUILTINS"), RTLD_NOW);  // which it looks for by name
  static void *library = dlopen(getenv("CUDASIM_NVRTC"), RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  return ((int (*)(Arguments...))dlsym(library, name))(arguments...);
}

static std::string contents(const std::string &path) { return (std::stringstream() << std::ifstream(path).rdbuf()).str(); }

static bool build_for_simulator(Program &program) {
  std::string folder = std::filesystem::temp_directory_path() / "cudasim-XXXXXX", entries;
  if (!mkdtemp(folder.data())) return false;
  static const std::regex kernel(R"(__global__ void (?:__launch_bounds__\([^)]*\) )?(\w+))");
  for (std::sregex_iterator match(program.source.begin(), program.source.end(), kernel), end; match != end; ++match)
    entries += "SIM_KERNEL(" + (*match)[1].str() + ")";
  std::ofstream(folder + "/module.cpp") << program.source << "\nSIM_MODULE(" << entries << ")\n";
  std::string command = "cd '" + folder + R"(' && LD_PRELOAD= g++ -std=c++17 -O1 -w -pipe -shared -fPIC -nostdlib \
    -fno-exceptions -fno-threadsafe-statics -fno-gnu-unique -fno-strict-aliasing -ffp-contract=off -fno-math-errno \
    -fsanitize=kernel-address,bounds --param asan-instrumentation-with-call-threshold=0 --param asan-stack=0 \
    --param asan-globals=0 -Wl,-Bsymbolic -include "$CUDASIM_HEADER" module.cpp -o module.so -lm 2>log)";
  bool built = !system(command.c_str());
  std::string library = contents(folder + "/module.so");
  program.header.bytes = library.size();
  program.image = std::string((char *)&program.header, sizeof(ImageHeader)) + library;
  program.log += contents(folder + "/log");
  std::filesystem::remove_all(folder);
  return built;
}

extern "C" {
int nvrtcVersion(int *major, int *minor) { return real("nvrtcVersion", major, minor); }
int nvrtcGetNumSupportedArchs(int *count) { return real("nvrtcGetNumSupportedArchs", count); }
int nvrtcGetSupportedArchs(int *numbers) { return real("nvrtcGetSupportedArchs", numbers); }
int nvrtcGetPTXSize(Program *program, size_t *bytes) { return *bytes = program->image.size(), 0; }
int nvrtcGetPTX(Program *program, char *to) { return program->image.copy(to, std::string::npos), 0; }
// There is no machine code for a virtual architecture.
int nvrtcGetCUBINSize(Program *program, size_t *bytes) { return *bytes = program->header.is_ptx ? 0 : program->image.size(), 0; }
int nvrtcGetCUBIN(Program *program, char *to) { return program->header.is_ptx ? 0 : nvrtcGetPTX(program, to); }
int nvrtcGetProgramLogSize(Program *program, size_t *bytes) { return *bytes = program->log.size() + 1, 0; }
int nvrtcGetProgramLog(Program *program, char *to) { return strcpy(to, program->log.c_str()), 0; }

int nvrtcCreateProgram(Program **program, const char *source, const char *name, int count, const char **headers, const char **names) {
  *program = new Program{0, source};
  return real("nvrtcCreateProgram", &(*program)->real, source, name, count, headers, names);
}

int nvrtcDestroyProgram(Program **program) {
  int status = real("nvrtcDestroyProgram", &(*program)->real);
  return delete *program, *program = 0, status;
}

int nvrtcCompileProgram(Program *program, int count, const char **options) {
  int status = real("nvrtcCompileProgram", program->real, count, options);
  int major, minor;
  nvrtcVersion(&major, &minor);
  ImageHeader &header = program->header;
  header.version = 1000 * major + 10 * minor;
  for (int n = 0; n < count; n++) {
    sscanf(options[n], "--gpu-architecture=sm_%d", &header.architecture);
    header.is_ptx |= sscanf(options[n], "--gpu-architecture=compute_%d", &header.architecture) == 1;
  }
  size_t bytes;
  real("nvrtcGetProgramLogSize", program->real, &bytes);
  program->log.resize(bytes);
  real("nvrtcGetProgramLog", program->real, program->log.data());
  program->log.pop_back();
  return status ? status : build_for_simulator(*program) ? 0 : 6;  // NVRTC_ERROR_COMPILATION
}
}
