#include "compiler/frontends/aten/complex/forms.h"

#include <algorithm>
#include <bit>
#include <ranges>

#include "compiler/frontends/aten/math_operators.h"

namespace ingot::aten {
namespace {

using Arguments = std::map<std::string, Value, std::less<>>;

// Each list has names between spaces.
constexpr std::string_view written_for_complex = " imag view_as_real stft istft _fft_c2c _fft_c2r ";
constexpr std::string_view linear =
    " _reshape_alias _to_copy _unsafe_index _unsafe_view add alias atleast_1d atleast_2d atleast_3d "
    "block_diag"
    " broadcast_tensors broadcast_to cat chunk clone column_stack concat concatenate constant_pad_nd "
    "contiguous"
    " copy cumsum detach diag diag_embed diagflat diagonal diagonal_scatter dsplit dstack expand expand_as"
    " fft_fftshift fft_ifftshift fill flatten flip fliplr flipud full full_like gather hsplit hstack index"
    " index_add index_copy index_fill index_put index_select lerp lift_fresh masked_fill masked_scatter"
    " masked_select mT mean moveaxis movedim narrow neg negative new_full numel numpy_T pad permute positive"
    " prims::broadcast_in_dim prims::convert_element_type put ravel reflection_pad1d reflection_pad2d repeat"
    " replication_pad1d replication_pad2d reshape reshape_as resolve_conj resolve_neg roll rot90 rsub"
    " scalar_tensor scatter scatter_add select select_scatter slice slice_scatter split split_with_sizes "
    "squeeze"
    " stack sub subtract sum swapaxes swapdims sym_numel sym_size t take take_along_dim tensor_split tile to"
    " trace transpose tril triu type_as unbind unflatten unfold unsqueeze view view_as vsplit vstack where "
    "zero ";
constexpr std::string_view elements =
    " a end fill_value input other s self source src tensors value values ";  // Of the linear ones.
constexpr std::string_view real_valued =
    " empty empty_like empty_strided eye new_empty new_ones new_zeros ones ones_like zeros zeros_like ";
constexpr std::string_view products =
    " bmm conv1d conv2d conv3d convolution dot einsum ger inner kron linalg_matmul linear matmul mm mul "
    "multiply"
    " mv outer tensordot ";
constexpr std::string_view products_added_to_self = " addmm addmv baddbmm ";
constexpr std::string_view of_magnitudes = " linalg_vector_norm norm ";
constexpr std::string_view adjoints = " adjoint mH matrix_H ";

bool is_among(std::string_view name, std::string_view list) {
  return list.find(fmt::format(" {} ", name)) != std::string_view::npos;
}

bool is_complex(const Value& value) {
  return value.as<Complex>() != nullptr || value.as<std::complex<double>>() != nullptr;
}

enum class Part : uint8_t { real, imaginary, neither };

// Numbers stay numbers. Without a type, each tensor keeps its own.
Value part_of(const Value& value, Part part, std::optional<DType> type) {
  if (const auto* list = value.as<Values>()) {
    Values items;
    for (const Value& item : *list) items.push_back(part_of(item, part, type));
    return items;
  }
  const auto* number = value.as<std::complex<double>>();
  if (number != nullptr && part != Part::neither)
    return real(part == Part::real ? number->real() : number->imag(), DType::f64);
  if (number != nullptr || value.as<Expr>() != nullptr)
    return part == Part::real ? value : real(0, DType::f64);
  if (value.as<Tensor>() == nullptr && value.as<Complex>() == nullptr) return value;
  const Tensor held = value.as<Tensor>() != nullptr ? *value.as<Tensor>() : value.as<Complex>()->pairs;
  const ComplexParts parts = complex_parts(held.builder(), value, type.value_or(held.dtype()));
  if (part == Part::neither) return zeros(held.builder(), parts.real.shape(), parts.real.dtype());
  return part == Part::real ? parts.real : parts.imaginary;
}

// Pairs up the tensors of two results.
Value zipped(const Value& reals, const Value& imaginaries, const std::function<Value(Tensor, Tensor)>& join) {
  if (const Tensor* tensor = reals.as<Tensor>()) return join(*tensor, *imaginaries.as<Tensor>());
  if (reals.as<Values>() == nullptr) return reals;
  Values items;
  for (const Value& item : *reals.as<Values>())
    items.push_back(zipped(item, imaginaries.as<Values>()->at(items.size()), join));
  return items;
}

class ComplexCall {
 public:
  ComplexCall(const Operator& op, const Call& call, std::optional<DType> result)
      : op_(op), call_(call), result_(result) {
    if (result && ingot::is_complex(*result)) type_ = part_type(*result);
    for (const Parameter& parameter : op.parameters) {
      const Value& value = call[parameter.name];
      arguments_[parameter.name] = value.as<DType>() != nullptr ? part_type(*value.as<DType>()) : value;
    }
  }

