// Ties the caller's sizes to the file's symbols.
#include "compiler/frontends/pt2/inputs.h"

#include <algorithm>
#include <deque>

#include "compiler/frontends/pt2/limits.h"
#include "compiler/frontends/pt2/origin.h"
#include "compiler/support/error.h"

namespace ingot::pt2 {
namespace {

// One axis of one input.
struct Dimension {
  std::string name;  // "input_ids.1"
  const Recorded* recorded;
  Expr given = {};  // The symbol for the caller's size.
  Expr size = {};   // The same number, as the graph's shapes spell it.
};

class InputBinder {
 public:
  InputBinder(const ExportedProgram& program, bool has_exact_ranges, Builder& builder, Symbols& symbols)
      : program_(program), has_exact_ranges_(has_exact_ranges), builder_(builder), symbols_(symbols) {}

  Slots declare() {
    const auto inputs = program_.user_inputs();
    for (const Argument* input : inputs) list_dimensions(*input);
    // A derived size may come before the size that it is derived from.
    for (Dimension& dimension : dimensions_) bind_plain(dimension);
    for (Dimension& dimension : dimensions_) {
      if (dimension.given.is_null()) bind_other(dimension);
    }
    Slots slots;
    for (const Argument* input : inputs) slots.push_back(declare(*input));
    return slots;
  }

 private:
  void list_dimensions(const Argument& input) {
    const TensorMeta* meta = program_.graph.meta_of(input);
    for (size_t i = 0; meta != nullptr && i < meta->sizes.size(); ++i) {
      const Expr example = meta->sizes[i].example;
      const std::string name = fmt::format("{}.{}", printable(input.as<Reference>()->name), i);
      if (!example.is_null() && (example.dtype() != DType::index || example.range().low < 0 ||
                                 example.range().low > limits::elements)) {
        throw UserError("{} has the impossible size {}", name, to_string(example));
      }
      dimensions_.push_back({name, &meta->sizes[i]});
    }
  }

  // Export records 2 as the least size of a dimension that it was told nothing about, and accepts 0 and 1.
  Interval relaxed(Interval range) const {
    if (range.low > range.high)
      throw UserError("the file gives a size the empty range [{}, {}]", range.low, range.high);
    return {range.low <= 2 && !has_exact_ranges_ ? std::min<int64_t>(range.low, 0) : range.low, range.high};
  }

  Interval for_size(Interval range) const { return relaxed({std::max<int64_t>(range.low, 0), range.high}); }

  Interval range_of(const std::string& key) const {
    const auto found = program_.ranges.find(key);
    return found == program_.ranges.end() ? Interval{} : found->second;
  }

  void bind_plain(Dimension& dimension) {
    const auto name = Symbols::plain_symbol(*dimension.recorded);
    if (!name || symbols_.has(*name)) return;
    dimension.given =
        symbol(dimension.name, DType::index, for_size(range_of(*name)), dimension.recorded->example);
    dimension.size = dimension.given;
    symbols_.bind(*name, dimension.size);
  }

  void bind_other(Dimension& dimension) {
    const Recorded& recorded = *dimension.recorded;
    dimension.given = symbol(dimension.name, DType::index, {.low = 0}, recorded.example);
    if (const auto unknown =
            recorded.formula.empty() ? std::vector<std::string>() : symbols_.unknown_in(recorded.formula);
        unknown.size() == 1) {
      solve(dimension, unknown[0]);
    }
    dimension.size = symbols_.evaluate(recorded);
    // A formula that cannot be solved is a size of its own, shared only by the axes that have the same one.
    if (dimension.size.is_null())
      dimension.size = unsolved_.emplace(recorded.formula, dimension.given).first->second;
    if (!recorded.formula.empty() && !Symbols::plain_symbol(recorded)) require_declared_range(dimension);
    require_equal(dimension.given, dimension.size);
  }

  // Finds `root` where the dimension is `slope * root + intercept`.
  void solve(const Dimension& dimension, const std::string& root) {
    const auto size_at = [&](Expr value) {
      Symbols trial = symbols_;
      trial.bind(root, value);
      return trial.evaluate(*dimension.recorded);
    };
    const Expr intercept = size_at(0);
    const auto slope = (size_at(1) - intercept).as_int();
    const Expr unknown = symbol(root, DType::index, {.low = 0});
    if (!slope || *slope <= 0 || !same(size_at(unknown), unknown * *slope + intercept)) return;
    const Expr given = dimension.given;
    const Interval range = for_size(range_of(root));
    const std::string more = intercept.is(0) ? "" : fmt::format(" plus {}", to_string(intercept));
    builder_.require(
        (given - intercept) % *slope == 0,
        {fmt::format("{} is {{}} but must be a multiple of {}{}", dimension.name, *slope, more), {given}});
    require_within(given, range, size_at);
    const Expr value = (given - intercept) / *slope;
    symbols_.bind(root,
                  same(value, given) ? given : builder_.bind(value, "(" + to_string(value) + ")", range));
  }

