// A generated kernel: its points cut into items that threads share.
#include <algorithm>

#include "compiler/expr/index_algebra.h"
#include "compiler/targets/cpu/routines.h"

namespace ingot::codegen::cpu {
namespace {

using fmt::format;
using Form = Kernel::Form;

// Whether a transposing kernel's loads all suit vectors along its tile, so that only its result needs
// turning.
bool computes_before_turning(const Kernel& kernel) {
  if (kernel.form != Form::transposing) return false;
  const Statement& store = kernel.stages[0].statements[0];
  const auto stride_is = [](Expr offset, Expr axis, int64_t stride) {
    const Expr found = stride_along(offset, axis);
    return !found.is_null() && found.is(stride);
  };
  const auto suits = [&](Expr read) {
    return !contains(read, kernel.tile.axis) || stride_is(read.subscripts()[0], kernel.tile.axis, 1);
  };
  if (store.kind != Statement::Kind::store || store.combine || !store.mask.is_true()) return false;
  if (store.offset.has_load() || !stride_is(store.offset, kernel.column.axis, 1)) return false;
  const Expr stride = stride_along(store.offset, kernel.tile.axis);
  return !stride.is_null() && !stride.has_axis() &&
         std::ranges::all_of(collect(store.value, Op::load), suits);
}

// What a kernel may keep on the stack in tiles or in columns' accumulators. See docs/limits.md.
constexpr int64_t most_local_bytes = 48 << 10;

// The columns of one item.
int64_t segment_length(const Kernel& kernel) {
  if (kernel.form == Form::transposing) return tile_size;
  int64_t column_bytes = 0;
  for (const Statement* accumulate : statements_of(kernel, Statement::Kind::accumulate))
    column_bytes += int64_t{2} * std::max(byte_size(accumulate->value.dtype()), 4);  // A part and a total.
  int64_t length = column_bytes == 0 ? 4096 : 512;
  while (length * column_bytes > most_local_bytes) length /= 2;
  return length;
}

// For a scatter whose stores may collide but keep their column: the row of the target that they go to. Null
// for any other kernel.
Expr target_row(const Kernel& kernel) {
  constexpr int64_t fewest_columns = 16;
  if (!kernel.is_serial || kernel.form != Form::across || kernel.stages.size() != 1 ||
      kernel.stages[0].statements.size() != 1 || kernel.column.extent.range().high < fewest_columns)
    return {};
  const Statement& store = kernel.stages[0].statements[0];
  const Expr start = store.offset - kernel.column.axis;
  if (store.kind != Statement::Kind::store ||
      std::ranges::count(collect(store.value, Op::load), store.buffer, &Expr::source) > 0)
    return {};
  return exact_quotient(start, kernel.column.extent);
}

// An item is a row and, where there are columns, a segment of them, or else a tile.
class LaunchPrinter {
 public:
  LaunchPrinter(const Routine& routine, SourceText& out)
      : routine_(routine),
        kernel_(*kernel_of(routine.step)),
        out_(out),
        printer_(out, {.divides_in_floats = true}) {
    if (kernel_.form == Form::across && kernel_.column.extent.is(1)) kernel_.form = Form::along_rows;
    turns_result_ = computes_before_turning(kernel_);
    if (turns_result_) std::swap(kernel_.tile, kernel_.column);
    segment_ = segment_length(kernel_);
    share_scatter();
    segments_ = ceil_div(kernel_.column.extent, segment_);
    tiles_ = ceil_div(kernel_.tile.extent, tile_size);
    for (const BufferId id : buffers_of(routine.step)) {
      const Buffer& buffer = routine.buffers.at(id);
      if (buffer.kind != Buffer::Kind::row) continue;
      row_offsets_.emplace_back(id, row_bytes_);
      row_bytes_ = row_bytes_ + 64 * ceil_div(buffer.count() * byte_size(buffer.dtype), 64);
    }
  }

