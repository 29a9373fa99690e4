// Runs a chain of convolutions a few lines at a time, so that what one hands to the next stays in a core's
// cache. A thread keeps the lines that its next strip shares with the last, and computes them again only
// where it starts anew.
//
// A part sums in the order of the whole, so results depend neither on the strips nor on the threads.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <span>

#include "runtime/objects.h"

namespace ingot::rt {
namespace {

constexpr i64 cache_line_bytes = 64;

i64 whole_cache_lines(i64 bytes) { return round_up(bytes, cache_line_bytes); }

struct Lines {
  i64 begin = 0, end = 0;

  i64 size() const { return end - begin; }
  void include(Lines more) {
    if (more.size() <= 0) return;
    *this = size() == 0 ? more : Lines{std::min(begin, more.begin), std::max(end, more.end)};
  }
};

// What a thread's buffers hold. In memory, a link's arguments follow, then the buffers and the kernels'
// scratch.
struct alignas(cache_line_bytes) Held {
  i64 image = -1;
  Lines lines[most_links];
};

class Strips {
 public:
  Strips(Context& context, const Chain& chain)
      : context_(context), chain_(chain), last_(chain.count - 1), height_(chain.links[last_].height) {}

  // False if the steps are better run whole.
  bool plan() {
    constexpr i64 least_width = 8;  // Fewer rows would make a product sum in another order.
    constexpr i64 strips_per_thread = 4, most_repeated_share = 16;
    i64 image_bytes = 0;
    for (int k = 0; k <= last_; ++k) {
      if (link(k).height == 0 || link(k).width < least_width) return false;
      image_bytes += link(k).height * link(k).line_bytes;
    }
    const i64 threads = context_.threads, all_bytes = chain_.images * image_bytes;
    const i64 line_bytes = ceil_div(image_bytes, height_);
    if (all_bytes / threads <= chain_.cache_bytes) return false;
    const i64 shared = threads == 1 ? height_ : chain_.images * height_ / (strips_per_thread * threads);
    lines_ = std::clamp<i64>(std::min(chain_.cache_bytes / line_bytes - 1, shared), 1, height_);
    lay_out_buffers();
    const i64 repeated = offsets_[last_] - offsets_[0] - lines_ * line_bytes;
    return offsets_[last_] - offsets_[0] <= 2 * chain_.cache_bytes &&
           repeated * (threads - 1) <= all_bytes / most_repeated_share;
  }

  // Only the kernels know how much scratch they need. If one lacks some, all starts again with more.
  bool run() {
    for (;; context_.part_scratch_bytes = whole_cache_lines(lacking_.exchange(0))) {
      memory_ = scratch(&context_, context_.threads * thread_bytes());
      if (memory_ == nullptr) return false;
      for (int worker = 0; worker < context_.threads; ++worker) new (memory_ + worker * thread_bytes()) Held;
      if (!parallel_for(&context_, chain_.images * strip_count(), 1, run_strips, this)) return false;
      if (lacking_ == 0) return true;
    }
  }

 private:
  const Link& link(int k) const { return chain_.links[k]; }
  i64 strip_count() const { return ceil_div(height_, lines_); }
  Lines strip(i64 number) const { return {number * lines_, std::min((number + 1) * lines_, height_)}; }
  i64 thread_bytes() const { return offsets_[last_] + context_.part_scratch_bytes; }

  // Adds to `wanted` what these lines of link `k` read.
  void ask_for_inputs(int k, Lines lines, Lines* wanted) const {
    if (lines.size() == 0) return;
    const Link& reader = link(k);
    if (reader.source >= 0) {
      const i64 top = lines.begin * reader.stride - reader.padding;
      const i64 bottom = top + (lines.size() - 1) * reader.stride + reader.reach;
      wanted[reader.source].include({std::max<i64>(top, 0), std::min(bottom, link(reader.source).height)});
    }
    for (int earlier = 0; earlier < k; ++earlier) {
      if ((reader.addends >> earlier & 1) != 0) wanted[earlier].include(lines);
    }
  }

