// Nests that run as one kernel.
//
// Each nest's outer loops are mapped onto the kernel's rows and columns. It may then read what an earlier
// member wrote only at the same point, where the value is passed on directly, or within the same row.
#pragma once

#include "compiler/schedule/nests/nest.h"

namespace ingot {

class Group {
 public:
  explicit Group(const Nest& first);

  // The epilogue of a product of `rows` by `columns` elements. Its members load `product`, which is never
  // stored unless someone else reads it, and get their values from `block`. With 2 `parts` it spans
  // half of the columns, and sees both halves.
  Group(Expr rows, Expr columns, BufferId product, BufferId block, DType type, int parts = 1);

  // Adds the nest if that is correct and likely to pay.
  bool join(const Nest& nest);
  // The same for nests that overwrite, such as those of a cache's keys and values. They must touch nothing of
  // each other's.
  bool join_unrelated(const Nest& nest);

  const std::vector<Nest>& members() const { return members_; }

  // The kernel, without the stores that nobody reads. `is_read_elsewhere` tells which buffers other steps
  // read. Those that only their own row reads become row buffers.
  Kernel finish(std::vector<Buffer>& buffers, const std::function<bool(BufferId)>& is_read_elsewhere) const;

 private:
  Group(Kernel::Form form, Expr rows, Expr columns);

  bool has_room_for(const Nest& nest) const;
  bool add(Nest nest);
  bool refit(Group fresh, const Nest& nest);
  std::optional<std::vector<Loop>> bind_outer_loops(Nest& nest) const;
  std::optional<Statement> connected(Statement statement, size_t stage, std::vector<BufferId>& reread) const;
  Expr forwarded(Expr read, size_t stage, std::vector<BufferId>& reread) const;
  bool is_within_row(BufferId buffer, Expr offset, Expr mask) const;
  void append(const Statement& statement, const std::vector<Loop>& loops, size_t stage);
  size_t stage_without_loops() const;
  bool keeps_threads_busy(const Nest& nest) const;

  Kernel kernel_;
  std::vector<Nest> members_;
  std::map<BufferId, Expr> row_widths_;  // Of the stored buffers, along rows.
  std::vector<BufferId> reread_;         // Written in one stage and loaded in a later one.
  int cost_ = 0;                         // Of the members' values.
  bool is_epilogue_ = false;
};

}  // namespace ingot
