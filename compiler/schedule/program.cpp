#include "compiler/schedule/program.h"

#include <algorithm>

#include "compiler/expr/index_algebra.h"

namespace ingot {
namespace {

void add_once(std::vector<BufferId>& list, BufferId buffer) {
  if (std::ranges::find(list, buffer) == list.end()) list.push_back(buffer);
}

void add_loaded(std::vector<BufferId>& list, const Kernel& kernel) {
  for (const Expr expr : expressions_of(kernel)) {
    for (const Expr read : collect(expr, Op::load)) {
      if (!read.subscripts().empty()) add_once(list, read.source());
    }
  }
}

void transform_kernel(Kernel& kernel, const std::function<Expr(Expr)>& transform) {
  for (Loop* loop : {&kernel.row, &kernel.tile, &kernel.column}) loop->extent = transform(loop->extent);
  kernel.independent_parts = transform(kernel.independent_parts);
  for (Stage& stage : kernel.stages) {
    for (Loop& loop : stage.loops) loop.extent = transform(loop.extent);
    for (Statement& statement : stage.statements) transform_statement(statement, transform);
  }
}

}  // namespace

const Kernel* kernel_of(const Step& step) {
  if (const auto* launch = step.as<step::Launch>()) return &launch->kernel;
  const auto* call = step.as<step::LibraryCall>();
  return call != nullptr && call->epilogue ? &*call->epilogue : nullptr;
}

Exprs expressions_of(const Kernel& kernel) {
  Exprs all{kernel.row.extent, kernel.tile.extent, kernel.column.extent, kernel.independent_parts};
  for (const Stage& stage : kernel.stages) {
    for (const Loop& loop : stage.loops) all.push_back(loop.extent);
    for (const Statement& statement : stage.statements) {
      all.insert(all.end(), {statement.value, statement.offset, statement.mask});
    }
  }
  return all;
}

std::vector<const Statement*> statements_of(const Kernel& kernel, Statement::Kind kind) {
  std::vector<const Statement*> all;
  for (const Stage& stage : kernel.stages) {
    for (const Statement& statement : stage.statements) {
      if (statement.kind == kind) all.push_back(&statement);
    }
  }
  return all;
}

void transform_statement(Statement& statement, const std::function<Expr(Expr)>& transform) {
  for (Expr* expr : {&statement.value, &statement.offset, &statement.mask}) *expr = transform(*expr);
  for (Expr& value : statement.message.values) value = transform(value);
}

void transform_expressions(Step& step, const std::function<Expr(Expr)>& transform) {
  const auto change = [&](Expr& expr) { expr = transform(expr); };
  if (auto* launch = std::get_if<step::Launch>(&step.action)) transform_kernel(launch->kernel, transform);
  if (auto* call = std::get_if<step::LibraryCall>(&step.action)) {
    std::ranges::for_each(call->composite.scalars, change);
    const auto change_operand = [&](Operand& operand) {
      change(operand.offset);
      std::ranges::for_each(operand.sizes, change);
      std::ranges::for_each(operand.strides, change);
    };
    std::ranges::for_each(call->operands, change_operand);
    std::ranges::for_each(call->results, change_operand);
    if (call->prologue) transform_kernel(*call->prologue, transform);
    if (call->epilogue) transform_kernel(*call->epilogue, transform);
  }
}

Expr local_of(const Statement& accumulate) { return load(accumulate.buffer, accumulate.value.dtype(), {}); }

bool is_transposed(Expr read, const Loop& tile, const Loop& column) {
  if (read.subscripts().empty() || !read.mask().is_true()) return false;
  const Expr along_tile = stride_along(read.subscripts()[0], tile.axis);
  const Expr along_column = stride_along(read.subscripts()[0], column.axis);
  return !along_tile.is_null() && along_tile.is(1) && !along_column.is_null() && !along_column.has_axis() &&
         !along_column.is(0) && !along_column.is(1);
}

std::vector<BufferId> buffers_of(const Step& step) {
  std::vector<BufferId> all;
  if (const auto* read = step.as<step::Read>()) all.push_back(read->buffer);
  if (const auto* call = step.as<step::LibraryCall>()) {
    for (const Operand& operand : call->operands) add_once(all, operand.buffer);
    if (call->prologue) add_loaded(all, *call->prologue);
  }
  if (const Kernel* kernel = kernel_of(step)) add_loaded(all, *kernel);
  for (const BufferId buffer : written_buffers_of(step)) add_once(all, buffer);
  return all;
}

std::vector<BufferId> written_buffers_of(const Step& step) {
  std::vector<BufferId> all;
  if (const auto* call = step.as<step::LibraryCall>()) {
    for (const Operand& result : call->results) all.push_back(result.buffer);
  }
  const Kernel* kernel = kernel_of(step);
  if (kernel == nullptr) return all;
  for (const Statement* store : statements_of(*kernel, Statement::Kind::store)) add_once(all, store->buffer);
  return all;
}

void for_each_step(std::span<const Step> steps, const std::function<void(const Step&)>& visitor) {
  for (const Step& each : steps) {
    visitor(each);
    if (const auto* branch = each.as<step::Branch>()) {
      for_each_step(branch->then_steps, visitor);
      for_each_step(branch->else_steps, visitor);
    } else if (const auto* repeat = each.as<step::Repeat>()) {
      for_each_step(repeat->test, visitor);
      for_each_step(repeat->body, visitor);
    }
  }
}

bool is_known_on_entry(const Program& program, Expr expr) {
  return std::ranges::all_of(collect(expr, Op::symbol), [&](Expr needed) {
    return std::ranges::any_of(program.entry_symbols, [&](Expr known) { return same(known, needed); });
  });
}

}  // namespace ingot
