#include "compiler/schedule/chains.h"

#include <algorithm>
#include <map>

#include "compiler/schedule/estimate.h"
#include "compiler/schedule/implementation.h"
#include "kernels/chain_limits.h"

namespace ingot {
namespace {

constexpr int channels = 1, height = 2, width = 3;

// A step that can compute any lines of its result alone, and that may do so twice.
struct Candidate {
  const Step* step;
  const step::LibraryCall* call;
  LineWindow window;
  BufferId result;

  const Shape& sizes() const { return call->result().sizes; }
};

bool is_at_same_point(Expr offset, const Kernel& epilogue) {
  return same(offset, epilogue.row.axis * epilogue.column.extent + epilogue.column.axis);
}

Exprs loads_of(const step::LibraryCall& call, BufferId buffer) {
  Exprs loads;
  for (const Expr expr : call.epilogue ? expressions_of(*call.epilogue) : Exprs()) {
    std::ranges::copy_if(collect(expr, Op::load), std::back_inserter(loads),
                         [&](Expr read) { return read.source() == buffer; });
  }
  return loads;
}

// The one buffer that a call writes, if it does not read it too.
std::optional<BufferId> sole_result_of(const step::LibraryCall& call) {
  if (!call.epilogue) return call.result().offset.is(0) ? std::optional(call.result().buffer) : std::nullopt;
  const auto& stages = call.epilogue->stages;
  if (stages.size() != 1 || !stages[0].loops.empty() || stages[0].statements.size() != 1) return std::nullopt;
  const Statement& store = stages[0].statements[0];
  const bool is_plain = store.kind == Statement::Kind::store && !store.combine && store.mask.is_true();
  if (!is_plain || !loads_of(call, store.buffer).empty()) return std::nullopt;
  return store.buffer;
}

std::optional<Candidate> candidate_of(const Step& step, const Program& program) {
  const auto* call = step.as<step::LibraryCall>();
  if (call == nullptr) return std::nullopt;
  const auto window = call->composite.implementation->line_window(*call);
  const auto result = window ? sole_result_of(*call) : std::nullopt;
  if (!window || !result) return std::nullopt;
  const Buffer::Kind kind = program.buffers[*result].kind;
  if (kind != Buffer::Kind::workspace && kind != Buffer::Kind::output) return std::nullopt;
  // Other buffers share blocks, which grow and move between steps.
  const auto has_place = [&](BufferId id) { return is_known_on_entry(program, program.buffers[id].count()); };
  if (!std::ranges::all_of(buffers_of(step), has_place)) return std::nullopt;
  return Candidate{&step, call, *window, *result};
}

bool is_dense_result(const Operand& view, const Candidate& of) {
  const Operand& result = of.call->result();
  for (size_t axis = 0; axis < result.sizes.size(); ++axis) {
    const bool has_same_stride = result.sizes[axis].is(1) || same(view.strides[axis], result.strides[axis]);
    if (!same(view.sizes[axis], result.sizes[axis]) || !has_same_stride) return false;
  }
  return view.offset.is(0);
}

// Whether `reader` reads of the other's result only lines that its own lines tell.
bool reads_by_lines(const Candidate& reader, const Candidate& writer) {
  const auto& operands = reader.call->operands;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].buffer == writer.result && (i > 0 || !is_dense_result(operands[i], writer))) return false;
  }
  return std::ranges::all_of(loads_of(*reader.call, writer.result), [&](Expr read) {
    return is_at_same_point(read.subscripts()[0], *reader.call->epilogue) &&
           is_dense_result(reader.call->result(), writer);
  });
}

class ChainFinder {
 public:
  ChainFinder(Program& program, int64_t cache_bytes) : program_(program), cache_bytes_(cache_bytes) {
    for_each_step(program.body, [&](const Step& step) {
      for (const BufferId buffer : buffers_of(step)) ++users_[buffer];
    });
    for (const Step& step : program.body) candidates_.push_back(candidate_of(step, program));
  }

  // Chooses the chains that keep the most bytes out of memory.
  void run() {
    const size_t count = candidates_.size();
    std::vector<double> best(count + 1);
    std::vector<size_t> lengths(count, 1);
    for (size_t first = count; first-- > 0;) {
      best[first] = best[first + 1];
      for (size_t length = 2; length <= most_links && first + length <= count; ++length) {
        const double saved = bytes_saved(links_at(first, length));
        if (saved == 0 || saved + best[first + length] <= best[first]) continue;
        best[first] = saved + best[first + length];
        lengths[first] = length;
      }
    }
    for (size_t first = 0; first < count; first += lengths[first]) {
      if (lengths[first] > 1) mark(links_at(first, lengths[first]), first);
    }
  }

