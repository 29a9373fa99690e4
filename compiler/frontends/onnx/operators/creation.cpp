// Constants, ranges and random numbers.
#include "compiler/frontends/onnx/registry.h"
#include "compiler/ops/random/draws.h"

namespace ingot::onnx {
namespace {

Value stored_value(const Call& call) {
  const Attribute& value = call.attribute("value");
  expect(value.tensor != nullptr, "the attribute 'value' is not a tensor");
  return call.environment().load(*value.tensor);
}

Value constant(const Call& call) {
  const auto listed = [&](const auto& numbers, DType type, bool is_scalar) {
    const Tensor vector = call.builder().constant(Bytes::of(numbers), type, {numbers.size()});
    return Value{is_scalar ? reshape(vector, {}) : vector};
  };
  for (const bool is_scalar : {true, false}) {
    if (const Attribute* found = call.find(is_scalar ? "value_int" : "value_ints"))
      return listed(found->integers, DType::i64, is_scalar);
    if (const Attribute* found = call.find(is_scalar ? "value_float" : "value_floats"))
      return listed(std::vector<float>(found->numbers.begin(), found->numbers.end()), DType::f32, is_scalar);
  }
  expect(call.find("value") != nullptr, "strings and sparse tensors are not supported");
  return stored_value(call);
}

Value filled(const Call& call) {
  if (call.find("value") == nullptr) return {zeros(call.builder(), call.sizes(0), DType::f32)};
  const Value value = stored_value(call);
  const Expr element = call.known(value.tensor()).value_or(Exprs{only_element(value.tensor())}).front();
  return {full(call.builder(), call.sizes(0), element), value.bits};
}

Tensor range(const Call& call) {
  Builder& builder = call.builder();
  const DType type = call.tensor(0).dtype();
  expect(type != DType::boolean, "a range cannot hold booleans");
  for (const size_t position : {1, 2}) require_same_type(call.tensor(0), call.tensor(position));
  call.ignore({"stash_type"});
  const DType wide = is_float(type) ? compute_type(type) : DType::index;
  const Expr start = cast(call.scalar(0), wide), step = cast(call.scalar(2), wide);
  const Expr span = cast(call.scalar(1), wide) - start;
  builder.require(step != 0, {"a range's step cannot be 0"});
  Expr count;
  if (is_float(type)) {
    count = apply(Op::ceil, {cast(span, DType::f64) / cast(step, DType::f64)});
    builder.require(abs(count) < limits::elements, {"a range cannot have {} elements", {count}});
    count = cast(count, DType::index);
  } else {
    count = ceil_div(select(step > 0, span, -span), max(abs(step), 1));
  }
  return builder.map({max(count, 0)},
                     [&](const Index& i) { return cast(start + step * cast(i[0], wide), type); });
}

Tensor eye_like(const Call& call) {
  const Tensor x = call.tensor(0, 2, 2);
  const int64_t diagonal = call.integer("k", 0);
  const DType type = call.dtype("dtype", x.dtype());
  return call.builder().map(x.shape(), [&](const Index& i) { return cast(i[1] - i[0] == diagonal, type); });
}

Tensor one_hot(const Call& call) {
  const Tensor indices = cast(call.tensor(0), DType::i64), values = reshape(call.tensor(2), {2});
  const Expr depth = cast(call.scalar(1), DType::index);
  const int axis = call.axis(indices.rank() + 1, -1);
  return call.builder().map(inserted(indices.shape(), axis, depth), [&](const Index& i) {
    const Expr given = indices.at(without(i, axis));
    const Expr is_from_back = boolean(call.opset() >= 11) && given == cast(i[axis] - depth, DType::i64);
    return select(given == cast(i[axis], DType::i64) || is_from_back, values.at({1}), values.at({0}));
  });
}

// The state's seed decides the numbers, as for any model.
TensorType sample_type(const Call& call) {
  call.ignore({"seed"});
  TensorType type{{}, DType::f32};
  if (const auto like = call.optional(0)) {
    type = {like->shape(), like->dtype()};
  } else {
    const auto sizes = call.integers("shape", call.attribute("shape").integers.size(), 0);
    type.shape.assign(sizes.begin(), sizes.end());
  }
  type.dtype = call.dtype("dtype", type.dtype);
  expect(is_float(type.dtype) && !is_float8(type.dtype), "the result must hold floats of 16 bits or more");
  return type;
}

Tensor uniform(const Call& call) {
  const TensorType type = sample_type(call);
  const double low = call.number("low", 0), high = call.number("high", 1);
  return elementwise(random_fractions(call.builder(), type.shape, type.dtype),
                     [&](Expr fraction) { return cast(fraction * (high - low) + low, type.dtype); });
}

Tensor normal(const Call& call) {
  const TensorType type = sample_type(call);
  const double mean = call.number("mean", 0), scale = call.number("scale", 1);
  return elementwise(random_normals(call.builder(), type.shape, type.dtype),
                     [&](Expr standard) { return cast(standard * scale + mean, type.dtype); });
}

Tensor bernoulli(const Call& call) {
  call.ignore({"seed"});
  const Tensor chances = widen(call.floats(0));
  const DType type = call.dtype("dtype", call.tensor(0).dtype());
  return elementwise(random_fractions(call.builder(), chances.shape(), chances.dtype()), chances,
                     [&](Expr fraction, Expr chance) { return cast(fraction < chance, type); });
}

Tensor multinomial(const Call& call) {
  call.ignore({"seed"});
  return cast(
      draw_positions(softmax(call.floats(0, 2, 2), 1), call.count("sample_size", 1), Replacement::with),
      call.dtype("dtype", DType::i32));
}

}  // namespace

void add_creation(Registry& registry) {
  registry.add("Constant", constant);
  registry.add("ConstantOfShape", filled);
  registry.add("Range", range);
  registry.add("EyeLike", eye_like);
  registry.add("OneHot", one_hot);
  for (const char* name : {"RandomUniform", "RandomUniformLike"}) registry.add(name, uniform);
  for (const char* name : {"RandomNormal", "RandomNormalLike"}) registry.add(name, normal);
  registry.add("Bernoulli", bernoulli);
  registry.add("Multinomial", multinomial);
}

}  // namespace ingot::onnx
