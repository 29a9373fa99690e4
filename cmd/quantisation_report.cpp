#include "cmd/quantisation_report.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "cmd/caller.h"
#include "cmd/log.h"
#include "cmd/paths.h"
#include "compiler/support/error.h"

namespace ingot::cmd {
namespace {

// On the CPU, since the machine that compiles for a GPU need not have one.
std::vector<NamedTensor> outputs_of(const Source& source, const CompileOptions& options, int bits,
                                    const std::vector<DenseTensor>& inputs) {
  ModelArguments model{{source.name + "=" + source.path}, {}};
  model.compile.trusts_unguarded = options.trusts_unguarded;
  model.compile.quantised_bits = bits;
  Caller caller(model, {});
  caller.set_inputs(inputs);
  caller.call();
  return caller.outputs();
}

std::string describe_change(const DenseTensor& before, const DenseTensor& after) {
  if (before.sizes != after.sizes)
    return "changes from " + type_and_shape(before) + " to " + type_and_shape(after);
  if (is_complex(before.dtype)) return describe_change(as_real(before), as_real(after));
  long double largest = 0, squares = 0, squared_changes = 0;
  size_t changed = 0;
  for (size_t i = 0; i < element_count(before); ++i) {
    const long double old = element_at(before, i), now = element_at(after, i);
    if (std::isfinite(old)) squares += old * old;
    if (old == now || (std::isnan(old) && std::isnan(now))) continue;
    ++changed;
    largest = std::max(std::abs(now - old), largest);
    squared_changes += (now - old) * (now - old);
  }
  if (changed == 0) return "does not change";
  if (!is_float(before.dtype))
    return fmt::format("changes in {} of {} elements", changed, element_count(before));
  return fmt::format("changes by {:.3g}% of its norm, and an element by at most {:.3g}",
                     static_cast<double>(100 * std::sqrt(squared_changes / squares)),
                     static_cast<double>(largest));
}

void report_changes(const Source& source, const CompileOptions& options) {
  const auto inputs = pt2::sample_inputs(source.path);
  if (!inputs) throw UserError("the file has no sample inputs");
  const auto before = outputs_of(source, options, 0, *inputs);
  const auto after = outputs_of(source, options, options.quantised_bits, *inputs);
  for (size_t i = 0; i < before.size(); ++i)
    fmt::print("{}: on the sample inputs, {} {}\n", source.name, before[i].name,
               describe_change(before[i].tensor, after[i].tensor));
}

}  // namespace

void report_quantisation(const ModelArguments& model, const std::string& library_path) {
  const auto megabytes = [](const std::string& path) {
    return static_cast<double>(std::filesystem::file_size(path)) / 1e6;
  };
  const std::vector<Source> sources = sources_of(model.paths);
  double exported = 0;
  for (const Source& source : sources) exported += megabytes(source.path);
  fmt::print("{}: {:.2f} MB in int{}, from {:.2f} MB\n", library_path, megabytes(library_path),
             model.compile.quantised_bits, exported);
  for (const Source& source : sources) {
    try {
      report_changes(source, model.compile);
    } catch (const std::runtime_error& error) {
      log_warning(fmt::format("cannot tell how the outputs of {} change: {}", source.name, error.what()));
    }
  }
}

}  // namespace ingot::cmd
