#include "compiler/codegen/cuda/cuda_backend.h"

#include "compiler/codegen/cuda/routines.h"

namespace ingot::codegen {

using fmt::format;

int CudaBackend::add(const Routine& routine) {
  cuda::RoutineSource source(routine);
  if (const auto* launch = routine.step.as<step::Launch>()) {
    cuda::print_kernel(source, launch->kernel);
  } else {
    cuda::print_library_call(source);
  }
  source.finish();
  std::string device = source.device_text();
  const auto [known, is_new] =
      places_.try_emplace(device + source.host_text(), static_cast<int>(names_.size()));
  if (!is_new) return known->second;

  const std::string& name = names_.emplace_back(format("{}_{}", routine.name, known->second));
  host_text_ += format("namespace {} {{\n\nconstexpr int first_kernel = {};\n\n{}\n}}\n\n", name,
                       kernel_names_.size(), source.host_text());
  for (int number = 0; number < source.kernel_count(); ++number) {
    const std::string placeholder = format("KERNEL({})", number);
    kernel_names_.push_back(number == 0 ? name : format("{}_variant{}", name, number));
    device.replace(device.find(placeholder), placeholder.size(), kernel_names_.back());
  }
  device_text_ += device;
  headers_.insert(source.headers().begin(), source.headers().end());
  return known->second;
}

std::string CudaBackend::wrapper_prologue() const {
  return R"(#include "runtime/cuda/launch.h"

namespace ingot {
constexpr const rt::Device* program_device = &cuda::device;
using cuda::fetch;
}  // namespace ingot
)";
}

std::string CudaBackend::device_source() const {
  SourceText out;
  for (const std::string& header : headers_) out.line("#include \"{}\"", header);
  out.line("\nnamespace ingot::cuda {{\n\n{}}}  // namespace ingot::cuda", device_text_);
  return out.text();
}

std::string CudaBackend::host_source() const {
  SourceText out;
  out.line("#include \"kernels/cpu/math.h\"\n#include \"runtime/cuda/launch.h\"\n");
  out.line("namespace ingot::cuda {{\nnamespace {{\n\nusing namespace cpu;\n\n{}}}\n}}\n", host_text_);
  out.line("namespace ingot {{");
  out.open("extern const rt::Routine routines_cuda[] =");
  for (const std::string& name : names_) out.line("cuda::{}::run,", name);
  out.line("nullptr,");
  out.close("};\n}");
  return out.text();
}

std::string CudaBackend::module_source(std::span<const Image> images) const {
  SourceText out;
  out.line("#include \"runtime/cuda/launch.h\"\n\nnamespace ingot::cuda {{");
  std::vector<std::string> rows;
  for (const Image& image : images) {
    out.line("alignas(64) static const char code_{}[] = {};", rows.size(), string_literal(image.code));
    rows.push_back(format("{{{}, {}, code_{}}}", image.architecture, image.is_ptx, rows.size()));
  }
  std::vector<std::string> names;
  for (const std::string& name : kernel_names_) names.push_back(string_literal(name));
  out.line("static const Image images[] = {{{}}};", listed(rows));
  out.line("static const char* const names[] = {{{}}};", listed(names));
  out.line("const Module module{{images, {}, names, {}}};\n}}", rows.size(), names.size());
  return out.text();
}

}  // namespace ingot::codegen
