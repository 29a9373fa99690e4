// Prints a stage's statements along a thread tile. All iterations' loads come first, so that they are in
// flight together, and then the arithmetic, as scalar code in an unrolled loop over the lanes.
#pragma once

#include <set>

#include "compiler/targets/cuda/loops/thread_tile.h"

namespace ingot::codegen::cuda {

class StagePrinter {
 public:
  using Statements = std::vector<Statement>;

  StagePrinter(const Sizes& sizes, Printer& printer)
      : sizes_(sizes), printer_(printer), out_(printer.out()) {}

  // Every load of `source`, a local or a block, is `text`. It may use the variable `lane`.
  void provide(BufferId source, std::string text, bool differs_by_lane);
  // The buffer is in shared memory, where elements move one at a time.
  void share(BufferId buffer) { shared_.insert(buffer); }
  void name_check(const Statement& check, std::string number) { checks_[check.mask] = std::move(number); }

  // Loads ahead of `print` what it can from the buffers that are ready. Later prints over an equal thread
  // tile reuse the registers.
  void preload(const Statements& statements, const ThreadTile& thread_tile,
               const std::function<bool(BufferId)>& is_ready);
  // They also reuse `kept`, a part of some statement's value, if it is not null.
  void print(const Statements& statements, const ThreadTile& thread_tile, Expr kept = {});

 private:
  struct Provided {
    std::string text;
    bool differs_by_lane;
  };
  using PackKey = std::vector<uint32_t>;

  static Statements placed(Statements statements, const ThreadTile& thread_tile);
  static PackKey key_of(Expr read, const ThreadTile& thread_tile);
  bool varies(Expr expr, const ThreadTile& thread_tile) const;
  bool is_packed(BufferId buffer, Expr offset, Expr mask, const ThreadTile& thread_tile) const;
  Expr stand_in(Expr read, const std::string& text, Expr lane);
  Expr prepared(Expr expr, const ThreadTile& thread_tile);
  void open_unrolled(std::string_view counter, Expr axis, int count);
  void open_iterations(const ThreadTile& thread_tile);
  std::string first_address(BufferId buffer, Expr offset, const ThreadTile& thread_tile);
  std::string alignment(BufferId buffer, Expr offset, const ThreadTile& thread_tile) const;
  std::string span_where(Expr mask);
  bool is_undone_if_dead(const Statement& statement, const ThreadTile& thread_tile) const;
  void print_in_lane(const Statement& statement, Expr original_mask, const ThreadTile& thread_tile);

  const Sizes& sizes_;
  Printer& printer_;
  SourceText& out_;
  std::map<BufferId, Provided> provided_;
  std::set<BufferId> shared_;
  std::map<Expr, std::string, ExprOrder> checks_;  // By mask: equal checks fail together.
  std::map<PackKey, std::string> packs_;
  std::map<PackKey, Expr> stand_ins_;  // For the loads of the open iteration.
  int pack_count_ = 0;
  int next_stand_in_ = 1000;  // After the kernel's own local buffers.
};

}  // namespace ingot::codegen::cuda
