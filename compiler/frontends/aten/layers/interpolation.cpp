// Resizing images.
#include "compiler/frontends/aten/shape_operators.h"
#include "compiler/ops/images/resize.h"

namespace ingot::aten {
namespace {

std::vector<const char*> scale_names(int rank) {
  if (rank == 1) return {"scales"};
  if (rank == 2) return {"scales_h", "scales_w"};
  return {"scales_d", "scales_h", "scales_w"};
}

// The last axis comes first, as in eager.
std::vector<AxisResize> resizes_of(const Call& call, Tensor x, int rank) {
  expect_rank(x, rank + 2, rank + 2, "input");
  std::vector<double> factors;
  for (const char* name : scale_names(rank)) factors.push_back(call.has(name) ? call.real(name) : 0);
  if (call.has("scale_factors")) factors = call.reals("scale_factors");
  const bool has_sizes = call.has("output_size");
  const Exprs sizes = has_sizes ? call.sizes("output_size") : Exprs(rank);
  expect(std::ssize(factors) == rank && std::ssize(sizes) == rank,
         "each spatial dimension needs a size or a factor");
  std::vector<AxisResize> resizes;
  for (int at = rank - 1; at >= 0; --at) {
    const Expr to = has_sizes ? sizes[at] : scaled_size(x.size(at + 2), factors[at]);
    resizes.push_back({at + 2, call.builder().simplify(to), factors[at]});
  }
  return resizes;
}

Tensor upsample(const Call& call, int rank, Filter filter, bool antialiases) {
  const Tensor x = call.tensor(call.has("input") ? "input" : "self");
  const std::vector<AxisResize> axes = resizes_of(call, x, rank);
  ResizeOptions options{
      .filter = filter, .aligns_corners = call.flag("align_corners"), .antialiases = antialiases};
  // Eager has a kernel of its own for small images.
  if (rank == 2 && is_nearest(filter)) options.prefers_sizes = axes[0].to + axes[1].to <= 128;
  return resized(x, axes, options);
}

void add_upsample(Registry& registry, const std::string& name, int rank, Filter filter) {
  const Function function = [=, antialiases = name.ends_with("_aa")](const Call& call) {
    return upsample(call, rank, filter, antialiases);
  };
  const char* corners = is_nearest(filter) ? "" : ", bool align_corners";
  std::string scales;
  for (const char* scale : scale_names(rank)) scales += fmt::format(", float? {}=None", scale);
  registry.add(
      fmt::format("{}(Tensor self, SymInt[{}] output_size{}{}) -> Tensor", name, rank, corners, scales),
      function);
  registry.add(fmt::format("{}.vec(Tensor input, SymInt[]? output_size{}, float[]? scale_factors) -> Tensor",
                           name, corners),
               function);
}

}  // namespace

void add_interpolation(Registry& registry) {
  for (const int rank : {1, 2, 3}) {
    add_upsample(registry, fmt::format("upsample_nearest{}d", rank), rank, Filter::nearest);
    add_upsample(registry, fmt::format("_upsample_nearest_exact{}d", rank), rank, Filter::nearest_exact);
  }
  add_upsample(registry, "upsample_linear1d", 1, Filter::linear);
  add_upsample(registry, "upsample_bilinear2d", 2, Filter::linear);
  add_upsample(registry, "upsample_trilinear3d", 3, Filter::linear);
  add_upsample(registry, "upsample_bicubic2d", 2, Filter::cubic);
  add_upsample(registry, "_upsample_bilinear2d_aa", 2, Filter::linear);
  add_upsample(registry, "_upsample_bicubic2d_aa", 2, Filter::cubic);
  add_upsample(registry, "_upsample_lanczos2d_aa", 2, Filter::lanczos);
}

}  // namespace ingot::aten
