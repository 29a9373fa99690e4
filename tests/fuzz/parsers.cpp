// libFuzzer's targets, chosen with --parser=NAME. Each must take any bytes, or throw a UserError.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "cmd/tensors/tensors.h"
#include "compiler/driver/driver.h"
#include "compiler/frontends/onnx/importer.h"
#include "compiler/frontends/pt2/file/torch_file.h"
#include "compiler/frontends/pt2/sizes/formula.h"
#include "compiler/support/error.h"
#include "compiler/support/hash.h"
#include "compiler/support/text.h"
#include "compiler/toolchain/elf.h"
#include "runtime/safetensors.h"
#include "runtime/tensors.h"
#include "tests/fuzz/mutations.h"

namespace ingot::fuzz {
namespace {

// The path of a file in memory.
std::string as_file(const Bytes& content) {
  static const int file = memfd_create("input", 0);
  INGOT_ASSERT(ftruncate(file, 0) == 0);
  INGOT_ASSERT(pwrite(file, content.data(), content.size(), 0) == std::ssize(content.view()));
  return fmt::format("/proc/self/fd/{}", file);
}

void check_whole(const pt2::DenseTensor& tensor) {
  INGOT_ASSERT(cmd::byte_count(tensor.dtype, tensor.sizes) == tensor.data.size());
  hash_content(tensor.data.view());  // Reads every byte.
}

void read_archive(const Bytes& input) {
  const std::string path = as_file(input);
  for (const auto& sample : pt2::sample_inputs(path).value_or(std::vector<pt2::DenseTensor>()))
    check_whole(sample);
  pt2::import_programs(path, [](const std::string&) {}, {.trusts_unguarded = true});
}

void read_signature(const Bytes& input) {
  const cmd::Signature signature = cmd::parse_signature(input.view());
  for (const cmd::Entry& entry : signature.entries) INGOT_ASSERT(entry.name == without_controls(entry.name));
  const std::string shown = cmd::indent_json(input.view());
  INGOT_ASSERT(shown == lines_without_controls(shown));
}

// All of the compiler, up to the generated source.
void compile_graph(const Bytes& input) {
  CompileOptions options;
  options.has_external_weights = input.size() % 4 == 0;
  read_signature(Bytes(signature_of({{.path = as_file(input)}}, options)));
}

void compile_onnx(const Bytes& input) {
  if (onnx::is_model(input.view())) read_signature(Bytes(signature_of({{.path = as_file(input)}}, {})));
}

void read_pickle(const Bytes& input) {
  const pt2::Pickle pickle(input.view());
  const Bytes storage(std::string(256, '\1'));
  std::vector<const pt2::Pickled*> objects{&pickle.root()};
  for (size_t next = 0; next < objects.size() && objects.size() < 100; ++next) {
    const pt2::Pickled& object = *objects[next];
    objects.insert(objects.end(), object.items.begin(), object.items.end());
    if (object.kind != pt2::Pickled::Kind::call || !object.items.empty()) continue;
    const pt2::StoredTensor tensor = pt2::unpickle_tensor(object);
    pt2::check_bounds(tensor, storage);
    // Zero strides may ask for a gigabyte, which is allowed but slow.
    if (tensor.layout.count() < 1 << 16)
      check_whole({tensor.dtype, tensor.layout.sizes, pt2::dense_bytes(tensor, storage)});
  }
}

void read_formula(const Bytes& input) {
  static const Exprs symbols{symbol("a", DType::index, {0, 100}, 7),
                             symbol("b", DType::index, {0, Interval::highest}, 3),
                             symbol("c", DType::index, {Interval::lowest, Interval::highest}, Expr()),
                             symbol("d", DType::f64, {}, Expr())};
  const auto named = [](const std::string& name) { return symbols[hash_content(name) % symbols.size()]; };
  const auto source = [&](const pt2::SourcePath& path) { return named(path.empty() ? "" : path.back()); };
  pt2::evaluate_formula(input.view(), {.symbol = named, .source = source});
}

// The runtime reads external weights, and the command reads inputs.
void read_safetensors(const Bytes& input) {
  rt::SafetensorsFile file;
  rt::Report report;
  const bool is_read = file.open(as_file(input).c_str(), report);
  for (size_t index = 0; is_read && index < file.count(); ++index) {
    const auto& [name, tensor] = file.tensors()[index];
    hash_content(name);
    if (tensor.dtype.bits != 0)
      hash_content({rt::address_of(tensor), static_cast<size_t>(rt::dense_bytes(tensor))});
  }
  for (const cmd::NamedTensor& named : cmd::parse_safetensors(input, "input")) check_whole(named.tensor);
}

void read_npy(const Bytes& input) {
  if (cmd::is_npy(input.view())) check_whole(cmd::parse_npy(input, "input"));
}

void read_library(const Bytes& input) {
  if (const auto section = toolchain::read_section(input, ".ingot.signature", "input"))
    hash_content(section->view());
}

struct Parser {
  std::string_view name;
  void (*read)(const Bytes& input);
  std::string (*mutate)(std::string_view content, Random& random) = nullptr;
};

constexpr Parser parsers[] = {
    {"archive", read_archive},
    {"graph", compile_graph, mutate_archive},
    {"onnx", compile_onnx, mutate_protobuf},
    {"pickle", read_pickle},
    {"formula", read_formula},
    {"safetensors", read_safetensors, mutate_safetensors},
    {"npy", read_npy},
    {"library", read_library},
    {"signature", read_signature, mutate_json},
};

const Parser* chosen = nullptr;

}  // namespace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

extern "C" int LLVMFuzzerInitialize(int* count, char*** words) {
  for (const Parser& parser : parsers) {
    if (std::ranges::count(*words, *words + *count, "--parser=" + std::string(parser.name)) != 0)
      chosen = &parser;
  }
  if (chosen != nullptr) return 0;
  fmt::print(stderr, "give one of:\n");
  for (const Parser& parser : parsers) fmt::print(stderr, "  --parser={}\n", parser.name);
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  chosen->read(Bytes(nullptr, {reinterpret_cast<const char*>(data), size}));
  return 0;
} catch (const UserError&) {
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  if (chosen->mutate == nullptr) return LLVMFuzzerMutate(data, size, capacity);
  Random random(seed);
  const std::string mutant = chosen->mutate({reinterpret_cast<const char*>(data), size}, random);
  return mutant.size() > capacity ? size : mutant.copy(reinterpret_cast<char*>(data), capacity);
}

}  // namespace ingot::fuzz
