#include "compiler/toolchain/nvrtc.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <memory>

#include "compiler/support/error.h"
#include "compiler/support/parallel.h"
#include "compiler/toolchain/embedded.h"
#include "runtime/cuda/find_library.h"

namespace ingot::toolchain {
namespace {

void* open_nvrtc() {
  if (void* library = cuda::open_nvidia_library("libnvrtc")) return library;
  throw UserError(
      "compiling for CUDA needs NVRTC (libnvrtc.so.12 or .13), which was not found; install it from the CUDA "
      "toolkit or with pip (nvidia-cuda-nvrtc), or point CUDA_HOME or LD_LIBRARY_PATH at it");
}

// NVRTC opens its built-ins by name alone, which finds them beside it only if they are loaded already.
void load_builtins(int (*version)(int* major, int* minor)) {
  int major = 0;
  int minor = 0;
  Dl_info place{};
  if (version(&major, &minor) != 0 || dladdr(reinterpret_cast<void*>(version), &place) == 0) return;
  const auto name = fmt::format("libnvrtc-builtins.so.{}.{}", major, minor);
  dlopen(std::filesystem::path(place.dli_fname).replace_filename(name).c_str(), cuda::library_flags);
}

// The part of nvrtc.h that we use, so that building ingot does not need it. Zero is success.
struct Nvrtc {
  // Something that a program holds after compiling.
  struct Product {
    int (*size)(void* program, size_t* size);
    int (*read)(void* program, char* content);

    std::string of(void* program) const {
      size_t count = 0;
      INGOT_ASSERT(size(program, &count) == 0);
      std::string content(count, '\0');
      INGOT_ASSERT(read(program, content.data()) == 0);
      return content;
    }
    std::string text_of(void* program) const {
      std::string text = of(program);
      if (text.ends_with('\0')) text.pop_back();
      return text;
    }
  };

  Nvrtc() {
    void* library = open_nvrtc();
    const auto bind = [&]<class Function>(Function& function, const char* name) {
      function = reinterpret_cast<Function>(dlsym(library, name));
      if (function == nullptr) throw UserError("the installed NVRTC lacks {}; install CUDA 12 or 13", name);
    };
    int (*version)(int* major, int* minor) = nullptr;
    bind(version, "nvrtcVersion");
    load_builtins(version);
    bind(create, "nvrtcCreateProgram");
    bind(destroy, "nvrtcDestroyProgram");
    bind(compile, "nvrtcCompileProgram");
    bind(count_architectures, "nvrtcGetNumSupportedArchs");
    bind(list_architectures, "nvrtcGetSupportedArchs");
    bind(log.size, "nvrtcGetProgramLogSize");
    bind(log.read, "nvrtcGetProgramLog");
    bind(cubin.size, "nvrtcGetCUBINSize");
    bind(cubin.read, "nvrtcGetCUBIN");
    bind(ptx.size, "nvrtcGetPTXSize");
    bind(ptx.read, "nvrtcGetPTX");
  }

  int (*create)(void** program, const char* source, const char* name, int header_count,
                const char* const* headers, const char* const* header_names);
  int (*destroy)(void** program);
  int (*compile)(void* program, int option_count, const char* const* options);
  int (*count_architectures)(int* count);
  int (*list_architectures)(int* architectures);
  Product log, cubin, ptx;
};

const Nvrtc& nvrtc() {
  static const Nvrtc loaded;
  return loaded;
}

void require_known(std::span<const int> architectures) {
  int count = 0;
  nvrtc().count_architectures(&count);
  std::vector<int> known(count);
  nvrtc().list_architectures(known.data());
  for (const int architecture : architectures) {
    if (std::ranges::count(known, architecture) == 0) {
      throw UserError("the installed NVRTC cannot compile for sm_{}; it knows sm_{}", architecture,
                      fmt::join(known, ", sm_"));
    }
  }
}

std::shared_ptr<void> compile_for(const std::string& architecture, const std::string& source) {
  std::vector<const char*> names;
  std::vector<const char*> contents;
  for (const EmbeddedFile& header : embedded_headers()) {
    names.push_back(header.name.data());
    contents.push_back(header.content.data());
  }
  void* handle = nullptr;
  INGOT_ASSERT(nvrtc().create(&handle, source.c_str(), "model.cu", static_cast<int>(names.size()),
                              contents.data(), names.data()) == 0);
  std::shared_ptr<void> program(handle, [](void* done) { nvrtc().destroy(&done); });

  const std::string target = fmt::format("--gpu-architecture={}", architecture);
  const char* options[] = {target.c_str(),        "--std=c++20",
                           "--fmad=false",        "--device-as-default-execution-space",
                           "--no-source-include", "--disable-warnings"};
  const int status = nvrtc().compile(handle, std::size(options), options);
  constexpr int builtins_are_missing = 7;  // NVRTC_ERROR_BUILTIN_OPERATION_FAILURE
  if (status == builtins_are_missing)
    throw UserError("NVRTC is not fully installed: {}", nvrtc().log.text_of(handle));
  if (status != 0) {
    throw InternalError(
        fmt::format("generated CUDA source does not compile:\n{}", nvrtc().log.text_of(handle)));
  }
  return program;
}

}  // namespace

void require_cuda() {
  if (!has_cuda_runtime()) {
    throw UserError(
        "this ingot was built without CUDA's headers; install the CUDA toolkit and build it again");
  }
  nvrtc();
}

std::vector<DeviceCode> compile_cuda(std::span<const DeviceSource> sources,
                                     std::span<const int> architectures) {
  INGOT_ASSERT(!architectures.empty());
  require_cuda();
  require_known(architectures);
  const size_t newest = std::ranges::max_element(architectures) - architectures.begin();
  std::vector<DeviceCode> codes(sources.size(), {.cubins = std::vector<Cubin>(architectures.size())});
  // The PTX for one generation's own instructions runs on no later one, so it takes one more compilation.
  const size_t targets = architectures.size() + 1;
  for_each_in_parallel(sources.size() * targets, [&](size_t job) {
    const DeviceSource& source = sources[job / targets];
    DeviceCode& code = codes[job / targets];
    const size_t target = job % targets;
    const auto is_specific = [&](size_t index) {
      return source.uses_warp_groups && architectures[index] == 90;
    };
    if (target == architectures.size()) {
      if (is_specific(newest)) code.ptx = nvrtc().ptx.text_of(compile_for("compute_90", source.text).get());
      return;
    }
    const auto program = compile_for(
        fmt::format("sm_{}{}", architectures[target], is_specific(target) ? "a" : ""), source.text);
    code.cubins[target] = {architectures[target], Bytes(nvrtc().cubin.of(program.get()))};
    if (target == newest && !is_specific(target)) code.ptx = nvrtc().ptx.text_of(program.get());
  });
  return codes;
}

}  // namespace ingot::toolchain
