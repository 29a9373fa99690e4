// Scans, sorts and compaction, which take whole dense rows of any type. runtime/cuda/launchers/sorting.cpp
// chooses among their kernels by the sizes of the call.
#include "compiler/graph/compose.h"
#include "compiler/ops/composites/scan.h"
#include "compiler/ops/composites/sort.h"
#include "compiler/targets/cuda/routines.h"
#include "kernels/cuda/sort/arguments.h"

namespace ingot::codegen::cuda {
namespace {

using fmt::format;

class RowKernel : public LibraryKernel {
 public:
  using LibraryKernel::LibraryKernel;

 protected:
  static std::string add_kernel(RoutineSource& source, std::string_view header, std::string_view arguments,
                                const std::string& statement, const std::string& bounds) {
    source.include_on_host("runtime/cuda/launchers/sorting.h");
    return source.add_kernel(format("kernels/cuda/{}.h", header),
                             format("const __grid_constant__ {} job", arguments), statement, bounds);
  }

  static std::string add_clear(RoutineSource& source) {
    return source.add_kernel("kernels/cuda/clear.h", "uint4* vectors, i64 count",
                             "clear_vectors(vectors, count);");
  }

  static void add_rows(RoutineSource& source, Fields& fields) {
    const Shape& sizes = source.operand(0).sizes;
    fields.emplace_back("rows", source.host().scalar(product({sizes.begin(), sizes.end() - 1})));
    fields.emplace_back("length", source.host().scalar(sizes.back()));
  }
};

// What `x` is an exact conversion of, if that is narrower; or else `x`.
Tensor before_widening(Tensor x) {
  const Tensor base = base_of(x);
  const auto* map = base.node().as<prim::Map>();
  if (map == nullptr || map->is_stored || map->value.op() != Op::cast) return x;
  const Expr narrow = map->value.operand(0);
  const DType from = narrow.dtype();
  const bool is_exact =
      from == DType::boolean || (is_float(from) ? is_float(x.dtype()) : x.dtype() == DType::i64);
  if (from == DType::index || !is_exact || byte_size(from) >= byte_size(x.dtype())) return x;
  return x.builder().map(x.shape(), [&](const Index& i) {
    return substitute(narrow, axes_of(base.shape()), *index_in(base, x, i));
  });
}

class ScanKernel : public RowKernel {
 public:
  explicit ScanKernel(std::string_view name) : RowKernel(name, Scan::kind) {}

 protected:
  // The kernels widen as they read.
  Tensors call_on_narrowest(const Application& application) const {
    const Tensor x = application.operand(0);
    return call(x.builder(), {application.composite().operation, {before_widening(x).id()}}, x.shape(),
                x.dtype());
  }

  // `form` is "rows" or "columns".
  static Fields add_scan(RoutineSource& source, std::string_view form, std::string_view arguments,
                         const std::string& bounds) {
    const step::LibraryCall& call = source.library_call();
    const auto& scan = call.operation<Scan>();
    const DType type = source.type_of(call.result());
    const std::string statement = format(
        "scan_{}<{}, {}, {}>(job, {});", form,
        scan.is_logarithmic() ? "LogSum" : reducer_name(scan.reducer()),
        source_name_of(source.type_of(source.operand(0))), source_name_of(type),
        literal_text(identity_of(scan.is_logarithmic() ? Reducer::max : scan.reducer(), compute_type(type))));
    return {{"scan", add_kernel(source, format("scan/{}", form), arguments, statement, bounds)},
            {"in", source.address(source.operand(0))},
            {"out", source.address(call.result())}};
  }
};

class RowScan final : public ScanKernel {
 public:
  RowScan() : ScanKernel("row scan") {}

  Lowered lower(const Application& application, const Selection& /*selection*/) const override {
    if (application.operation<Scan>().axis() != application.result().rank() - 1)
      return Declined{"its axis is not the last"};
    return call_on_narrowest(application);
  }

  void emit(RoutineSource& source) const override {
    Fields fields = add_scan(source, "rows", "Scan", "scan_threads, scan_blocks");
    add_rows(source, fields);
    fields.emplace_back("element_bytes",
                        std::to_string(byte_size(source.type_of(source.library_call().result()))));
    fields.emplace_back("clear", add_clear(source));
    source.invoke("scan_rows", fields);
  }
};

class ColumnScan final : public ScanKernel {
 public:
  ColumnScan() : ScanKernel("column scan") {}

  // With few columns or narrow matrices it is faster to transpose, since any number of blocks can share a
  // row.
  Lowered lower(const Application& application, const Selection& /*selection*/) const override {
    constexpr int64_t fewest_columns = 256, narrowest = 8, short_column = 1024;
    const Shape& shape = application.result().shape();
    const int axis = application.operation<Scan>().axis();
    if (application.operation<Scan>().is_logarithmic()) return Declined{"its rounding errors would add up"};
    if (product(after(shape, axis)).range().high < narrowest)
      return Declined{"few elements lie after its axis"};
    if (product(without(shape, axis)).range().low < fewest_columns && shape[axis].range().high > short_column)
      return Declined{"its columns may be few and long"};
    return call_on_narrowest(application);
  }

