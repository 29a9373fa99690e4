// The rules that code generation relies on.
#include <algorithm>
#include <set>

#include "compiler/schedule/program.h"
#include "compiler/support/error.h"

namespace ingot {
namespace {

using Kind = Buffer::Kind;

class Verifier {
 public:
  explicit Verifier(const Program& program) : program_(program) {}

  void run() {
    for_each_step(program_.entry, [&](const Step& each) {
      expect(kernel_of(each) == nullptr && each.as<step::LibraryCall>() == nullptr,
             "no kernel runs on entry");
    });
    for_each_step(program_.body, [&](const Step& each) {
      step_ = &each;
      check_step(each);
    });
  }

 private:
  void expect(bool holds, std::string_view rule) const {
    if (holds) return;
    const bool has_origin = step_ != nullptr && !step_->origins.empty();
    throw InternalError(fmt::format("the program breaks a rule{}: {}",
                                    has_origin ? " at " + step_->origins[0]->operation : "", rule));
  }

  const Buffer& buffer(BufferId id) const {
    expect(id >= 0 && id < std::ssize(program_.buffers), "a step must use buffers that exist");
    return program_.buffers[id];
  }

  void check_storage(BufferId id) const {
    const Buffer& used = buffer(id);
    const bool is_in_arena = used.kind == Kind::workspace && used.block == 0;
    if (is_in_arena)
      expect(used.slot < std::ssize(program_.arena_slots), "a buffer in the arena needs a slot");
    if (used.kind == Kind::output || (used.kind == Kind::workspace && !is_in_arena))
      expect(allocated_.contains(id), "a buffer outside the arena must be allocated before its first use");
  }

  // Buffers that share a place must not be live in one step.
  void check_places(const std::vector<BufferId>& used) const {
    std::set<std::pair<int, int>> places;
    for (const BufferId id : used) {
      const Buffer& each = buffer(id);
      if (each.kind != Kind::workspace) continue;
      expect(places.emplace(each.block, each.block == 0 ? each.slot : 0).second,
             "a step's buffers must not share memory");
    }
  }

  void check_kernel(const Kernel& kernel) const {
    for (const Expr expr : expressions_of(kernel)) {
      for (const Expr read : collect(expr, Op::load)) {
        expect(read.subscripts().size() <= 1, "a kernel loads at flat offsets");
        expect(read.subscripts().empty() || read.dtype() == buffer(read.source()).dtype,
               "a load must have its buffer's type");
      }
    }
    for (const Statement* store : statements_of(kernel, Statement::Kind::store))
      expect(store->value.dtype() == buffer(store->buffer).dtype, "a store must have its buffer's type");
  }

  void check_call(const step::LibraryCall& call) const {
    expect(call.composite.implementation != nullptr, "a composite needs an implementation");
    expect(call.operands.size() == call.composite.operands.size() &&
               call.results.size() == 1 + call.composite.further_results.size(),
           "a call needs a place for each operand and result");
    expect(call.epilogue.has_value() == (buffer(call.result().buffer).kind == Kind::block),
           "a call's result is a block if it has an epilogue, and only then");
    expect(call.prologue.has_value() ==
               (!call.operands.empty() && buffer(call.operands[0].buffer).kind == Kind::row),
           "a call's first operand is a row if it has a prologue, and only then");
    if (call.prologue) check_kernel(*call.prologue);
  }

  void check_step(const Step& each) {
    if (const auto* allocate = each.as<step::Allocate>()) allocated_.insert(allocate->buffer);
    if (const auto* call = each.as<step::LibraryCall>()) check_call(*call);
    if (const Kernel* kernel = kernel_of(each)) check_kernel(*kernel);
    const std::vector<BufferId> used = buffers_of(each);
    for (const BufferId id : used) check_storage(id);
    check_places(used);
    for (const BufferId id : written_buffers_of(each))
      expect(buffer(id).kind != Kind::weight, "weights are only read");
  }

  const Program& program_;
  std::set<BufferId> allocated_;
  const Step* step_ = nullptr;
};

}  // namespace

void verify(const Program& program) { Verifier(program).run(); }

}  // namespace ingot
