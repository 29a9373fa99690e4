#include "compiler/targets/cuda/module.h"

namespace ingot::codegen::cuda {
namespace {

using fmt::format;

void print_routine(RoutineSource& source) {
  if (const auto* launch = source.routine().step.as<step::Launch>()) {
    print_kernel(source, launch->kernel);
  } else {
    dynamic_cast<const LibraryKernel&>(*source.library_call().composite.implementation).emit(source);
  }
  source.finish();
}

}  // namespace

int Module::add(const Routine& routine) {
  RoutineSource unnamed(routine, machines_, "");
  print_routine(unnamed);
  const auto [known, is_new] =
      places_.try_emplace(unnamed.device_text() + unnamed.host_text(), static_cast<int>(names_.size()));
  if (!is_new) return known->second;

  const std::string& name = names_.emplace_back(format("{}_{}", routine.name, known->second));
  RoutineSource source(routine, machines_, name);
  print_routine(source);
  host_text_ += format("namespace {} {{\n\nconstexpr int first_kernel = {};\n\n{}\n}}\n\n", name,
                       kernels_.size(), source.host_text());
  host_headers_.insert(source.host_headers().begin(), source.host_headers().end());
  const size_t part = part_for(source.features());
  for (const std::string& kernel : source.kernel_names()) kernels_.push_back({kernel, part});
  parts_[part].kernels += source.device_text();
  parts_[part].headers.insert(source.headers().begin(), source.headers().end());
  return known->second;
}

// Features cost a part one more compilation, so the kernels that use them keep to themselves.
size_t Module::part_for(Features features) {
  constexpr size_t enough_text = 12'000;  // It compiles in ten times what it takes NVRTC to start.
  for (size_t index = 0; index < parts_.size(); ++index) {
    if (parts_[index].features == features && parts_[index].kernels.size() < enough_text) return index;
  }
  parts_.push_back({{"kernels/cuda/prelude.h"}, features});
  return parts_.size() - 1;
}

std::string Module::Part::source() const {
  SourceText out;
  for (const std::string& header : headers) out.line("#include \"{}\"", header);
  out.line("\nnamespace ingot::cuda {{\n\n{}}}  // namespace ingot::cuda", kernels);
  return out.text();
}

std::string Module::device_source() const {
  Part whole;
  for (const Part& part : parts_) {
    whole.headers.insert(part.headers.begin(), part.headers.end());
    whole.kernels += part.kernels;
  }
  return whole.source();
}

std::string Module::host_source() const {
  SourceText out;
  out.line("#include \"kernels/cpu/math.h\"");
  for (const std::string& header : host_headers_) out.line("#include \"{}\"", header);
  out.line("\nnamespace ingot::cuda {{\nnamespace {{\n\nusing namespace cpu;\n\n{}}}\n}}\n", host_text_);
  out.line("namespace ingot {{");
  out.open("extern const rt::Routine routines_cuda[] =");
  for (const std::string& name : names_) out.line("cuda::{}::run,", name);
  out.line("nullptr,");
  out.close("};\n}");
  return out.text();
}

std::string Module::images_source(std::span<const Image> images, bool allows_tf32) const {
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

}  // namespace ingot::codegen::cuda