  void print_work() {
    printer_.open("static void work(const void* shared, i64 begin, i64 end, int worker)");
    out_.line("const auto [arguments, row_buffers, failure, owners] = *(const Closure*)shared;");
    unpack_arguments(routine_, printer_);
    name_row_buffers();
    const std::vector<BufferId> streamed = print_streaming_choice();
    if (shares_columns_) {
      const auto sizes = printer_.scalars(Exprs{kernel_.row.extent * segments_, segments_});
      printer_.open(
          format("for (i64 first = 0; first < {}; first += {}) for (i64 item = first + begin; item < first + "
                 "end; ++item)",
                 sizes[0], sizes[1]));
      name_item();
    } else if (bucket_.is_null()) {
      if (kernel_.is_serial) out_.line("begin *= {0}, end *= {0};", printer_.scalar(items_in_part()));
      printer_.open("for (i64 item = begin; item < end; ++item)");
      name_item();
    } else {
      out_.line("const Buckets own(begin, end, owners);");
      printer_.open(
          format("for (i64 item = 0; item < {}; ++item)", printer_.scalar(kernel_.row.extent * segments_)));
      name_item();
      out_.line("if (!own.has({})) continue;", printer_.scalar(bucket_));
    }
    std::string turn;
    if (kernel_.form == Form::transposing) {
      for (const Expr each : corner_) printer_.name(each, each.name());
      if (turns_result_) {
        turn = store_in_tile(!streamed.empty());
      } else {
        load_tiles();
      }
      printer_.open("for (i64 tile = tile_begin; tile < tile_end; ++tile)");
      printer_.name(kernel_.tile.axis, "tile");
    }
    StagePrinter stages(kernel_, printer_);
    stages.may_stream = [&](BufferId id) { return std::ranges::find(streamed, id) != streamed.end(); };
    if (turns_result_) stages.fetches_operands_when = "is_far";
    if (kernel_.form == Form::along_rows) {
      stages.print_along_row();
    } else {
      stages.print_across_columns(segment_, known_multiple(kernel_.column.extent));
    }
    if (kernel_.form == Form::transposing) printer_.close();
    if (turns_result_) out_.line("{}", turn);
    printer_.close();
    if (!streamed.empty()) out_.line("if (streams) finish_streams();");
    printer_.close("}\n");
  }

  void print_run() {
    printer_.open(routine_header);
    unpack_arguments(routine_, printer_);
    out_.line("Failure failure;");
    out_.line("Closure closure{{arguments, {{}}, &failure}};");
    if (!row_offsets_.empty()) {
      const auto sizes = printer_.scalars(Exprs{kernel_.row.extent, row_bytes_});
      out_.line("if (!closure.row_buffers.reserve(call, {})) return false;", listed(sizes));
    }
    if (!bucket_.is_null()) {
      out_.line("closure.owners = owners_for(call, {});",
                listed(printer_.scalars(Exprs{kernel_.row.extent, kernel_.column.extent})));
      out_.line("if (!rt::parallel_for(call, closure.owners, 1, work, &closure)) return false;");
    } else {
      const Expr serial_parts = shares_columns_ ? segments_ : kernel_.independent_parts;
      const Expr items = kernel_.is_serial ? serial_parts : kernel_.row.extent * segments_ * tiles_;
      const Expr points = min(kernel_.column.extent, segment_) * min(kernel_.tile.extent, tile_size) *
                          (kernel_.is_serial ? items_in_part() : 1);
      const auto sizes = printer_.scalars(Exprs{items, cost_of_point(kernel_) * cast(points, DType::f64)});
      out_.line("if (!rt::parallel_for(call, {}, grain_for({}), work, &closure)) return false;", sizes[0],
                sizes[1]);
    }
    print_refusals();
    finish_routine(routine_, printer_);
    printer_.close();
  }

