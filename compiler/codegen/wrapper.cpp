// The tables that describe a library to the runtime.
#include "compiler/codegen/wrapper.h"

#include <algorithm>

namespace ingot::codegen {
namespace {

// Defines an array, and gives the "pointer, count" that refers to it.
std::string print_table(SourceText& out, std::string_view type, std::string_view name,
                        const std::vector<std::string>& rows) {
  if (rows.empty()) return "nullptr, 0";
  out.open(fmt::format("constexpr {} {}[] =", type, name));
  for (const std::string& row : rows) out.line("{},", row);
  out.close("};");
  return fmt::format("{}, {}", name, rows.size());
}

std::string leaf_text(const std::string& name, DType type, size_t rank, bool is_mutated, bool is_scalar) {
  return fmt::format("{{{}, {}, {}, {}, {}}}", string_literal(name), runtime_type(type), rank, is_mutated,
                     is_scalar);
}

// Defines an array of the sizes, and gives what points to it.
std::string print_sizes(SourceText& out, const std::string& name, const Shape& shape) {
  std::vector<std::string> sizes;
  std::ranges::transform(shape, std::back_inserter(sizes), literal_text);
  print_table(out, "i64", name, sizes);
  return sizes.empty() ? "nullptr" : name;
}

std::string print_external_weights(SourceText& out, const PreparedWeights& prepared) {
  std::vector<std::string> names;
  for (size_t input = 0; input < prepared.inputs.size(); ++input) {
    const std::string sizes =
        print_sizes(out, fmt::format("weight_sizes_{}", input), prepared.inputs[input].shape);
    for (const std::string& key : prepared.inputs[input].keys) {
      names.push_back(fmt::format("{{{}, {}, {}}}", string_literal(key), input, sizes));
    }
  }
  std::vector<std::string> offsets;
  for (const uint64_t offset : prepared.output_offsets) offsets.push_back(std::to_string(offset));
  const std::vector<std::string> tables{print_table(out, "rt::WeightName", "weight_names", names),
                                        print_table(out, "i64", "prepared_offsets", offsets)};
  std::vector<std::string> keys;
  for (const std::string& key : prepared.state_dict) keys.push_back(string_literal(key));
  const std::string state_dict = print_table(out, "const char*", "state_dict", keys);
  out.line("constexpr rt::ExternalWeights external_weights{{{}, {}, {}}};", listed(tables), prepared.bytes,
           state_dict);
  return "&external_weights";
}

constexpr std::string_view helpers = R"(
namespace {

[[gnu::noinline]] bool perform(rt::Call* call, rt::Routine routine, const rt::Slot* arguments, int step) {
  return rt::keep_going(call) && routine(call, arguments, step);
}

[[gnu::noinline]] bool overflowed(rt::Call* call) {
  return rt::refuse(call, "arithmetic on sizes overflows 64 bits", nullptr, 0);
}
)";

DType outer_type(const Node& node, bool is_complex) {
  return is_complex ? complex_type(node.dtype) : node.dtype;
}

Shape outer_shape(const Node& node, bool is_complex) {
  return {node.shape.begin(), node.shape.end() - (is_complex ? 1 : 0)};
}

}  // namespace

DType type_of(const GraphInput& input, const Graph& graph) {
  return outer_type(graph[input.node], input.is_complex);
}

Shape shape_of(const GraphInput& input, const Graph& graph) {
  return outer_shape(graph[input.node], input.is_complex);
}

DType type_of(const GraphOutput& output, const Graph& graph) {
  if (output.scalar.is_null()) return outer_type(graph[output.node], output.is_complex);
  const DType type = output.scalar.dtype();
  return is_float(type) ? DType::f64 : is_integer(type) ? DType::i64 : DType::boolean;
}

Shape shape_of(const GraphOutput& output, const Graph& graph) {
  return output.scalar.is_null() ? outer_shape(graph[output.node], output.is_complex) : Shape();
}

bool is_mutated(const GraphInput& input, const Graph& graph) {
  return std::ranges::any_of(graph.mutations,
                             [&](const Mutation& mutation) { return mutation.target == input.node; });
}

std::vector<StepDescription> Wrapper::add(const EntryPoint& entry) {
  const Graph& graph = *entry.graph;
  const std::string scope = fmt::format("entry_{}", entries_.size());
  functions_.line("\nnamespace {} {{\n", scope);
  std::vector<StepDescription> steps = print_host_functions(entry, routines_, functions_);

  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string> variants;
  for (const GraphInput& input : graph.inputs) {
    inputs.push_back(leaf_text(input.name, type_of(input, graph), shape_of(input, graph).size(),
                               is_mutated(input, graph), input.is_scalar));
  }
  if (entry.links.is_batched) inputs.pop_back();
  for (const GraphOutput& output : graph.outputs) {
    outputs.push_back(leaf_text(output.name, type_of(output, graph), shape_of(output, graph).size(), false,
                                !output.scalar.is_null()));
  }
  for (const auto& [name, tag, needs] : routines_.builds()) {
    variants.push_back(
        designated({{"name", string_literal(name)},
                    {"needs", std::to_string(needs)},
                    {"run", fmt::format("[](rt::Call* call) {{ return run(call, routines_{}); }}", tag)}}));
  }
  const std::vector<std::string> tables{print_table(functions_, "rt::Leaf", "inputs", inputs),
                                        print_table(functions_, "rt::Leaf", "outputs", outputs),
                                        print_table(functions_, "rt::Variant", "variants", variants)};
  functions_.line("constexpr rt::Entry entry{{{}, {}, {}, {}, output_sizes, {}, {}, {}, {}, {}}};",
                  string_literal(entry.name), listed(tables), entry.program->block_count, steps.size(),
                  entry.links.next_alternative, entry.links.first_step.value_or(0), entry.links.batched,
                  entry.band.bytes, entry.band.rows);
  if (entry.links.first_step) ++alternative_count_;
  functions_.line("\n}}  // namespace {}", scope);
  entries_.push_back(scope + "::entry");
  return steps;
}

std::string Wrapper::source(const std::vector<StateBuffer>& state, const std::string& signature,
                            const HostSupplied& supplied) const {
  SourceText out;
  out.add_line(routines_.wrapper_prologue());
  out.line("namespace ingot {{\n");
  for (const RoutineTable::Build& build : routines_.builds())
    out.line("extern const rt::Routine routines_{}[];", build.tag);
  out.line("{}{}", helpers, functions_.text());

  std::vector<std::string> buffers;
  for (const StateBuffer& buffer : state) {
    const std::string sizes = print_sizes(out, fmt::format("state_sizes_{}", buffers.size()), buffer.shape);
    const int axis = buffer.paging ? buffer.paging->axis : -1;
    const Expr position_bytes = buffer.paging ? buffer.paging->strides[axis] * byte_size(buffer.dtype) : 0;
    buffers.push_back(fmt::format("{{{}, {}, {}, {}, {}, {}, {}, {}}}", string_literal(buffer.name),
                                  runtime_type(buffer.dtype), buffer.shape.size(), sizes,
                                  buffer.initial_offset, buffer.starts_zero, axis,
                                  literal_text(position_bytes)));
  }
  std::vector<std::string> operators;
  for (const std::string& name : supplied.operators) operators.push_back(string_literal(name));
  print_table(out, "rt::Entry", "entries", entries_);
  const std::vector<std::string> fields{
      fmt::format("entries, {}", entries_.size() - alternative_count_ - (supplied.weights ? 1 : 0)),
      print_table(out, "rt::StateBuffer", "state", buffers),
      "program_device",
      supplied.weights ? print_external_weights(out, *supplied.weights) : "nullptr",
      print_table(out, "const char*", "operators", operators),
      std::to_string(alternative_count_)};
  out.line("[[gnu::section(\".ingot.signature\")]] constexpr char signature[] = {};",
           string_literal(signature));
  out.line("\n}}  // namespace\n");
  out.line("extern \"C\" const rt::Program ingot_program{{signature, {}}};", listed(fields));
  out.line("\n}}  // namespace ingot");
  return out.text();
}

}  // namespace ingot::codegen
