#include "compiler/toolchain/frontend.h"

#include <clang/AST/ASTConsumer.h>
#include <clang/CodeGen/ModuleBuilder.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/FrontendAction.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/StringSaver.h>
#include <llvm/Support/VirtualFileSystem.h>

#include <optional>
#include <string>
#include <vector>

#include "compiler/support/error.h"
#include "compiler/toolchain/embedded.h"

namespace ingot::toolchain {
namespace {

// Unlike Clang's own actions, it stops before the back end, which parses process-wide options.
class Translation : public clang::ASTFrontendAction {
 public:
  explicit Translation(llvm::LLVMContext& context) : context_(context) {}
  std::unique_ptr<llvm::Module> take_module() { return std::move(module_); }

 protected:
  std::unique_ptr<clang::ASTConsumer> CreateASTConsumer(clang::CompilerInstance& compiler,
                                                        llvm::StringRef file) override {
    generator_ = clang::CreateLLVMCodeGen(compiler.getDiagnostics(), file, &compiler.getVirtualFileSystem(),
                                          compiler.getHeaderSearchOpts(), compiler.getPreprocessorOpts(),
                                          compiler.getCodeGenOpts(), context_);
    return std::unique_ptr<clang::ASTConsumer>(generator_);
  }

  void EndSourceFileAction() override { module_.reset(generator_->ReleaseModule()); }

 private:
  llvm::LLVMContext& context_;
  clang::CodeGenerator* generator_ = nullptr;
  std::unique_ptr<llvm::Module> module_;
};

// Parsing the CPU's headers would take longer than compiling most sources.
std::optional<EmbeddedFile> precompiled_headers_for(const Source& source) {
  if (!source.includes_kernels) return std::nullopt;
  return embedded_file(fmt::format("kernels_{}.pch", source.machine->tag));
}

llvm::IntrusiveRefCntPtr<llvm::vfs::FileSystem> file_system_with(const Source& source) {
  std::vector<EmbeddedFile> files = embedded_headers();
  if (const auto precompiled = precompiled_headers_for(source)) files.push_back(*precompiled);
  files.push_back({source.name, source.text});

  auto file_system = llvm::makeIntrusiveRefCnt<llvm::vfs::InMemoryFileSystem>();
  INGOT_ASSERT(!file_system->setCurrentWorkingDirectory("/"));
  for (const EmbeddedFile& file : files) {
    file_system->addFile(file.name, 0, llvm::MemoryBuffer::getMemBuffer(file.content, file.name));
  }
  return file_system;
}

// The options are those of `clang -cc1`, where exceptions and errno are off unless asked for.
void configure(clang::CompilerInstance& compiler, const Source& source) {
  std::string options = fmt::format("{} -triple {} -target-cpu {} -DINGOT_LEVEL={} -I/ -isysroot / -x c++",
                                    embedded_file("compiler/toolchain/clang_flags.txt").content,
                                    source.machine->triple, source.machine->processor, source.machine->tag);
  if (const auto precompiled = precompiled_headers_for(source)) {
    options += fmt::format(" -include-pch {}", precompiled->name);
  }
  // Each early return would pass through the ends of all lifetimes, which is quadratic in a long function.
  if (source.optimisation != Optimisation::full) options += " -disable-lifetime-markers";
  llvm::BumpPtrAllocator memory;
  llvm::StringSaver saver(memory);
  llvm::SmallVector<const char*> arguments;
  llvm::cl::TokenizeGNUCommandLine(options, saver, arguments);
  arguments.push_back(source.name.c_str());
  clang::CompilerInvocation::CreateFromArgs(compiler.getInvocation(), arguments, compiler.getDiagnostics());
}

}  // namespace

std::unique_ptr<llvm::Module> translate(const Source& source, llvm::LLVMContext& context) {
  std::string diagnostics;
  llvm::raw_string_ostream stream(diagnostics);
  clang::CompilerInstance compiler;
  compiler.createDiagnostics(new clang::TextDiagnosticPrinter(stream, new clang::DiagnosticOptions));
  configure(compiler, source);
  clang::ProcessWarningOptions(compiler.getDiagnostics(), compiler.getDiagnosticOpts());
  compiler.setVerboseOutputStream(stream);
  compiler.createFileManager(file_system_with(source));

  Translation translation(context);
  if (!compiler.ExecuteAction(translation)) {
    throw InternalError(fmt::format("generated source does not compile:\n{}", diagnostics));
  }
  return translation.take_module();
}

}  // namespace ingot::toolchain
