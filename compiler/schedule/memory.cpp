#include "compiler/schedule/memory.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "compiler/schedule/estimate.h"

namespace ingot {
namespace {

struct Life {
  int first;
  int last;
  bool is_conditional;  // Its size may make sense only where its branch runs.
};

class LifeFinder {
 public:
  explicit LifeFinder(const Program& program) { walk(program.body, false); }
  const std::map<BufferId, Life>& lives() const { return lives_; }

 private:
  void walk(const Steps& steps, bool is_conditional) {
    for (const Step& each : steps) {
      const int start = ++time_;
      for (const BufferId buffer : buffers_of(each)) {
        lives_.try_emplace(buffer, Life{time_, time_, is_conditional}).first->second.last = time_;
      }
      if (each.link && each.link->is_last()) widen_to_chain({&each - each.link->position, &each + 1});
      if (const auto* branch = each.as<step::Branch>()) {
        walk(branch->then_steps, true);
        walk(branch->else_steps, true);
      } else if (const auto* repeat = each.as<step::Repeat>()) {
        walk(repeat->test, is_conditional);
        walk(repeat->body, true);
        // What a loop uses from outside must last through every turn.
        for (auto& [buffer, life] : lives_) {
          if (life.first < start && life.last > start) life.last = time_;
        }
      }
    }
  }

  // A chain's steps take turns, so what it reads from outside and what it leaves there last through all.
  void widen_to_chain(std::span<const Step> chain) {
    const int start = time_ + 1 - static_cast<int>(chain.size());
    for (const Step& each : chain) {
      for (const BufferId buffer : buffers_of(each)) {
        if (Life& life = lives_.at(buffer); life.first < start) life.last = time_;
      }
    }
    lives_.at(chain.back().link->result).first = std::min(start, lives_.at(chain.back().link->result).first);
  }

  std::map<BufferId, Life> lives_;
  int time_ = 0;
};

// Hands out numbered places, reusing the free one whose size is nearest.
class Places {
 public:
  int take(const Life& life, double bytes) {
    const auto mismatch = [&](const Place& place) {
      // Of equal ones, the last to be used is the likeliest to be in the cache.
      return std::tuple(place.busy_until >= life.first, std::abs(std::log(place.bytes / bytes)),
                        -place.busy_until);
    };
    auto best = std::ranges::min_element(places_, {}, mismatch);
    if (best == places_.end() || best->busy_until >= life.first)
      best = places_.insert(places_.end(), Place{});
    *best = {life.last, std::max(best->bytes, bytes)};
    return static_cast<int>(best - places_.begin());
  }

  int count() const { return static_cast<int>(places_.size()); }

 private:
  struct Place {
    int busy_until = 0;
    double bytes = 0;
  };
  std::vector<Place> places_;
};

void add_to_slot(Exprs& sizes, Expr bytes) {
  if (std::ranges::any_of(sizes, [&](Expr size) { return (bytes <= size).is_true(); })) return;
  std::erase_if(sizes, [&](Expr size) { return (size <= bytes).is_true(); });
  sizes.push_back(bytes);
}

void assign_places(Program& program) {
  const LifeFinder finder(program);
  std::vector<std::pair<BufferId, Life>> lives(finder.lives().begin(), finder.lives().end());
  std::ranges::sort(lives, {}, [](const auto& entry) { return std::pair(entry.second.first, entry.first); });
  Places slots;
  Places blocks;
  for (const auto& [id, life] : lives) {
    Buffer& buffer = program.buffers[id];
    if (buffer.kind != Buffer::Kind::workspace) continue;
    const Expr bytes = storage_bytes(buffer.count(), buffer.dtype);
    const double typical = estimate_product(buffer.shape) * bit_width(buffer.dtype) / 8;
    if (life.is_conditional || !is_known_on_entry(program, bytes)) {
      buffer.block = 1 + blocks.take(life, typical);
      continue;
    }
    buffer.slot = slots.take(life, typical);
    program.arena_slots.resize(slots.count());
    add_to_slot(program.arena_slots[buffer.slot], bytes);
  }
  program.block_count = 1 + blocks.count();
}

void assign_own_blocks(Program& program) {
  const LifeFinder finder(program);
  for (const auto& [id, life] : finder.lives()) {
    Buffer& buffer = program.buffers[id];
    if (buffer.kind == Buffer::Kind::workspace) buffer.block = program.block_count++;
  }
}

void insert_allocations(const Program& program, Steps& steps, std::set<BufferId>& allocated) {
  for (Step& each : std::exchange(steps, {})) {
    const int place_in_chain = each.link ? each.link->position : 0;
    for (const BufferId id : buffers_of(each)) {
      const Buffer& buffer = program.buffers[id];
      const bool needs_step = buffer.kind == Buffer::Kind::output || buffer.block > 0;
      if (needs_step && allocated.insert(id).second)
        steps.insert(steps.end() - place_in_chain, {step::Allocate{id}});
    }
    if (auto* branch = std::get_if<step::Branch>(&each.action)) {
      std::set<BufferId> in_then = allocated;
      insert_allocations(program, branch->then_steps, in_then);
      insert_allocations(program, branch->else_steps, allocated);
      std::ranges::copy(in_then, std::inserter(allocated, allocated.end()));
    } else if (auto* repeat = std::get_if<step::Repeat>(&each.action)) {
      insert_allocations(program, repeat->test, allocated);
      insert_allocations(program, repeat->body, allocated);
    }
    steps.push_back(std::move(each));
  }
}

}  // namespace

void plan_memory(Program& program, bool reuses) {
  (reuses ? assign_places : assign_own_blocks)(program);
  std::set<BufferId> allocated;
  insert_allocations(program, program.body, allocated);
  for (BufferId id = 0; id < std::ssize(program.buffers); ++id) {
    if (program.buffers[id].kind == Buffer::Kind::output && !allocated.contains(id)) {
      program.body.push_back({step::Allocate{id}});
    }
  }
}

std::vector<WorkspaceChange> workspace_changes(const Program& program) {
  std::vector<int> times;
  int time = 0;
  for_each_step(program.body, [&](const Step& each) {
    ++time;
    if (each.as<step::Launch>() != nullptr || each.as<step::LibraryCall>() != nullptr) times.push_back(time);
  });
  std::vector<WorkspaceChange> changes(times.size());
  const LifeFinder finder(program);
  for (const auto& [id, life] : finder.lives()) {
    const Buffer& buffer = program.buffers[id];
    const Expr bytes = storage_bytes(buffer.count(), buffer.dtype);
    const auto first = std::ranges::lower_bound(times, life.first) - times.begin();
    const auto last = std::ranges::upper_bound(times, life.last) - times.begin() - 1;
    if (buffer.kind != Buffer::Kind::workspace || first > last || !is_known_on_entry(program, bytes))
      continue;
    changes[first].taken = changes[first].taken + bytes;
    changes[last].freed = changes[last].freed + bytes;
  }
  return changes;
}

Expr arena_bytes(const Program& program) {
  Expr total = 0;
  for (const Exprs& sizes : program.arena_slots) {
    Expr largest = sizes.at(0);
    for (const Expr size : sizes) largest = max(largest, size);
    total = total + largest;
  }
  return total;
}

}  // namespace ingot
