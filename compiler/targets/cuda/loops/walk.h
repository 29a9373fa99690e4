// How one thread covers its share of some loops: in a few unrolled trips of `lanes` neighbouring points.
#pragma once

#include "compiler/codegen/routine.h"

namespace ingot::codegen::cuda {

struct Walk {
  int lanes = 1;
  int trips = 1;
  Exprs axes = {};               // The loops' own,
  Exprs positions = {};          // and their values in terms of `lane`, `trip` and the thread's symbols.
  Expr is_live = boolean(true);  // Whether any lane of a trip is.

  // Where a trip may be partly live: the first lane's position along the innermost loop, and its extent.
  Expr start = {};
  Expr extent = {};
  // The first trip starts early, so that offsets which differ from this one by whole pieces are aligned.
  Expr aligned_offset = {};

  Expr lane() const;
  Expr trip() const;
  Expr placed(Expr expr) const;  // With positions for the axes.
};

// The sizes of a routine, and what is known to divide them.
class Sizes {
 public:
  explicit Sizes(const Routine& routine) : routine_(routine) {}
  bool is_multiple(Expr value, int power_of_two) const;
  int element_bytes(BufferId buffer) const { return byte_size(routine_.buffers.at(buffer).dtype); }

 private:
  int trailing_zeros(Expr value) const;
  const Routine& routine_;
};

// What becomes of a row that does not start or end with an aligned piece of its main access.
enum class Ends : uint8_t {
  as_they_lie,
  masked,  // The row starts early, and its first and last steps are partly live.
  apart,   // Steps cover its whole pieces, and the rest are single points. Short or many rows are masked.
};

// Loops cut into steps of `lanes` points along the innermost.
class Steps {
 public:
  // Loops may have extent 1.
  Steps(const Sizes& sizes, const std::vector<Loop>& loops, int lanes,
        const std::vector<Statement>& statements, Ends ends);

  int lanes() const { return lanes_; }
  Expr count() const;  // Or more, where the ends are apart.
  // Adds these loops to a walk that is at step `step`.
  Walk extend(Walk walk, Expr step) const;

  bool has_ends_apart() const { return has_ends_apart_; }
  Expr end_points(const Walk& walk) const;
  Walk extend_to_end_point(Walk walk, Expr point) const;

 private:
  struct Pieces {
    Expr first;  // The position in the row.
    Expr count;
  };
  Pieces whole_pieces(const Walk& walk) const;

  std::vector<Loop> outer_;
  Loop inner_;
  int lanes_;
  bool is_whole_;
  bool has_ends_apart_ = false;
  Expr main_offset_ = {};  // At the row's start, if rows are shifted.
  Expr slack_ = 0;         // The largest shift.
};

// How many lanes suit statements whose memory runs along `loop`.
int lanes_for(const Sizes& sizes, const std::vector<Statement>& statements, const Loop& loop);

// The innermost of the loops that have more than one point, or a loop of one.
Loop innermost_of(const std::vector<Loop>& loops);

// Of all stages, in order.
std::vector<Statement> all_statements(const Kernel& kernel);

// Replaces a statement's offset, value and mask.

// The distinct loads from memory.
Exprs loads_of(const std::vector<Statement>& statements);

bool is_contiguous(Expr offset, Expr axis);

}  // namespace ingot::codegen::cuda