 private:
  // Each thread goes through all the rows, and stores only into its own buckets of the target's rows, or else
  // into its own columns. So each element sees its stores in order.
  void share_scatter() {
    constexpr int64_t shared_segment = 32;
    const Expr row = target_row(kernel_);
    if (row.is_null()) return;
    if (!contains(row, kernel_.column.axis)) {
      // Neighbouring rows share cache lines, so they stay together unless they are few or wide.
      constexpr int64_t golden_step = scatter_buckets * 618 / 1000 | 1, wide = 128;
      const bool spreads =
          row.range().high < 2 * scatter_buckets || kernel_.column.extent.range().low >= wide;
      bucket_ = row * (spreads ? golden_step : 1) % scatter_buckets;
    } else if (kernel_.independent_parts.is(1)) {
      shares_columns_ = true;
      segment_ = shared_segment;
    }
  }

  Expr items_in_part() const {
    return kernel_.row.extent / max(kernel_.independent_parts, 1) * (shares_columns_ ? 1 : segments_);
  }

  void name_row_buffers() {
    int number = 0;
    for (const auto& [id, offset] : row_offsets_) {
      out_.line("auto* const r{} = ({}*)(row_buffers.of(begin, worker) + {});", number,
                source_name_of(routine_.buffers.at(id).dtype), printer_.scalar(offset));
      printer_.name_buffer(id, format("r{}", number++));
    }
  }

  // The buffers that the kernel only writes, if they may be too large for the cache.
  std::vector<BufferId> print_streaming_choice() {
    std::vector<BufferId> streamed;
    if (kernel_.is_serial) return streamed;
    const Exprs exprs = expressions_of(kernel_);
    const auto is_loaded = [&](BufferId id) {
      return std::ranges::any_of(exprs, [&](Expr expr) {
        return std::ranges::any_of(collect(expr, Op::load), [&](Expr read) { return read.source() == id; });
      });
    };
    Expr bytes = 0;
    for (const Stage& stage : kernel_.stages) {
      Expr points = kernel_.row.extent * kernel_.tile.extent * kernel_.column.extent;
      for (const Loop& loop : stage.loops) points = points * loop.extent;
      for (const Statement& store : stage.statements) {
        if (store.kind != Statement::Kind::store || store.combine || is_loaded(store.buffer)) continue;
        if (kernel_.form == Form::along_rows && stage.loops.empty()) continue;
        streamed.push_back(store.buffer);
        bytes = bytes + points * byte_size(store.value.dtype());
      }
    }
    if (bytes.range().high < (1 << 22)) return {};
    out_.line("const bool streams = {} >= streaming_bytes;", printer_.scalar(bytes));
    return streamed;
  }

  // Splits the variable `item` into the part below `count`, which it names, and the rest.
  void take_digit(std::string_view name, Expr count) {
    if (count.range().high <= 1) return out_.line("const i64 {} = 0;", name);
    const std::string radix = printer_.scalar(count);
    out_.line("const i64 {0} = {1} == 1 ? 0 : row % {1};", name, radix);
    out_.line("row = {0} == 1 ? row : row / {0};", radix);
  }

  void name_range(std::string_view name, const Loop& loop, Expr pieces, int64_t length) {
    take_digit(format("{}_piece", name), pieces);
    out_.line("const i64 {0}_begin = {0}_piece * {1};", name, length);
    out_.line("const i64 {0}_end = min({0}_begin + {1}, {2});", name, length, printer_.scalar(loop.extent));
  }

  void name_item() {
    out_.line("i64 row = item;");
    if (turns_result_) {
      const auto sizes = printer_.scalars(Exprs{kernel_.row.extent, tiles_, segments_});
      out_.line("const bool is_far = are_tiles_far({});", listed(sizes));
      out_.line("if (is_far) row = along_operands(item, {}, {});", sizes[1], sizes[2]);
    }
    if (kernel_.form == Form::transposing) name_range("tile", kernel_.tile, tiles_, tile_size);
    if (kernel_.form != Form::along_rows) name_range("column", kernel_.column, segments_, segment_);
    printer_.name(kernel_.row.axis, "row");
  }

