#include "compiler/toolchain/jit.h"

#include <llvm/ExecutionEngine/Orc/ExecutionUtils.h>
#include <llvm/ExecutionEngine/Orc/MapperJITLinkMemoryManager.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "compiler/support/error.h"
#include "compiler/support/files.h"
#include "compiler/toolchain/elf.h"
#include "compiler/toolchain/embedded.h"
#include "compiler/toolchain/llvm_setup.h"
#include "runtime/program.h"

namespace ingot::toolchain {
namespace {

namespace jitlink = llvm::jitlink;
namespace orc = llvm::orc;

// All objects share one reservation, because they refer to each other by 32-bit distances.
constexpr size_t address_space = size_t{256} << 20;

using Procedure = void (*)();

// Does what `link_library` and the system's loader would: fills in `ingot_weights`, and finds the
// constructors and destructors.
class Loader : public orc::ObjectLinkingLayer::Plugin {
 public:
  explicit Loader(Bytes weights) : weights_(std::move(weights)) {}

  void modifyPassConfig(orc::MaterializationResponsibility& /*unit*/, jitlink::LinkGraph& /*graph*/,
                        jitlink::PassConfiguration& passes) override {
    passes.PrePrunePasses.emplace_back([](jitlink::LinkGraph& graph) {
      for (jitlink::Block* block : graph.blocks()) {
        if (holds_constructors(*block) || holds_destructors(*block)) {
          graph.addAnonymousSymbol(*block, 0, 0, /*IsCallable=*/false, /*IsLive=*/true);
        }
      }
      return llvm::Error::success();
    });
    passes.PostFixupPasses.emplace_back([this](jitlink::LinkGraph& graph) {
      for (jitlink::Block* block : graph.blocks()) visit(*block);
      return llvm::Error::success();
    });
  }

  llvm::Error notifyFailed(orc::MaterializationResponsibility& /*unit*/) override {
    return llvm::Error::success();
  }
  llvm::Error notifyRemovingResources(orc::JITDylib& /*library*/, orc::ResourceKey /*key*/) override {
    return llvm::Error::success();
  }
  void notifyTransferringResources(orc::JITDylib& /*library*/, orc::ResourceKey /*to*/,
                                   orc::ResourceKey /*from*/) override {}

  // Each runs what has been loaded since its last call.
  void run_constructors() { run(constructors_); }
  void run_destructors() { run(destructors_); }
  void forget_procedures() { constructors_ = destructors_ = {}; }

 private:
  static bool holds_constructors(const jitlink::Block& block) {
    return block.getSection().getName().starts_with(".init_array");
  }
  static bool holds_destructors(const jitlink::Block& block) {
    return block.getSection().getName().starts_with(".fini_array");
  }

  static void run(std::vector<Procedure>& procedures) {
    for (const Procedure procedure : std::exchange(procedures, {})) procedure();
  }

  static void collect(const jitlink::Block& block, std::vector<Procedure>& procedures) {
    const auto* first = reinterpret_cast<const Procedure*>(block.getContent().data());
    procedures.insert(procedures.end(), first, first + block.getSize() / sizeof(Procedure));
  }

  void visit(jitlink::Block& block) {
    if (holds_constructors(block)) collect(block, constructors_);
    if (holds_destructors(block)) collect(block, destructors_);
    if (block.getSection().getName() == llvm::StringRef(weights_location_section)) {
      const auto distance = orc::ExecutorAddr::fromPtr(weights_.data()) - block.getAddress();
      const rt::WeightsLocation location{static_cast<i64>(distance), static_cast<i64>(weights_.size())};
      std::memcpy(block.getAlreadyMutableContent().data(), &location, sizeof location);
    }
  }

  Bytes weights_;
  std::vector<Procedure> constructors_;
  std::vector<Procedure> destructors_;
};

Bytes gather(Weights weights) {
  const size_t size = std::max<size_t>(weights.size, 1);
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  std::shared_ptr<void> owner(memory, [size](void* mapped) { munmap(mapped, size); });
  madvise(memory, size, MADV_HUGEPAGE);
  for (WeightPiece& piece : weights.pieces) {
    INGOT_ASSERT(piece.offset + piece.bytes.size() <= weights.size);
    std::ranges::copy(piece.bytes.view(), static_cast<char*>(memory) + piece.offset);
    note_reading(piece.bytes.size());
    piece.bytes = {};
  }
  return {std::move(owner), {static_cast<const char*>(memory), weights.size}};
}

std::unique_ptr<orc::ExecutorProcessControl> this_process() {
  return check(orc::SelfExecutorProcessControl::Create(
      nullptr, std::make_unique<orc::InPlaceTaskDispatcher>(),
      check(orc::MapperJITLinkMemoryManager::CreateWithMapper<orc::InProcessMemoryMapper>(address_space))));
}

}  // namespace

class LoadedCode::Session {
 public:
  explicit Session(Bytes weights) : loader_(std::make_shared<Loader>(std::move(weights))) {
    session_.setErrorReporter(
        [this](llvm::Error error) { errors_ += llvm::toString(std::move(error)) + "\n"; });
    linker_.addPlugin(loader_);
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() {
    loader_->run_destructors();
    llvm::consumeError(session_.endSession());
  }

  void add(const Code& code) {
    for (const Object& object : code.objects) add_object(object.code.view());
    const Archives archives = archives_for(code);
    for (const EmbeddedFile& archive : archives.whole) add_members(archive);
    for (const EmbeddedFile& archive : archives.on_demand) {
      library_.addGenerator(check(orc::StaticLibraryDefinitionGenerator::Create(
          linker_, llvm::MemoryBuffer::getMemBuffer(archive.content, archive.name))));
    }
    library_.addGenerator(check(orc::DynamicLibrarySearchGenerator::GetForCurrentProcess('\0')));
  }

  // Links whatever the symbol needs.
  void* find(std::string_view name) {
    auto found =
        session_.lookup({{&library_, orc::JITDylibLookupFlags::MatchAllSymbols}}, session_.intern(name));
    if (!found) {
      loader_->forget_procedures();
      throw InternalError(
          fmt::format("the model does not load:\n{}{}", errors_, llvm::toString(found.takeError())));
    }
    loader_->run_constructors();
    return found->getAddress().toPtr<void*>();
  }

 private:
  void add_object(llvm::StringRef content) {
    check(linker_.add(library_, llvm::MemoryBuffer::getMemBufferCopy(content, "object")));
  }

  void add_members(const EmbeddedFile& file) {
    const auto archive = check(llvm::object::Archive::create({file.content, file.name}));
    llvm::Error error = llvm::Error::success();
    for (const auto& member : archive->children(error)) add_object(check(member.getBuffer()));
    check(std::move(error));
  }

  std::shared_ptr<Loader> loader_;
  std::string errors_;
  orc::ExecutionSession session_{this_process()};
  orc::ObjectLinkingLayer linker_{session_};
  orc::JITDylib& library_ = session_.createBareJITDylib("model");
};

LoadedCode::LoadedCode(const Code& code, Weights weights) {
  const auto lock = share_llvm();
  session_ = std::make_unique<Session>(gather(std::move(weights)));
  session_->add(code);
}

LoadedCode::LoadedCode(LoadedCode&&) noexcept = default;
LoadedCode& LoadedCode::operator=(LoadedCode&&) noexcept = default;
LoadedCode::~LoadedCode() = default;

void* LoadedCode::api() const {
  const auto lock = own_llvm();
  return session_->find("ingot_api");
}

}  // namespace ingot::toolchain
