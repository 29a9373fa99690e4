#include "compiler/toolchain/compile.h"

#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Target/TargetMachine.h>

#include <algorithm>
#include <numeric>

#include "compiler/support/error.h"
#include "compiler/support/parallel.h"
#include "compiler/toolchain/frontend.h"
#include "compiler/toolchain/llvm_setup.h"

namespace ingot::toolchain {
namespace {

// Generated code is already vectorised and tiled, so most of -O2 would find nothing to do. It is made of
// thousands of tiny functions, so little is done to each before it is inlined.
constexpr const char* quick_passes = "function(sroa),always-inline,globaldce,function(sroa,early-cse)";
constexpr const char* full_passes =
    "function(lower-expect,sroa),always-inline,cgscc(inline),globaldce,"
    "function(sroa,simplifycfg,early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm,simple-loop-unswitch),simplifycfg,"
    "loop(indvars,loop-deletion,loop-unroll-full),"
    "loop-unroll<O2;no-runtime;no-partial;no-peeling;no-upperbound>,"  // What is left is `#pragma unroll`.
    "sroa,early-cse<memssa>,correlated-propagation,instcombine<no-verify-fixpoint>,vector-combine,"
    "loop-mssa(licm),dse,adce,div-rem-pairs,simplifycfg)";

std::unique_ptr<llvm::TargetMachine> machine_for(const Source& source) {
  const std::string& triple = source.machine->triple;
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, error);
  INGOT_ASSERT(target != nullptr);
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  options.UseInitArray = true;
  const auto effort = source.optimisation == Optimisation::full ? llvm::CodeGenOptLevel::Default
                                                                : llvm::CodeGenOptLevel::None;
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      triple, source.machine->processor, "", options, llvm::Reloc::PIC_, std::nullopt, effort));
}

// The linker would merge copies of an inline function, and might keep one that needs a better machine.
void make_inline_functions_private(llvm::Module& module) {
  for (llvm::Function& function : module) {
    if (!function.hasLinkOnceLinkage()) continue;
    function.setComdat(nullptr);
    function.setLinkage(llvm::GlobalValue::InternalLinkage);
  }
}

void optimise(llvm::Module& module, llvm::TargetMachine& machine, Optimisation optimisation) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);

  llvm::ModulePassManager passes;
  check(builder.parsePassPipeline(passes, optimisation == Optimisation::full ? full_passes : quick_passes));
  passes.run(module, modules);
}

std::string emit(llvm::Module& module, llvm::TargetMachine& machine) {
  llvm::SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  llvm::legacy::PassManager passes;
  passes.add(new llvm::TargetLibraryInfoWrapperPass(machine.getTargetTriple()));
  const bool has_failed =
      machine.addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::ObjectFile);
  INGOT_ASSERT(!has_failed);
  passes.run(module);
  return std::string(code);
}

void collect_errors(const llvm::DiagnosticInfo* diagnostic, void* errors) {
  if (diagnostic->getSeverity() != llvm::DS_Error) return;
  llvm::raw_string_ostream stream(*static_cast<std::string*>(errors));
  llvm::DiagnosticPrinterRawOStream printer(stream);
  diagnostic->print(printer);
  stream << '\n';
}

Object compile_one(const Source& source) {
  std::string errors;
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  context.setDiagnosticHandlerCallBack(collect_errors, &errors);
  const auto module = translate(source, context);
  const auto machine = machine_for(source);
  make_inline_functions_private(*module);
  optimise(*module, *machine, source.optimisation);
  std::string code = emit(*module, *machine);
  if (!errors.empty()) throw InternalError(fmt::format("{} does not compile:\n{}", source.name, errors));
  return {source.machine->tag, source.machine->architecture(), Bytes(std::move(code))};
}

}  // namespace

std::vector<Object> compile(std::span<const Source> sources) {
  const auto lock = share_llvm();
  // Starting the longest first keeps all cores busy to the end.
  std::vector<size_t> order(sources.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](size_t index) {
    return std::pair(sources[index].optimisation, sources[index].text.size());
  });
  std::vector<Object> objects(sources.size());
  for_each_in_parallel(order.size(),
                       [&](size_t turn) { objects[order[turn]] = compile_one(sources[order[turn]]); });
  return objects;
}

}  // namespace ingot::toolchain