  Value by_parts() const {
    expect(!call_.has("reduce"), "only sums of complex numbers are scattered");
    const auto* viewed = op_.parameters[0].is_aliased ? call_[op_.parameters[0].name].as<Complex>() : nullptr;
    if (viewed != nullptr && type_ == viewed->pairs.dtype()) {
      if (const Value found = as_view_of(viewed->pairs); !found.is_none()) return found;
    }
    Value reals = run(parts(Part::real));
    if (result_ == DType::boolean)
      return zipped(reals, run(parts(Part::imaginary)), [](Tensor a, Tensor b) {
        return elementwise(a, b, [](Expr x, Expr y) { return x || y; });
      });
    if (!type_) return reals;
    return zipped(reals, run(parts(Part::imaginary)),
                  [](Tensor a, Tensor b) { return complex_value({a, b}); });
  }

  Value without_imaginary_part() const {
    const Value reals = run(parts(Part::real));
    return type_ ? complex_value(complex_parts(call_.builder(), reals, *type_)) : reals;
  }

  // One real product for each choice of the complex factors' parts.
  Value product(std::string_view addend) const {
    constexpr size_t most_factors = 6;
    expect(type_.has_value(), "the result must be complex");
    const size_t count = std::max<size_t>(factors(0, addend).second, 1);
    expect(count <= most_factors, "it has too many complex factors");
    std::array<std::optional<Tensor>, 2> sums;
    for (unsigned choice = 0; choice < 1U << count; ++choice) {
      Arguments arguments = factors(choice, addend).first;
      if (call_.has(addend)) {
        const Part part = choice < 2 ? static_cast<Part>(choice) : Part::neither;
        arguments[std::string(addend)] = part_of(call_[addend], part, type_);
      }
      const Tensor term = *run(arguments).as<Tensor>();
      const int power = std::popcount(choice);  // Of i.
      std::optional<Tensor>& sum = sums.at(power % 2);
      sum = !sum ? term : power % 4 < 2 ? *sum + term : *sum - term;
    }
    return complex_value({*sums[0], *sums[1]});
  }

  Value on_magnitudes() const {
    Arguments arguments = arguments_;
    arguments["self"] = complex_formula("abs", result_)(call_);
    return run(arguments);
  }

 private:
  Value run(const Arguments& arguments) const { return op_.function(Call(call_.builder(), arguments)); }

  Arguments parts(Part part) const {
    Arguments arguments = arguments_;
    for (const Parameter& parameter : op_.parameters) {
      Value& value = arguments.at(parameter.name);
      if (is_among(parameter.name, elements) && (parameter.holds_elements || parameter.name == "value"))
        value = part_of(value, part, type_);
    }
    return arguments;
  }

