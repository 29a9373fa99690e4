// ingot run
#include <fmt/format.h>

#include <cmath>

#include "cmd/caller.h"
#include "cmd/log.h"
#include "cmd/paths.h"
#include "cmd/tensors/made_up_inputs.h"
#include "cmd/tensors/tensor_files.h"
#include "compiler/support/error.h"

namespace ingot::cmd {
namespace {

void print_output(const NamedTensor& output) {
  constexpr size_t most_shown = 8;
  const size_t count = element_count(output.tensor);
  std::vector<std::string> values;
  for (size_t index = 0; index < std::min(count, most_shown); ++index)
    values.push_back(format_element(output.tensor, index));
  if (count > most_shown) values.emplace_back("...");
  fmt::print("{}: {} = [{}]\n", output.name, type_and_shape(output.tensor), fmt::join(values, ", "));
}

std::string subscript_of(size_t index, const std::vector<int64_t>& sizes) {
  std::vector<size_t> subscript(sizes.size());
  for (size_t axis = sizes.size(); axis-- > 0; index /= sizes[axis]) subscript[axis] = index % sizes[axis];
  return fmt::format("[{}]", fmt::join(subscript, ", "));
}

// How far beyond the tolerance `actual` lies. Integers, NaNs and infinities have none.
long double excess(long double actual, long double expected, DType dtype, const RunArguments& arguments) {
  if (actual == expected || (std::isnan(actual) && std::isnan(expected))) return 0;
  if (!std::isfinite(actual) || !std::isfinite(expected)) return HUGE_VALL;
  const long double allowed =
      arguments.absolute_tolerance + arguments.relative_tolerance * std::abs(expected);
  return std::abs(actual - expected) - (is_float(dtype) ? allowed : 0);
}

std::optional<std::string> find_mismatch(const NamedTensor& output, const DenseTensor& expected,
                                         const RunArguments& arguments) {
  const DenseTensor& actual = output.tensor;
  if (actual.dtype != expected.dtype || actual.sizes != expected.sizes) {
    return fmt::format("{} is {} but {} is expected", output.name, type_and_shape(actual),
                       type_and_shape(expected));
  }
  if (is_complex(actual.dtype))
    return find_mismatch({output.name, as_real(actual)}, as_real(expected), arguments);
  size_t wrong = 0;
  size_t worst = 0;
  long double worst_excess = 0;
  for (size_t index = 0; index < element_count(actual); ++index) {
    const long double beyond =
        excess(element_at(actual, index), element_at(expected, index), actual.dtype, arguments);
    if (beyond > 0) ++wrong;
    if (beyond > worst_excess) std::tie(worst, worst_excess) = std::pair(index, beyond);
  }
  if (wrong == 0) return std::nullopt;
  return fmt::format("{} differs in {} of {} elements; the worst, at {}, is {} but {} is expected",
                     output.name, wrong, element_count(actual), subscript_of(worst, actual.sizes),
                     format_element(actual, worst), format_element(expected, worst));
}

void check_outputs(const std::vector<NamedTensor>& outputs,
                   const std::vector<std::optional<DenseTensor>>& expected, const RunArguments& arguments) {
  std::vector<std::string> mismatches;
  size_t checked = 0;
  for (size_t index = 0; index < outputs.size(); ++index) {
    const std::optional<DenseTensor>& wanted = expected[index];
    if (!wanted) {
      log_warning(fmt::format("--expect has no value for {}", outputs[index].name));
      continue;
    }
    ++checked;
    if (auto mismatch = find_mismatch(outputs[index], *wanted, arguments)) mismatches.push_back(*mismatch);
  }
  if (checked == 0) throw UserError("--expect holds no tensor");
  if (!mismatches.empty()) throw UserError("{}", fmt::join(mismatches, "\n"));
  fmt::print("{} of {} outputs checked: all match\n", checked, outputs.size());
}

std::vector<DenseTensor> choose_inputs(const Caller& caller, const CallArguments& call,
                                       const RunArguments& arguments) {
  if (!call.inputs.empty() || caller.entry().inputs.empty()) return caller.read_inputs(call.inputs);
  if (const auto& archive = caller.archive()) return caller.read_inputs({*archive});
  if (!arguments.outputs.empty() || !arguments.expected.empty()) return caller.read_inputs({});
  log_warning("a library holds no sample inputs and there is no --input, so the inputs are made up");
  return make_up_inputs(caller.entry(), {}, {});
}

// Keeping every tensor changes what is fused, so this is a second program, run on the same inputs.
void dump_intermediates(ModelArguments model, const CallArguments& call, const Caller& plain,
                        const std::string& path) {
  model.compile.returns_intermediates = true;
  Caller caller(model, call);
  caller.set_inputs(plain.inputs());
  caller.call();
  std::vector<NamedTensor> tensors = caller.outputs();
  tensors.erase(tensors.begin(), tensors.begin() + std::ssize(plain.entry().outputs));
  write_tensors(tensors, {path, std::nullopt});
}

}  // namespace

void run(const ModelArguments& model, const CallArguments& call, const RunArguments& arguments) {
  std::vector<std::string> written{arguments.dump_path};
  for (const std::string& output : arguments.outputs) written.push_back(split_named_path(output).path);
  check_written_paths(written, {model.paths, call.inputs, arguments.expected, {call.weights_path}});
  for (const std::string& path : written) format_of(path);  // Refuses now what it would refuse later.
  if (format_of(arguments.dump_path) == Format::npy)
    throw UserError(
        "--dump writes many tensors, and a .npy file holds one: give a .safetensors or .npz file");
  if (!arguments.dump_path.empty() && is_library(model.paths)) {
    throw UserError("--dump needs the .pt2 or .onnx file: a library does not keep its intermediate tensors");
  }

  Caller caller(model, call);
  const Entry& entry = caller.entry();
  caller.set_inputs(choose_inputs(caller, call, arguments));
  const auto expected = read_tensors(arguments.expected, entry.outputs, "output");
  const std::vector<Destination> destinations = plan_destinations(arguments.outputs, entry.outputs);

  caller.call();
  const std::vector<NamedTensor> outputs = caller.outputs();
  for (const Destination& destination : destinations) write_tensors(outputs, destination);
  for (const NamedTensor& output : outputs) print_output(output);
  if (!arguments.dump_path.empty()) dump_intermediates(model, call, caller, arguments.dump_path);
  if (!arguments.expected.empty()) check_outputs(outputs, expected, arguments);
}

}  // namespace ingot::cmd