  void lay_out_buffers() {
    i64 most_lines[most_links] = {};
    for (i64 number = 0; number < strip_count(); ++number) {
      Lines wanted[most_links];
      wanted[last_] = strip(number);
      for (int k = last_; k >= 0; --k) {
        most_lines[k] = std::max(most_lines[k], wanted[k].size());
        ask_for_inputs(k, wanted[k], wanted);
      }
    }
    const auto most_arguments =
        std::ranges::max(std::span(chain_.links, chain_.count), {}, &Link::argument_count);
    offsets_[0] = i64{sizeof(Held)} + whole_cache_lines(most_arguments.argument_count * i64{sizeof(Slot)});
    for (int k = 0; k < last_; ++k)
      offsets_[k + 1] = offsets_[k] + whole_cache_lines(most_lines[k] * link(k).line_bytes);
  }

  // Moves the wanted lines that a buffer has to its start, and returns those that it lacks.
  static Lines slide(char* buffer, i64 line_bytes, Lines& held, Lines wanted) {
    if (wanted.size() == 0) return wanted;
    const bool continues = held.begin <= wanted.begin && wanted.begin < held.end;
    const i64 kept = continues ? std::min(held.end, wanted.end) - wanted.begin : 0;
    if (continues) memmove(buffer, buffer + (wanted.begin - held.begin) * line_bytes, kept * line_bytes);
    held = wanted;
    return {wanted.begin + kept, wanted.end};
  }

  void run_strip(i64 image, Lines lines, char* memory) const {
    Held& held = *reinterpret_cast<Held*>(memory);
    if (held.image != image) held = {.image = image};
    Lines wanted[most_links];
    wanted[last_] = lines;
    for (int k = last_; k >= 0; --k) {
      if (k < last_) wanted[k] = slide(memory + offsets_[k], link(k).line_bytes, held.lines[k], wanted[k]);
      ask_for_inputs(k, wanted[k], wanted);
    }
    // A routine addresses each buffer as if it held all lines.
    const void* origins[most_links];
    for (int k = 0; k <= last_; ++k) {
      const i64 first_line = image * link(k).height + held.lines[k].begin;
      origins[k] = memory + offsets_[k] - first_line * link(k).line_bytes;
      if (wanted[k].size() == 0) continue;
      Part part{.image = image,
                .begin = wanted[k].begin,
                .end = wanted[k].end,
                .all_rows = chain_.images * link(k).height * link(k).width,
                .scratch = memory + offsets_[last_],
                .scratch_bytes = context_.part_scratch_bytes};
      if (run_part(link(k), origins, reinterpret_cast<Slot*>(memory + sizeof(Held)), part)) continue;
      lacking_ = part.scratch_bytes;
      return;
    }
  }

  bool run_part(const Link& link, const void* const* origins, Slot* arguments, Part& part) const {
    std::copy_n(link.arguments, link.argument_count, arguments);
    for (int k = 0; k < last_; ++k) {
      if (link.places[k] >= 0) arguments[link.places[k]].pointer = origins[k];
    }
    Call own{.threads = 1, .features = context_.features, .part = &part};
    return link.routine(&own, arguments, link.step);
  }

  static void run_strips(const void* closure, i64 begin, i64 end, int worker) {
    const Strips& self = *static_cast<const Strips*>(closure);
    for (i64 task = begin; task < end && self.lacking_.load(std::memory_order_relaxed) == 0; ++task) {
      self.run_strip(task / self.strip_count(), self.strip(task % self.strip_count()),
                     self.memory_ + worker * self.thread_bytes());
    }
  }

  Context& context_;
  const Chain& chain_;
  const int last_;
  const i64 height_;
  i64 lines_ = 1;                 // Of the last link, in a strip.
  i64 offsets_[most_links] = {};  // Of each link's buffer, but the last is that of the scratch.
  char* memory_ = nullptr;
  mutable std::atomic<i64> lacking_ = 0;
};

}  // namespace

bool run_chain(Call* call, const Chain& chain) {
  if (!keep_going(call)) return false;
  Strips strips(*static_cast<Context*>(call), chain);
  if (!call->is_profiled && strips.plan()) return strips.run();
  return std::all_of(chain.links, chain.links + chain.count, [&](const Link& link) {
    return keep_going(call) && link.routine(call, link.arguments, link.step);
  });
}

}  // namespace ingot::rt
