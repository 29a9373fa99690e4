#include "compiler/targets/cuda/routines.h"

#include <algorithm>

namespace ingot::codegen::cuda {

using fmt::format;

RoutineSource::RoutineSource(const Routine& routine, const Machines& machines, std::string name)
    : routine_(routine),
      machines_(machines),
      name_(std::move(name)),
      host_(host_text_),
      device_(device_text_,
              {.operators_wrap = false, .skips_costly_choices = true, .calls_for_quotients = true}) {
  host_.open(routine_header);
  unpack_arguments(routine, host_);
}

std::string RoutineSource::open_signature(const std::string& bounds, const std::string& parameters) {
  const size_t number = kernel_names_.size();
  kernel_names_.push_back(number == 0 ? name_ : format("{}_variant{}", name_, number));
  device_.open(format("extern \"C\" __global__ void {}{}({})",
                      bounds.empty() ? "" : format("__launch_bounds__({}) ", bounds), kernel_names_.back(),
                      parameters));
  return format("first_kernel + {}", number);
}

RoutineSource::OpenKernel RoutineSource::open_kernel(const std::string& bounds,
                                                     const std::vector<Parameter>& more) {
  const std::vector<BufferId> written = written_buffers_of(routine_.step);
  std::vector<Parameter> all;
  for (const BufferId id : routine_.pointers) {
    const std::string_view qualifier = std::ranges::count(written, id) == 0 ? "const " : "";
    const std::string& name = host_.pointer(id);
    all.push_back({format("{}{}*", qualifier, source_name_of(routine_.buffers.at(id).dtype)), name, name});
    device_.name_buffer(id, name);
  }
  for (const Expr each : routine_.parameters) {
    all.push_back({std::string(register_type(each.dtype())), each.name(), each.name()});
  }
  all.insert(all.end(), more.begin(), more.end());
  std::ranges::stable_sort(all, {}, [](const Parameter& each) { return each.argument.empty(); });

  OpenKernel kernel;
  std::vector<std::string> declarations;
  for (const Parameter& parameter : all) {
    declarations.push_back(format("{} {}", parameter.type, parameter.name));
    if (!parameter.argument.empty()) kernel.arguments.push_back(parameter.argument);
  }
  kernel.place = open_signature(bounds, listed(declarations));
  for (const Expr each : routine_.parameters) device_.name(each, each.name());
  return kernel;
}

std::string RoutineSource::add_kernel(const std::string& header, const std::string& parameters,
                                      const std::string& statement, const std::string& bounds) {
  include(header);
  std::string place = open_signature(bounds, parameters);
  device_text_.add_line(statement);
  device_.close("}\n");
  return place;
}

void RoutineSource::launch(const OpenKernel& kernel, const std::string& shape, std::string_view launcher) {
  host_.open("");
  host_text_.line("const Word parameters[] = {{{}}};", listed(kernel.arguments));
  call(format("{}(call, {}, parameters, sizeof parameters)", launcher, shape));
  host_.close();
}

void RoutineSource::call(const std::string& expression) {
  host_text_.line("if (!{}) return false;", expression);
}

void RoutineSource::invoke(std::string_view function, const Fields& fields) {
  call(format("{}(call, {})", function, designated(fields)));
}

void RoutineSource::finish() {
  finish_routine(routine_, host_);
  host_.close();
}

}  // namespace ingot::codegen::cuda
