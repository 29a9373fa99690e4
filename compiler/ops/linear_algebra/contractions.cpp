#include "compiler/ops/linear_algebra/contractions.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "compiler/graph/requirements.h"
#include "compiler/ops/checks.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/products.h"
#include "compiler/ops/reductions/reductions.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

using Factor = LabelledTensor;

bool has(const Labels& labels, int label) { return std::ranges::find(labels, label) != labels.end(); }

int position_of(const Labels& labels, int label) {
  return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
}

Labels operator+(Labels first, const Labels& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Labels among(Labels labels, const Labels& kept) {
  std::erase_if(labels, [&](int label) { return !has(kept, label); });
  return labels;
}

Labels except(Labels labels, const Labels& dropped) {
  std::erase_if(labels, [&](int label) { return has(dropped, label); });
  return labels;
}

class Contraction {
 public:
  Contraction(const std::vector<Factor>& factors, Labels output) : output_(std::move(output)) {
    for (const Factor& factor : factors) note_sizes(factor);
    for (const Factor& factor : factors) factors_.push_back(with_distinct_labels(factor));
    if (!std::ranges::all_of(output_, [&](int label) { return sizes_.contains(label); })) {
      throw UserError("a subscript of the result is in no operand");
    }
  }

  Tensor result(const std::vector<int64_t>& path = {}) {
    const bool has_path = path.size() == 2 * (factors_.size() - 1);
    for (size_t step = 0; factors_.size() > 1; step += 2) {
      const Factor right = take(has_path ? std::max(path[step], path[step + 1]) : 1);
      const Factor left = take(has_path ? std::min(path[step], path[step + 1]) : 0);
      const Factor product = multiply(left, right);
      factors_.insert(has_path ? factors_.end() : factors_.begin(), product);
    }
    return arranged(summed_to(factors_[0], output_), output_);
  }

 private:
  void note_sizes(const Factor& factor) {
    for (int axis = 0; axis < factor.tensor.rank(); ++axis) {
      Expr& size = sizes_.try_emplace(factor.labels[axis], 1).first->second;
      size = broadcast_shapes(factor.tensor.builder(), {size}, {factor.tensor.size(axis)})[0];
    }
  }

  // Takes the diagonal of a repeated label, and drops the axes that broadcast.
  Factor with_distinct_labels(const Factor& factor) const {
    const Tensor x = broadcast_to(factor.tensor, shape_of(factor.labels));
    const auto is_single = [&](int axis) { return x.builder().proves(factor.tensor.size(axis) == 1); };
    Labels labels;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (!is_single(axis) && !has(labels, factor.labels[axis])) labels.push_back(factor.labels[axis]);
    }
    const Tensor distinct = view(x, shape_of(labels), [&](const Index& index) {
      Index source;
      for (int axis = 0; axis < x.rank(); ++axis) {
        source.push_back(is_single(axis) ? 0 : index[position_of(labels, factor.labels[axis])]);
      }
      return source;
    });
    return {distinct, labels};
  }

  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const int label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  // A view with the axes `labels`, which broadcasts along those that the factor lacks.
  Tensor arranged(const Factor& factor, const Labels& labels) const {
    return view(factor.tensor, shape_of(labels), [&](const Index& index) {
      Index source;
      for (const int label : factor.labels) source.push_back(index[position_of(labels, label)]);
      return source;
    });
  }

  static Factor summed_to(const Factor& factor, const Labels& kept) {
    Axes axes;
    for (const int label : except(factor.labels, kept)) axes.push_back(position_of(factor.labels, label));
    return {axes.empty() ? factor.tensor : sum(factor.tensor, {axes}), among(factor.labels, kept)};
  }

  Factor take(int64_t position) {
    if (position < 0 || position >= std::ssize(factors_)) throw UserError("the path names no operand");
    Factor factor = factors_[position];
    factors_.erase(factors_.begin() + position);
    return factor;
  }

  Factor multiply(Factor left, Factor right) const {
    require_same_type(left.tensor, right.tensor);
    Labels needed = output_;
    for (const Factor& other : factors_) needed = needed + other.labels;
    left = summed_to(left, needed + right.labels);
    right = summed_to(right, needed + left.labels);
    const Labels shared = among(left.labels, right.labels);
    const Labels batch = among(shared, needed);
    const Labels depth = except(shared, needed);
    const Labels rows = except(left.labels, shared);
    const Labels columns = except(right.labels, shared);
    const Labels labels = batch + rows + columns;
    if (depth.empty() || columns.empty()) {
      const Tensor terms = widen(arranged(left, labels + depth)) * widen(arranged(right, labels + depth));
      return {cast(summed_to({terms, labels + depth}, labels).tensor, left.tensor.dtype()), labels};
    }
    const auto as_matrices = [&](const Factor& factor, const Labels& down, const Labels& across) {
      return reshape(arranged(factor, batch + down + across),
                     joined(shape_of(batch), {product(shape_of(down)), product(shape_of(across))}));
    };
    const Tensor result = matmul(as_matrices(left, rows, depth), as_matrices(right, depth, columns));
    return {reshape(result, shape_of(labels)), labels};
  }

  std::vector<Factor> factors_;
  Labels output_;
  std::map<int, Expr> sizes_;
};