 private:
  using Links = std::vector<Candidate>;

  Links links_at(size_t first, size_t length) const {
    Links links;
    for (const auto& candidate : std::span(candidates_).subspan(first, length)) {
      if (!candidate) return {};
      links.push_back(*candidate);
    }
    return links;
  }

  static bool uses(const Candidate& link, BufferId buffer) {
    return std::ranges::count(buffers_of(*link.step), buffer) > 0;
  }

  bool is_private(const Links& links, size_t k) const {
    const Candidate& writer = links[k];
    const auto& epilogue = writer.call->epilogue;
    if (epilogue && !is_at_same_point(epilogue->stages[0].statements[0].offset, *epilogue)) return false;
    const auto later = std::span(links).subspan(k + 1);
    const auto readers = std::ranges::count_if(later, [&](auto& link) { return uses(link, writer.result); });
    return program_.buffers[writer.result].kind == Buffer::Kind::workspace && readers > 0 &&
           users_.at(writer.result) == readers + 1 && std::ranges::all_of(later, [&](auto& link) {
             return link.result != writer.result && reads_by_lines(link, writer);
           });
  }

  bool is_chain(const Links& links) const {
    for (size_t k = 0; k + 1 < links.size(); ++k) {
      if (!is_private(links, k) || uses(links[k], links.back().result)) return false;
    }
    return !links.empty() && links.back().call->operands[0].buffer != links.back().result;
  }

  Expr line_bytes(const Candidate& link) const {
    return link.sizes()[width] * link.sizes()[channels] * byte_size(program_.buffers[link.result].dtype);
  }

  static double weight_bytes(const Links& links) {
    double bytes = 0;
    for (const Candidate& link : links)
      bytes += estimate_product(link.call->operands[1].sizes) * sizeof(float);
    return bytes;
  }

  // 0 for what is no chain, or would not gain.
  double bytes_saved(const Links& links) const {
    constexpr int most_windows = 2;  // Each makes a thread that starts anew repeat more lines.
    const auto overlap = [](const Candidate& link) {
      return std::max<int64_t>(link.window.reach - link.window.stride, 0);
    };
    if (!is_chain(links) || std::count_if(links.begin() + 1, links.end(),
                                          [&](auto& link) { return overlap(link) > 0; }) > most_windows)
      return 0;
    double saved = 0, shared = 0;
    for (const Candidate& link : std::span(links).first(links.size() - 1)) {
      const double line = estimate(line_bytes(link));
      saved += line * estimate(link.sizes()[height]);
      for (const Candidate& reader : links)
        shared += reader.call->operands[0].buffer == link.result ? line * overlap(reader) : 0;
    }
    const double strip = saved / std::max(estimate(links.back().sizes()[height]), 1.0);
    const double cache = static_cast<double>(cache_bytes_), weights = weight_bytes(links);
    return saved > cache && 2 * weights <= cache && weights + strip + shared <= cache ? saved : 0;
  }

  void mark(const Links& links, size_t first) {
    const int64_t free_bytes = cache_bytes_ - static_cast<int64_t>(weight_bytes(links));
    for (size_t k = 0; k < links.size(); ++k) {
      const bool is_last = k + 1 == links.size();
      Link link{.window = links[k].window,
                .result = links[k].result,
                .line_bytes = is_last ? 0 : line_bytes(links[k]),
                .cache_bytes = free_bytes,
                .position = static_cast<int>(k),
                .count = static_cast<int>(links.size())};
      for (size_t earlier = 0; earlier < k; ++earlier) {
        if (links[k].call->operands[0].buffer == links[earlier].result)
          link.source = static_cast<int>(earlier);
        if (!loads_of(*links[k].call, links[earlier].result).empty()) link.addends |= 1U << earlier;
      }
      program_.body[first + k].link = link;
    }
  }

  Program& program_;
  int64_t cache_bytes_;
  std::vector<std::optional<Candidate>> candidates_;  // For each step.
  std::map<BufferId, int> users_;                     // In steps.
};

}  // namespace

void find_chains(Program& program, int64_t cache_bytes) { ChainFinder(program, cache_bytes).run(); }

}  // namespace ingot
