#include "compiler/targets/cuda/cuda_backend.h"

#include "compiler/targets/cuda/routines.h"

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
                       kernels_.size(), source.host_text());
  const size_t part = part_for(source.headers());
  for (int number = 0; number < source.kernel_count(); ++number) {
    const std::string placeholder = format("KERNEL({})", number);
    kernels_.push_back({number == 0 ? name : format("{}_variant{}", name, number), part});
    device.replace(device.find(placeholder), placeholder.size(), kernels_.back().name);
  }
  parts_[part].kernels += device;
  parts_[part].headers.insert(source.headers().begin(), source.headers().end());
  return known->second;
}

// Warp groups cost a part one more compilation, so their kernels keep to themselves.
size_t CudaBackend::part_for(const std::set<std::string>& headers) {
  constexpr size_t enough_text = 12'000;  // It compiles in ten times what it takes NVRTC to start.
  const bool uses_warp_groups = Part{headers}.uses_warp_groups();
  for (size_t index = 0; index < parts_.size(); ++index) {
    if (parts_[index].uses_warp_groups() == uses_warp_groups && parts_[index].kernels.size() < enough_text)
      return index;
  }
  parts_.push_back({{"kernels/cuda/prelude.h"}});
  return parts_.size() - 1;
}

std::string CudaBackend::wrapper_prologue() const {
  return R"(#include "runtime/cuda/launch.h"

namespace ingot {
constexpr const rt::Device* program_device = &cuda::device;
using cuda::fetch;
}  // namespace ingot
)";
}

std::string CudaBackend::Part::source() const {
  SourceText out;
  for (const std::string& header : headers) out.line("#include \"{}\"", header);
  out.line("\nnamespace ingot::cuda {{\n\n{}}}  // namespace ingot::cuda", kernels);
  return out.text();
}

std::string CudaBackend::device_source() const {
  Part whole;
  for (const Part& part : parts_) {
    whole.headers.insert(part.headers.begin(), part.headers.end());
    whole.kernels += part.kernels;
  }
  return whole.source();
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

std::string CudaBackend::module_source(std::span<const Image> images, bool allows_tf32) const {
  SourceText out;
  out.line("#include \"runtime/cuda/launch.h\"\n\nnamespace ingot::cuda {{");
  std::vector<std::string> rows;
  for (const Image& image : images) {
    std::vector<std::string> parts;
    for (const std::string_view code : image.parts) {
      parts.push_back(format("code_{}_{}", rows.size(), parts.size()));
      out.line("alignas(64) static const char {}[] = {};", parts.back(), string_literal(code));
    }
    out.line("static const void* const parts_{}[] = {{{}}};", rows.size(), listed(parts));
    rows.push_back(format("{{{}, {}, parts_{}}}", image.architecture, image.is_ptx, rows.size()));
  }
  std::vector<std::string> kernels;
  for (const auto& [name, part] : kernels_)
    kernels.push_back(format("{{{}, {}}}", string_literal(name), part));
  out.line("static const Image images[] = {{{}}};", listed(rows));
  out.line("static const NamedKernel kernels[] = {{{}}};", listed(kernels));
  out.line("const Module module{{images, {}, {}, kernels, {}, {}}};\n}}", rows.size(), parts_.size(),
           kernels.size(), allows_tf32);
  return out.text();
}

}  // namespace ingot::codegen
