// Compiling, linking and loading code that stands in for a model and its runtime.
#include <dlfcn.h>
#include <doctest/doctest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <random>

#include "compiler/support/error.h"
#include "compiler/support/files.h"
#include "compiler/targets/cpu/target.h"
#include "compiler/toolchain/compile.h"
#include "compiler/toolchain/elf.h"
#include "compiler/toolchain/embedded.h"
#include "compiler/toolchain/jit.h"
#include "compiler/toolchain/link.h"
#include "compiler/toolchain/nvrtc.h"
#include "tests/unit/scratch.h"

namespace ingot::toolchain {
namespace {

using testing::Scratch;

const Machines machines = codegen::cpu::machines_named({"x86-64-v3", "x86-64-v4"});
const Machine* const v4 = &machines.all.at(0);
const Machine* const v3 = &machines.all.at(1);

struct Probe {
  const char* weights;
  long weights_size;
  int constructed;
  double (*power)(double, double);
  float (*multiply_add)(float, float, float);
  long (*wide_quotient)(long, long, long);
};

constexpr const char* probe_source = R"(
#include "runtime/program.h"
extern "C" {
[[gnu::section(".ingot.weights_location")]] extern const volatile ingot::rt::WeightsLocation ingot_weights{};
[[gnu::section(".ingot.signature")]] extern const char signature[] = "{}";
int pthread_atfork(void (*)(), void (*)(), void (*)());
float multiply_add(float, float, float);
static int constructed;
[[gnu::constructor]] static void construct() { constructed = pthread_atfork(nullptr, nullptr, [] {}) + 1; }

struct Probe { const char* weights; long size; int constructed; void *power, *multiply_add, *wide_quotient; };
const char* volatile kept;
[[gnu::visibility("default")]] Probe ingot_api() {
  kept = signature;
  return {(const char*)((long)&ingot_weights + ingot_weights.offset), ingot_weights.size, constructed,
          (void*)+[](double x, double y) { return __builtin_pow(x, y); }, (void*)multiply_add,
          (void*)+[](long a, long b, long c) { return long((__int128)a * b / c); }};
}
})";

const Code& probe_code() {
  static const Source sources[] = {
      {"probe.cpp", probe_source, v3, Optimisation::quick},
      {"kernel.cpp", R"(extern "C" float multiply_add(float a, float b, float c) { return a * b + c; })",
       v3}};
  static const Code code{compile(sources)};
  return code;
}

Weights sample_weights(uint64_t size) {
  return {.pieces = {{size - 4, Bytes("last")}, {64, Bytes("first")}}, .size = size};
}

void check_probe(void* api, uint64_t size) {
  REQUIRE(api != nullptr);
  const Probe probe = reinterpret_cast<Probe (*)()>(api)();
  const std::string_view weights(probe.weights, probe.weights_size);
  REQUIRE(weights.size() == size);
  CHECK(reinterpret_cast<uintptr_t>(probe.weights) % 4096 == 0);
  CHECK((weights.substr(63, 7) == std::string_view("\0first\0", 7)));
  CHECK(weights.ends_with("last"));
  CHECK(probe.constructed == 1);
  CHECK(probe.power(2, 0.5) == std::sqrt(2.0));
  CHECK(probe.wide_quotient(1L << 62, 12, 16) == 3L << 60);
  // A fused multiply-add would keep the 2^-24 that rounding the product drops.
  CHECK(probe.multiply_add(1 + 0x1p-12F, 1 + 0x1p-12F, -1) == 0x1p-11F);
}

// A fork handler that outlived its code would crash the child.
bool can_fork() {
  const pid_t child = fork();
  if (child == 0) _exit(0);
  int status = 1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST_CASE("a linked library finds its weights, also past 4 GiB") {
  const Scratch folder;
  for (const uint64_t size : {100UL, 5UL << 30}) {
    CAPTURE(size);
    link_library(probe_code(), sample_weights(size), folder / "model.so");
    void* library = dlopen((folder / "model.so").c_str(), RTLD_NOW);
    REQUIRE(library != nullptr);
    check_probe(dlsym(library, "ingot_api"), size);
    CHECK(dlsym(library, "multiply_add") == nullptr);
    dlclose(library);
    CHECK(can_fork());
  }
  CHECK(folder.file_count() == 1);
}

TEST_CASE("code that is loaded in-process behaves like the library") {
  check_probe(LoadedCode(probe_code(), sample_weights(10000)).api(), 10000);
  CHECK(can_fork());
}

TEST_CASE("compiling and linking are deterministic") {
  const Scratch folder;
  const Source source{"probe.cpp", probe_source, v3};
  const auto objects = compile(std::vector{source, source});
  CHECK((objects[0].code.view() == objects[1].code.view()));
  link_library(probe_code(), {}, folder / "a.so");
  link_library(probe_code(), {}, folder / "b.so");
  CHECK((map_file(folder / "a.so").view() == map_file(folder / "b.so").view()));
}

TEST_CASE("each machine has its own instructions and name") {
  const Source sources[] = {
      {"b.cpp",
       "enum { v3 }; static_assert(INGOT_LEVEL == 0 && __FMA__);\n#ifdef __AVX512F__\n#error\n#endif", v3},
      {"c.cpp", "enum { v4 }; static_assert(INGOT_LEVEL == 0 && __AVX512BW__);", v4}};
  const auto objects = compile(sources);
  for (size_t index = 0; index < objects.size(); ++index) {
    CHECK(objects[index].tag == sources[index].machine->tag);
    CHECK(is_elf(objects[index].code.view()));
  }
}

TEST_CASE("the precompiled headers give the same code as their text") {
  const std::string text = R"(#include "kernels/cpu/prelude.h"
      using namespace ingot::cpu;
      void kernel(float* x, long count) { store(x, exp(load(x, Full{})), Tail{count}); })";
  for (const Machine* machine : {v3, v4}) {
    const auto objects = compile(
        std::vector<Source>{{"a.cpp", text, machine}, {"a.cpp", text, machine, Optimisation::full, false}});
    CHECK((objects[0].code.view() == objects[1].code.view()));
  }
}

TEST_CASE("failures carry the tools' diagnostics and leave the output alone") {
  const struct {
    const char* text;
    const char* diagnostic;
  } cases[] = {
      {"int f() { return missing; }", "bad.cpp:1:18: error: use of undeclared identifier"},
      {"#include <stdio.h>", "'stdio.h' file not found"},
      {R"(void f() { asm("nonsense"); })", "nonsense"},
  };
  for (const auto& c : cases) {
    CHECK_THROWS_WITH_AS(compile(std::vector<Source>{{"bad.cpp", c.text, v3}}),
                         doctest::Contains(c.diagnostic), InternalError);
  }

  const Scratch folder;
  write_file(folder / "model.so", "old");
  const Code incomplete{{probe_code().objects[0]}};
  CHECK_THROWS_WITH_AS(link_library(incomplete, {}, folder / "model.so"), doctest::Contains("multiply_add"),
                       InternalError);
  CHECK((map_file(folder / "model.so").view() == "old"));
  CHECK_THROWS_WITH_AS(LoadedCode(incomplete, Weights{}).api(), doctest::Contains("multiply_add"),
                       InternalError);
}

TEST_CASE("a section is read from a library that may be damaged") {
  const Scratch folder;
  link_library(probe_code(), sample_weights(100), folder / "model.so");
  const Bytes file = map_file(folder / "model.so");
  const auto signature_of = [](const Bytes& bytes) {
    return read_section(bytes, ".ingot.signature", "m.so");
  };
  CHECK((signature_of(file).value_or(Bytes()).view() == std::string_view("{}\0", 3)));
  CHECK(!read_section(file, ".ingot", "m.so"));
  for (const size_t size : {size_t{0}, size_t{10}, size_t{100}, file.size() / 2, file.size() - 1}) {
    CHECK_THROWS_AS(signature_of(file.slice(0, size)), UserError);
  }

  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string content(file.view());
    for (int count = 0; count < 20; ++count) content[random() % content.size()] = static_cast<char>(random());
    const Bytes damaged(content);
    try {
      if (const auto found = signature_of(damaged)) {
        REQUIRE(found->data() + found->size() <= damaged.data() + damaged.size());
      }
    } catch (const UserError&) {
      ++refused;
    }
  }
  CHECK(refused > 0);
}

TEST_CASE("CUDA source compiles without a GPU") {
  if (!has_cuda_runtime()) {
    MESSAGE("skipped: the build found no headers of CUDA");
    return;
  }
  const std::string source = R"(#include "kernels/types.h"
      extern "C" __global__ void step(ingot::f32* x) { x[0] = x[1] * x[2] + x[3]; })";
  const auto compiled = [](const std::string& text, const std::vector<int>& architectures) {
    return compile_cuda(std::vector<DeviceSource>{{text}}, architectures).at(0);
  };
  const DeviceCode code = compiled(source, {90, 80});
  REQUIRE(code.cubins.size() == 2);
  CHECK(code.cubins[1].architecture == 80);
  CHECK(is_elf(code.cubins[1].code.view()));
  CHECK(code.ptx.find(".target sm_90") != std::string::npos);
  CHECK(code.ptx.find("fma") == std::string::npos);
  CHECK_THROWS_WITH_AS(compiled(source, {11}), doctest::Contains("sm_11"), UserError);
  CHECK_THROWS_WITH_AS(compiled("nonsense", {90}), doctest::Contains("model.cu"), InternalError);
}

}  // namespace
}  // namespace ingot::toolchain
