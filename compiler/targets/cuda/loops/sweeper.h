// Prints a stage's statements along a walk. All trips' loads come first, so that they are in flight together,
// and then the arithmetic, as scalar code in an unrolled loop over the lanes.
#pragma once

#include <set>

#include "compiler/targets/cuda/loops/walk.h"

namespace ingot::codegen::cuda {

class Sweeper {
 public:
  using Statements = std::vector<Statement>;

  Sweeper(const Sizes& sizes, Printer& printer) : sizes_(sizes), printer_(printer), out_(printer.out()) {}

  // Every load of `source`, a local or a block, is `text`. It may use the variable `lane`.
  void provide(BufferId source, std::string text, bool differs_by_lane);
  // The buffer is in shared memory, where elements move one at a time.
  void share(BufferId buffer) { shared_.insert(buffer); }
  void name_check(const Statement& check, std::string number) { checks_[check.mask] = std::move(number); }

  // Loads ahead of `sweep` what it can from the buffers that are ready. Later sweeps over an equal walk
  // reuse the registers.
  void preload(const Statements& statements, const Walk& walk, const std::function<bool(BufferId)>& is_ready);
  // They also reuse `kept`, a part of some statement's value, if it is not null.
  void sweep(const Statements& statements, const Walk& walk, Expr kept = {});

 private:
  struct Provided {
    std::string text;
    bool differs_by_lane;
  };
  using PackKey = std::vector<uint32_t>;

  static Statements placed(Statements statements, const Walk& walk);
  static PackKey key_of(Expr read, const Walk& walk);
  bool varies(Expr expr, const Walk& walk) const;
  bool is_packed(BufferId buffer, Expr offset, Expr mask, const Walk& walk) const;
  Expr stand_in(Expr read, const std::string& text, Expr lane);
  Expr prepared(Expr expr, const Walk& walk);
  void open_unrolled(std::string_view counter, Expr axis, int count);
  void open_trips(const Walk& walk);
  std::string first_address(BufferId buffer, Expr offset, const Walk& walk);
  std::string alignment(BufferId buffer, Expr offset, const Walk& walk) const;
  std::string span_where(Expr mask);
  bool is_undone_if_dead(const Statement& statement, const Walk& walk) const;
  void print_in_lane(const Statement& statement, Expr original_mask, const Walk& walk);

  const Sizes& sizes_;
  Printer& printer_;
  SourceText& out_;
  std::map<BufferId, Provided> provided_;
  std::set<BufferId> shared_;
  std::map<Expr, std::string, ExprOrder> checks_;  // By mask: equal checks fail together.
  std::map<PackKey, std::string> packs_;
  std::map<PackKey, Expr> stand_ins_;  // For the loads of the open trip.
  int pack_count_ = 0;
  int next_stand_in_ = 1000;  // After the kernel's own local buffers.
};

}  // namespace ingot::codegen::cuda