  // A derived dimension has a range of its own, under its formula in infix notation.
  void require_declared_range(const Dimension& dimension) {
    for (const auto& [key, declared] : program_.ranges) {
      if (is_formula_of(key, dimension.size))
        require_within(dimension.given, for_size(declared), std::identity());
    }
  }

  bool is_formula_of(const std::string& key, Expr size) const {
    try {
      return same(symbols_.evaluate(key), size);
    } catch (const UserError&) {  // Sympy's `str` has notations that no input's size needs.
      return false;
    }
  }

  void require_within(Expr given, Interval range, const std::function<Expr(Expr)>& size_at) {
    const Expr least = size_at(range.low);
    builder_.require(given >= least, {given.name() + " is {} but must be at least {}", {given, least}});
    if (range.high > limits::elements) return;
    const Expr most = size_at(range.high);
    builder_.require(given <= most, {given.name() + " is {} but must be at most {}", {given, most}});
  }

  void require_equal(Expr given, Expr expected) {
    const std::string text = fmt::format("{} is {{}} but must ", given.name());
    if (expected.is_constant())
      return builder_.require(given == expected, {text + "be " + to_string(expected), {given}});
    builder_.require(given == expected,
                     {text + "equal " + to_string(expected) + ", which is {}", {given, expected}});
  }

  Slot declare(const Argument& input) {
    const auto* reference = input.as<Reference>();
    if (reference == nullptr) return input.as<Expr>() == nullptr ? Slot() : Slot(*input.as<Expr>());
    const std::string name = printable(reference->name);
    if (const TensorMeta* meta = program_.graph.meta_of(input)) return declare_tensor(name, *meta);
    const auto number = program_.graph.numbers.find(reference->name);
    if (number == program_.graph.numbers.end())
      throw UserError("the file does not describe the input '{}'", name);
    return declare_number(name, number->second);
  }

  Alias declare_tensor(const std::string& name, const TensorMeta& meta) {
    Shape shape;
    Exprs given;
    for (size_t i = 0; i < meta.sizes.size(); ++i, dimensions_.pop_front()) {
      shape.push_back(builder_.simplify(dimensions_.front().size));
      given.push_back(dimensions_.front().given);
    }
    try {
      if (meta.is_complex()) shape.push_back(2);
      const Tensor input = builder_.input(name, part_type(meta.supported_dtype()), shape, given);
      builder_.graph().inputs.back().is_complex = meta.is_complex();
      return {input, &meta};
    } catch (const UserError& error) {
      throw UserError("input '{}': {}", name, error.what());
    }
  }

  Expr declare_number(const std::string& name, const Recorded& recorded) {
    const DType type = recorded.example.is_null() ? DType::index : recorded.example.dtype();
    const Tensor held = builder_.input(name, type == DType::index ? DType::i64 : type, {}, {}, true);
    if (type != DType::index) return builder_.item(held, name, {}, recorded.example);
    const Expr expected = symbols_.evaluate(recorded);
    const auto own_symbol = expected.is_null() ? Symbols::plain_symbol(recorded) : std::nullopt;
    const Expr given =
        builder_.item(held, name, own_symbol ? relaxed(range_of(*own_symbol)) : Interval{}, recorded.example);
    if (own_symbol) symbols_.bind(*own_symbol, given);
    if (expected.is_null()) return given;
    require_equal(given, expected);
    return expected;
  }

  const ExportedProgram& program_;
  bool has_exact_ranges_;
  Builder& builder_;
  Symbols& symbols_;
  std::deque<Dimension> dimensions_;
  std::map<std::string, Expr> unsolved_;
};

}  // namespace

Slots declare_inputs(const ExportedProgram& program, bool has_exact_ranges, Builder& builder,
                     Symbols& symbols) {
  return InputBinder(program, has_exact_ranges, builder, symbols).declare();
}

void require_equal_inputs(const Alias& a, const Alias& b, const std::string& names) {
  const Tensor x = a.read(), y = b.read();
  if (x.dtype() != y.dtype() || x.rank() != y.rank())
    throw UserError("the sample inputs do not match the signature");
  const Message why{
      names + " were one tensor in the export example, so they must be equal. Export with ingot.export"};
  for (int axis = 0; axis < x.rank(); ++axis) x.builder().require(x.size(axis) == y.size(axis), why);
  const auto are_equal = [&](const Index& i) {
    return x.at(i) == y.at(i) || (x.at(i) != x.at(i) && y.at(i) != y.at(i));
  };
  x.builder().check(x.shape(), are_equal, {}, why);
}

}  // namespace ingot::pt2