// A letter is its own label. The axes under "..." are negative, counted from the last.
Labels parse_subscripts(std::string_view text, int hidden_axes) {
  Labels labels;
  const size_t dots = text.find("...");
  for (size_t i = 0; i < text.size(); ++i) {
    if (i == dots) {
      labels = labels + axis_range(-hidden_axes, 0);
      i += 2;
    } else if (std::isalpha(static_cast<unsigned char>(text[i])) != 0) {
      labels.push_back(text[i]);
    } else {
      throw UserError("the subscripts '{}' are not letters with at most one '...'", text);
    }
  }
  return labels;
}

std::vector<Factor> labelled_operands(std::string_view inputs, const Tensors& tensors) {
  if (std::ranges::count(inputs, ',') + 1 != std::ssize(tensors)) {
    throw UserError("'{}' does not name {} operands", inputs, tensors.size());
  }
  std::vector<Factor> factors;
  for (const Tensor x : tensors) {
    const std::string_view text = inputs.substr(0, inputs.find(','));
    inputs.remove_prefix(std::min(text.size() + 1, inputs.size()));
    const Labels labels =
        parse_subscripts(text, x.rank() - static_cast<int>(parse_subscripts(text, 0).size()));
    if (std::ssize(labels) != x.rank())
      throw UserError("'{}' does not fit an operand of rank {}", text, x.rank());
    factors.push_back({x, labels});
  }
  return factors;
}

}  // namespace

Tensor contract(const std::vector<LabelledTensor>& factors, const Labels& output) {
  for (const auto& [x, labels] : factors) {
    const int rank = static_cast<int>(labels.size());
    expect_rank(x, rank, rank, "an operand");
  }
  return Contraction(factors, output).result();
}

Tensor einsum(std::string equation, const Tensors& operands, const EinsumOptions& options) {
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::vector<Factor> factors = labelled_operands(equation.substr(0, arrow), operands);
  Labels all;
  for (const Factor& factor : factors) all = all + factor.labels;
  std::ranges::sort(all);
  const int hidden_axes = all.empty() ? 0 : std::max(-all.front(), 0);
  Labels output = axis_range(-hidden_axes, 0);
  if (arrow != std::string::npos) {
    output = parse_subscripts(equation.substr(arrow + 2), hidden_axes);
  } else {
    std::ranges::copy_if(all, std::back_inserter(output),
                         [&](int label) { return label > 0 && std::ranges::count(all, label) == 1; });
  }
  Tensor& first = factors[0].tensor;
  if (factors.size() == 1 && !except(all, output).empty())
    first = cast(first, options.lone_sum_type.value_or(first.dtype()));
  return Contraction(factors, output).result(options.path);
}

Tensor tensordot(Tensor x, Tensor y, const Axes& x_axes, const Axes& y_axes) {
  if (x_axes.size() != y_axes.size() || (!x_axes.empty() && (x.rank() == 0 || y.rank() == 0))) {
    throw UserError("the contracted axes do not pair up");
  }
  const Labels x_labels = axis_range(0, x.rank());
  Labels y_labels = axis_range(x.rank(), x.rank() + y.rank());
  for (size_t i = 0; i < x_axes.size(); ++i) y_labels[y_axes[i]] = x_axes[i];
  return Contraction({{x, x_labels}, {y, y_labels}}, except(x_labels + y_labels, x_axes)).result();
}

Tensor bilinear(Tensor x, Tensor y, Tensor weight, std::optional<Tensor> bias) {
  expect_rank(x, 1, any_rank, "input1");
  expect_rank(weight, 3, 3, "weight");
  const int last = x.rank() - 1;
  require_shape(x, with(x.shape(), last, weight.size(1)), "input1");
  require_shape(y, with(x.shape(), last, weight.size(2)), "input2");
  const Labels batch = axis_range(-last, 0);
  const std::vector<Factor> factors{
      {widen(x), batch + Labels{'i'}}, {widen(weight), {'o', 'i', 'j'}}, {widen(y), batch + Labels{'j'}}};
  const Tensor sums = Contraction(factors, batch + Labels{'o'}).result();
  return cast(bias ? sums + broadcast_to(cast(*bias, sums.dtype()), sums.shape()) : sums, x.dtype());
}

Tensor kronecker_product(Tensor x, Tensor y) {
  x = with_rank(x, y.rank());
  y = with_rank(y, x.rank());
  Shape shape = x.shape();
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    shape[axis] = shape[axis] * y.size(axis);
    x = unsqueeze(x, axis + 1);
    y = unsqueeze(y, axis);
  }
  return reshape(x * y, shape);
}

Tensor cross_product(Tensor x, Tensor y, int axis) {
  require_same_type(x, y);
  expect_rank(x, 1, any_rank, "input");
  x.builder().require_equal(x.size(axis), 3, "the length of crossed vectors and 3");
  return x.builder().map(x.shape(), [&](const Index& i) {
    const auto ahead = [&](Tensor vector, int by) {
      return widen(vector.at(with(i, axis, (i[axis] + by) % 3)));
    };
    return cast((ahead(x, 1) * ahead(y, 2)) - (ahead(x, 2) * ahead(y, 1)), x.dtype());
  });
}

}  // namespace ingot