  // None unless the operator gives views of its first operand.
  Value as_view_of(Tensor pairs) const {
    const Tensor reals = pick(pairs, pairs.rank() - 1, 0);
    Arguments arguments = parts(Part::real);
    arguments[op_.parameters[0].name] = reals;
    const Value results = run(arguments);
    bool are_views = true;
    const Value views = zipped(results, results, [&](Tensor part, Tensor /*same*/) -> Value {
      are_views = are_views && index_in(reals, part, axes_of(part.shape()));
      if (!are_views) return {};
      return Complex{view(pairs, joined(part.shape(), {2}), [&](const Index& i) {
        return joined(*index_in(reals, part, first_of(i, part.rank())), {i.back()});
      })};
    });
    return are_views ? views : Value();
  }

  // With the imaginary part of each complex factor whose bit is set in `choice`, and how many there are.
  std::pair<Arguments, size_t> factors(unsigned choice, std::string_view addend) const {
    Arguments arguments = arguments_;
    std::vector<Value*> all;
    for (const Parameter& parameter : op_.parameters) {
      if (!parameter.holds_elements || parameter.name == addend || is_among(parameter.name, " alpha beta "))
        continue;
      Value& value = arguments.at(parameter.name);
      if (auto* list = std::get_if<Values>(&value)) {
        for (Value& item : *list) all.push_back(&item);
      } else {
        all.push_back(&value);
      }
    }
    const bool has_complex =
        std::ranges::any_of(all, [](const Value* factor) { return is_complex(*factor); });
    size_t count = 0;
    for (Value* factor : all) {
      const bool is_chosen = has_complex ? is_complex(*factor) : factor == all.front();
      *factor =
          part_of(*factor, is_chosen && (choice >> count++ & 1) != 0 ? Part::imaginary : Part::real, type_);
    }
    return {arguments, count};
  }

  const Operator& op_;
  const Call& call_;
  std::optional<DType> result_, type_;  // The second is that of a complex result's parts.
  Arguments arguments_;
};

Function form_named(std::string_view name, const Operator& op, std::optional<DType> result) {
  const auto by = [=](auto method) {
    return [=](const Call& call) { return method(ComplexCall(op, call, result)); };
  };
  if (is_among(name, linear) && op.name != "view.dtype") return by(std::mem_fn(&ComplexCall::by_parts));
  if (is_among(name, written_for_complex) || name.starts_with("fft_")) return op.function;
  if (is_among(name, real_valued)) return by(std::mem_fn(&ComplexCall::without_imaginary_part));
  if (is_among(name, of_magnitudes)) return by(std::mem_fn(&ComplexCall::on_magnitudes));
  if (is_among(name, products)) return by([](const ComplexCall& call) { return call.product("bias"); });
  if (is_among(name, products_added_to_self))
    return by([](const ComplexCall& call) { return call.product("self"); });
  if (is_among(name, adjoints)) {
    return by([](const ComplexCall& call) {
      return complex_value(conjugate(parts_of(call.by_parts().as<Complex>()->pairs)));
    });
  }
  return complex_formula(name, result);
}

}  // namespace

Function complex_form(const Operator& op, std::optional<DType> result) {
  std::string_view name = op.base_name();
  for (const std::string_view derived : {"", "_", "_copy"}) {
    if (!name.ends_with(derived)) continue;
    if (Function form = form_named(name.substr(0, name.size() - derived.size()), op, result)) return form;
  }
  throw UserError("this operator is not supported for complex numbers");
}

ComplexParts complex_parts(Builder& builder, const Value& value, DType type) {
  if (const auto* number = value.as<std::complex<double>>())
    return {full(builder, {}, real(number->real(), type)), full(builder, {}, real(number->imag(), type))};
  if (const auto* complex = value.as<Complex>()) {
    const ComplexParts parts = parts_of(complex->pairs);
    return {cast(parts.real, type), cast(parts.imaginary, type)};
  }
  const Tensor reals = as_tensor(builder, value, type);
  return {reals, zeros(builder, reals.shape(), type)};
}

ComplexParts complex_parts(const Call& call, std::string_view name) {
  if (const auto* complex = call[name].as<Complex>()) return parts_of(complex->pairs);
  return complex_parts(call.builder(), call[name], float_type(call.tensor(name).dtype()));
}

}  // namespace ingot::aten
