#include "compiler/targets/cuda/kernels/convolution/register_tile.h"

#include "compiler/graph/compose.h"

namespace ingot::codegen::cuda {
namespace {

using fmt::format;

constexpr int block_threads = 128;

Epilogue epilogue_of(const RoutineSource& source) {
  const Shape& result = source.library_call().result().sizes;
  return {source, product(without(result, 1)), result[1]};
}

}  // namespace

RegisterTilePrinter::RegisterTilePrinter(RoutineSource& source, const std::string& header)
    : source_(source),
      epilogue_(epilogue_of(source)),
      job_{source, epilogue_.of_sums(), {}},
      frame_(job_, std::to_string(block_threads)),
      statements_(all_statements(job_.kernel)) {
  source.include(header);
}

void RegisterTilePrinter::define_tile(const std::string& type, const Fields& problem) {
  SourceText& out = source_.device().out();
  out.line("using Tile = {};", type);
  out.line("const Tile tile({});", designated(problem));
  out.line("if (!tile.exists()) return;");
}

// Weights that depend on the column alone, such as a bias, are loaded early and once for all iterations.
void RegisterTilePrinter::load_columns(const ThreadTile& thread_tile, Expr has_columns) {
  Printer& device = source_.device();
  const Expr row = job_.kernel.row.axis, column = job_.kernel.column.axis;
  if (column.is_constant()) return;
  int count = 0;
  for (const Expr read : loads_of(statements_)) {
    const Expr offset = read.subscripts()[0];
    if (!frame_.is_weight(read.source()) || !read.mask().is_true() || offset.has_load() ||
        (!row.is_constant() && contains(offset, row)) || !is_contiguous(offset, column) ||
        contains(offset - column, column))
      continue;
    const Expr first = substitute(thread_tile.placed(offset), Exprs{thread_tile.lane()}, Exprs{0});
    const std::string span =
        thread_tile.start.is_null()
            ? "Whole{true}"
            : format("part_within<{}>({})", thread_tile.lanes,
                     listed(device.scalars(Exprs{thread_tile.start, thread_tile.extent})));
    const std::string from = device.address(read.source(), first), is_live = device.scalar(has_columns);
    device.out().line(
        "const auto column{} = load<{}, {}>({}, {}.where({}));", count, thread_tile.lanes,
        Sizes(source_.routine()).is_multiple(first, thread_tile.lanes) ? "aligned" : "unaligned", from, span,
        is_live);
    const BufferId loaded = local_buffer(count + 2);
    frame_.stage_printer().provide(loaded, format("column{}[lane]", count++), true);
    for (Statement& statement : statements_) {
      transform_statement(statement, [&](Expr expr) {
        return rewrite(expr, [&](Expr part) {
          return same(part, read) ? load(loaded, read.dtype(), Exprs{column}) : Expr();
        });
      });
    }
  }
}

void RegisterTilePrinter::finish(ThreadTile thread_tile, Expr has_columns, const std::string& sum,
                                 Expr threads) {
  thread_tile.axes = {job_.kernel.row.axis, job_.kernel.column.axis};
  thread_tile.is_live = thread_tile.is_live && has_columns;
  load_columns(thread_tile, has_columns);
  frame_.await_inputs();
  source_.device().out().line("Tile::Sums sums = {{}};\ntile.convolve(sums);");
  epilogue_.provide_sums(frame_.stage_printer(), sum);
  frame_.stage_printer().print(statements_, thread_tile);
  frame_.launch(designated({{"kernel", frame_.place()},
                            {"threads", std::to_string(block_threads)},
                            {"blocks", source_.host().scalar(ceil_div(threads, block_threads))}}));
}

void print_by_size(RoutineSource& source, Expr threads, const std::function<void(bool is_large)>& print) {
  constexpr int64_t busy = 192;  // Threads for each multiprocessor.
  constexpr int64_t fewest_multiprocessors = 48, most_multiprocessors = 160;
  if (threads.range().high < busy * fewest_multiprocessors) return print(false);
  if (threads.range().low >= busy * most_multiprocessors) return print(true);
  Printer& host = source.host();
  host.open(format("if ({} >= {} * multiprocessors(call))", host.scalar(threads), busy));
  print(true);
  host.close();
  host.open("else");
  print(false);
  host.close();
}

}  // namespace ingot::codegen::cuda
