#include "compiler/toolchain/frontend.h"

#include <clang/AST/ASTConsumer.h>
#include <clang/CodeGen/ModuleBuilder.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/FrontendAction.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/VirtualFileSystem.h>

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

llvm::IntrusiveRefCntPtr<llvm::vfs::FileSystem> file_system_with(const Source& source) {
  auto files = llvm::makeIntrusiveRefCnt<llvm::vfs::InMemoryFileSystem>();
  INGOT_ASSERT(!files->setCurrentWorkingDirectory("/"));
  for (const EmbeddedFile& header : embedded_headers()) {
    files->addFile(header.name, 0, llvm::MemoryBuffer::getMemBuffer(header.content, header.name));
  }
  files->addFile(source.name, 0, llvm::MemoryBuffer::getMemBuffer(source.text, source.name));
  return files;
}

// These are the options of `clang -cc1`, where exceptions and errno are off unless asked for.
void configure(clang::CompilerInstance& compiler, const Source& source) {
  const std::string cpu(to_string(source.level));
  const std::string level = fmt::format("-DINGOT_LEVEL={}", short_name(source.level));
  // clang-format off
  std::vector<const char*> arguments = {
      "-triple", target_triple, "-target-cpu", cpu.c_str(), level.c_str(), "-std=c++20", "-O2", "-w",
      "-nostdsysteminc", "-nobuiltininc", "-I.", "-fgnuc-version=4.2.1",
      "-ffp-contract=off", "-fwrapv", "-relaxed-aliasing", "-fno-rtti", "-fno-threadsafe-statics",
      "-fno-finite-loops", "-fvisibility=hidden", "-mrelocation-model", "pic", "-pic-level", "2",
      "-funwind-tables=2", "-mframe-pointer=none", "-discard-value-names", "-fno-ident",
      "-fbracket-depth", "4096", "-ferror-limit", "5", "-x", "c++", source.name.c_str()};
  // clang-format on
  if (source.level == CpuLevel::v4) arguments.push_back("-mprefer-vector-width=512");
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
