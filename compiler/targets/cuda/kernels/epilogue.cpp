#include "compiler/targets/cuda/kernels/epilogue.h"

#include "compiler/ops/composites/grouped_matmul.h"
#include "compiler/ops/composites/matmul.h"
#include "compiler/schedule/estimate.h"

namespace ingot::codegen::cuda {
namespace {

Kernel with_loads_replaced(Kernel kernel, BufferId source, const std::function<Expr(Expr)>& replace) {
  const auto replaced = [&](Expr part) {
    return part.op() == Op::load && part.source() == source ? replace(part) : Expr();
  };
  for (Stage& stage : kernel.stages) {
    for (Statement& statement : stage.statements)
      transform_statement(statement, [&](Expr expr) { return rewrite(expr, replaced); });
  }
  return kernel;
}

}  // namespace

Epilogue::Epilogue(const RoutineSource& source, Expr rows, Expr columns)
    : source_(source),
      call_(source.library_call()),
      type_(source.type_of(call_.result())),
      rows_(rows),
      columns_(columns) {}

BufferId Epilogue::block() const { return call_.epilogue ? call_.result().buffer : local_buffer(0); }

std::optional<Operand> Epilogue::bias() const {
  if (call_.composite.operation->name() == GroupedMatmul::kind) return std::nullopt;
  const bool has_bias =
      call_.operands.size() > Matmul::bias && call_.operands[Matmul::bias].sizes.size() == 1;
  return has_bias ? std::optional(call_.operands[Matmul::bias]) : std::nullopt;
}

int Epilogue::cost() const {
  int total = 0;
  for (const Statement& statement : all_statements(as_scheduled())) total += cost_of(statement.value);
  return total;
}

int Epilogue::parts() const {
  const bool is_halved =
      call_.epilogue && columns_.is_constant() && !same(call_.epilogue->column.extent, columns_);
  return is_halved ? 2 : 1;
}

Kernel Epilogue::with_parts_apart(Kernel kernel) const {
  const Expr column = kernel.column.axis;
  return with_loads_replaced(std::move(kernel), block(), [&](Expr read) {
    return same(read.subscripts()[0], column) ? read : load(partner_block, read.dtype(), {&column, 1});
  });
}

Kernel Epilogue::as_scheduled() const {
  if (call_.epilogue) return *call_.epilogue;
  Kernel kernel{
      .row = {axis(0, rows_), rows_}, .tile = {}, .column = {axis(2, columns_), columns_}, .stages = {}};
  kernel.stages.push_back({{},
                           {{.buffer = call_.result().buffer,
                             .offset = position_in(kernel),
                             .value = load(block(), type_, {&kernel.column.axis, 1})}}});
  return kernel;
}

Kernel Epilogue::reading(const std::function<Expr(const Kernel&, Expr)>& product) const {
  const Kernel kernel = as_scheduled();
  return with_loads_replaced(kernel, block(), [&](Expr read) { return product(kernel, read); });
}

Kernel Epilogue::of_sums() const {
  const auto added = bias();
  if (!added) return as_scheduled();
  return reading([&](const Kernel& /*kernel*/, Expr read) {
    const Expr addend =
        load(added->buffer, source_.type_of(*added), Exprs{added->offset + read.subscripts()[0]});
    return cast(load(block(), DType::f32, read.subscripts()) + cast(addend, DType::f32), type_);
  });
}

// A product that is also stored as it is has one rounding for all its readers. With a bias, the statements
// hold that rounding.
void Epilogue::provide_sums(StagePrinter& stage_printer, const std::string& sum,
                            const std::string& partner_sum) const {
  const bool rounds = all_statements(as_scheduled()).size() > 1 && is_half(type_) && !bias();
  const auto as_read = [&](const std::string& text) {
    return rounds ? fmt::format("round_to<{}>({})", source_name_of(type_), text) : text;
  };
  stage_printer.provide(block(), as_read(sum), true);
  if (parts() > 1) stage_printer.provide(partner_block, as_read(partner_sum), true);
}

}  // namespace ingot::codegen::cuda