  void declare_tile(BufferId tile, DType type) {
    printer_.name_buffer(tile, format("tile{}", -tile));
    out_.line("alignas(64) {} {}[tile_size * tile_size];", source_name_of(type), printer_.pointer(tile));
  }

  Expr offset_in_tile() const {
    return (kernel_.tile.axis - corner_[0]) * tile_size + kernel_.column.axis - corner_[1];
  }

  // The address of the tile's corner in a buffer, and the stride along the result's rows or the operand's.
  std::vector<std::string> place_of(BufferId buffer, Expr offset) {
    const Exprs axes{kernel_.tile.axis, kernel_.column.axis};
    auto place = printer_.scalars(Exprs{substitute(offset, axes, corner_), stride_along(offset, axes[1])});
    place[0] = format("{} + {}", printer_.pointer(buffer), place[0]);
    return place;
  }

  // Brings each transposed load's tile into a local array.
  void load_tiles() {
    int64_t bytes = 0;
    BufferId tile = -1;
    Expr& value = kernel_.stages[0].statements[0].value;
    value = rewrite(value, [&](Expr part) {
      if (part.op() != Op::load || !is_transposed(part, kernel_.tile, kernel_.column)) return Expr();
      bytes += tile_size * tile_size * byte_size(part.dtype());
      if (bytes > most_local_bytes) return Expr();
      const auto place = place_of(part.source(), part.subscripts()[0]);
      declare_tile(--tile, part.dtype());
      out_.line("load_transposed({}, tile_end - tile_begin, column_end - column_begin, {});", listed(place),
                printer_.pointer(tile));
      return load(tile, part.dtype(), Exprs{offset_in_tile()});
    });
  }

  // Sends the result to a local array, and returns the line that takes it from there to its place.
  std::string store_in_tile(bool may_stream) {
    constexpr BufferId tile = local_buffer(0);
    Statement& store = kernel_.stages[0].statements[0];
    const auto place = place_of(store.buffer, store.offset);
    declare_tile(tile, routine_.buffers.at(store.buffer).dtype);
    store.buffer = tile;
    store.offset = offset_in_tile();
    return format("store_transposed({}, column_end - column_begin, tile_end - tile_begin, {}, {});",
                  printer_.pointer(tile), listed(place), may_stream ? "streams" : "false");
  }

  void print_refusals() {
    size_t number = 0;
    for (const Statement* check : statements_of(kernel_, Statement::Kind::check)) {
      printer_.open(format("if (failure.check == {})", number));
      std::vector<std::string> values = shown_values(check->message.values, printer_);
      if (check->shows_value || values.empty()) values.insert(values.begin(), "failure.value");
      out_.line("const rt::Shown values[] = {{{}}};", listed(values));
      out_.line("return rt::refuse(call, (const char*)arguments[{}].pointer, values, {});",
                routine_.first_text_slot() + number++,
                check->message.values.size() + (check->shows_value ? 1 : 0));
      printer_.close();
    }
  }

  const Routine& routine_;
  Kernel kernel_;
  SourceText& out_;
  Printer printer_;
  bool turns_result_ = false;  // Then the kernel's tile and column are swapped.
  Exprs corner_{symbol("tile_begin", DType::index), symbol("column_begin", DType::index)};
  int64_t segment_ = 1;
  Expr bucket_;
  bool shares_columns_ = false;
  Expr segments_;
  Expr tiles_;
  std::vector<std::pair<BufferId, Expr>> row_offsets_;
  Expr row_bytes_ = 0;
};

}  // namespace

void print_launch(const Routine& routine, SourceText& out) {
  LaunchPrinter printer(routine, out);
  printer.print_work();
  printer.print_run();
}

}  // namespace ingot::codegen::cpu