  void emit(RoutineSource& source) const override {
    const Shape& sizes = source.operand(0).sizes;
    const int axis = source.library_call().operation<Scan>().axis();
    Fields fields = add_scan(source, "columns", "ColumnScan", "ColumnScan::threads, 2");
    fields.emplace_back("matrices", source.host().scalar(product({sizes.begin(), sizes.begin() + axis})));
    fields.emplace_back("length", source.host().scalar(sizes[axis]));
    fields.emplace_back("width", source.host().scalar(product(after(sizes, axis))));
    source.invoke("scan_columns", fields);
  }

 private:
  static Shape after(const Shape& shape, int axis) { return {shape.begin() + axis + 1, shape.end()}; }
};

class Compaction final : public RowKernel {
 public:
  Compaction() : RowKernel("compaction", TruePositions::kind) {}

  Lowered lower(const Application& application, const Selection& /*selection*/) const override {
    return call_unchanged(application);
  }

  void emit(RoutineSource& source) const override {
    const Operand& positions = source.library_call().result();
    source.invoke("find_true", {{"find", add_kernel(source, "scan/compaction", "Compaction",
                                                    "find_true_positions(job);", "scan_threads")},
                                {"clear", add_clear(source)},
                                {"mask", source.address(source.operand(0))},
                                {"positions", source.address(positions)},
                                {"length", source.host().scalar(source.operand(0).sizes[0])},
                                {"count", source.host().scalar(positions.sizes[0])}});
  }
};

class RadixSort final : public RowKernel {
 public:
  RadixSort() : RowKernel("radix sort", Sort::kind) {}

  Lowered lower(const Application& application, const Selection& selection) const override {
    const Tensor values = application.result();
    if (selection.is_read(values, 1)) return call_unchanged(application);
    prim::Composite node = application.composite();
    node.operation =
        std::make_shared<Sort>(application.operation<Sort>().is_descending(), Sort::Results::values);
    node.further_results.clear();
    return call(values.builder(), std::move(node), values.shape(), values.dtype());
  }

  void emit(RoutineSource& source) const override {
    const step::LibraryCall& call = source.library_call();
    Fields fields = add_kernels(source);
    fields.emplace_back("keys", source.address(source.operand(Sort::input)));
    if (call.operands.size() > Sort::ranks)
      fields.emplace_back("ranks", source.address(source.operand(Sort::ranks)));
    fields.emplace_back("values", source.address(call.result()));
    if (call.results.size() > 1) fields.emplace_back("positions", source.address(call.results[1]));
    add_rows(source, fields);
    fields.emplace_back("keep", source.host().scalar(call.result().sizes.back()));
    fields.emplace_back("key_bytes", std::to_string(byte_size(source.type_of(call.result()))));
    source.invoke("sort_rows", fields);
  }

 private:
  // Those that some call may need, given the ranges of the sizes.
  static Fields add_kernels(RoutineSource& source) {
    using ingot::cuda::least_thinning, ingot::cuda::longest_network, ingot::cuda::longest_tile;
    const step::LibraryCall& call = source.library_call();
    const DType type = source.type_of(call.result());
    const std::string order =
        format("Order<{}, {}>", source_name_of(type), call.operation<Sort>().is_descending());
    const std::string mover = format("{}, {}", order, call.results.size() > 1);
    const Expr length = source.operand(0).sizes.back(), keep = call.result().sizes.back();
    const bool has_ranks = call.operands.size() > 1;
    const bool selects = has_ranks || !same(length, keep);
    const auto may_sort_more_than = [&](int64_t count) {
      return !has_ranks && length.range().high > count && keep.range().high > count / least_thinning;
    };

    Fields fields;
    const auto add = [&](std::string_view field, std::string_view header, std::string_view arguments,
                         const std::string& function, const std::string& bounds = "most_sort_threads, 2") {
      fields.emplace_back(field, add_kernel(source, header, arguments, function + "(job);", bounds));
    };
    if ((has_ranks ? length : keep).range().low <= longest_network)
      add("network", "sort/network", "Sort", format("sort_by_network<{}>", mover), "network_threads");
    if (may_sort_more_than(longest_network) && keep.range().low <= longest_tile(byte_size(type)))
      add("block", "sort/tile", "Sort", format("sort_in_block<{}>", mover));
    if (may_sort_more_than(longest_tile(byte_size(type)))) {
      add("histogram", "sort/radix", "RadixSort", format("count_digits<{}>", order));
      add("pass", "sort/radix", "RadixSort", format("sort_by_digit<{}>", mover));
    }
    if (selects && length.range().high > longest_network) {
      if (!has_ranks)
        add("bests", "sort/select", "GroupBests", format("find_group_bests<{}>", order),
            "GroupBests::threads");
      add("select", "sort/select", "Select", format("select_by_radix<{}>", order));
    }
    fields.emplace_back("clear", add_clear(source));
    return fields;
  }
};

}  // namespace

const Implementation& row_scan() { return instance_of<RowScan>(); }
const Implementation& column_scan() { return instance_of<ColumnScan>(); }
const Implementation& radix_sort() { return instance_of<RadixSort>(); }
const Implementation& compaction() { return instance_of<Compaction>(); }

}  // namespace ingot::codegen::cuda
