// How one thread covers its share of some loops: in a few unrolled iterations of `lanes` neighbouring points.
#pragma once

#include "compiler/codegen/routine.h"

namespace ingot::codegen::cuda {

struct ThreadTile {
  int lanes = 1;
  int iterations = 1;
  bool gathers_first = false;    // With one lane, all iterations still load before any stores.
  Exprs axes = {};               // The loops' own,
  Exprs positions = {};          // and their values in terms of `lane`, `iteration` and the thread's symbols.
  Expr is_live = boolean(true);  // Whether any lane of an iteration is.

  // Where an iteration may be partly live: the first lane's position along the innermost loop, and its
  // extent.
  Expr start = {};
  Expr extent = {};
  // The first iteration starts early, so that offsets which differ from this one by whole vectors are
  // aligned.
  Expr aligned_offset = {};

  Expr lane() const;
  Expr iteration() const;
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

// What becomes of a row that does not start or end with an aligned vector of its main access.
enum class Ends : uint8_t {
  as_they_lie,
  masked,  // The row starts early, and its first and last steps are partly live.
  apart,   // Steps cover its whole vectors, and the rest are single points. Short or many rows are masked.
};

// Loops cut into steps of `lanes` points along the innermost.
class VectorLoops {
 public:
  // Loops may have extent 1.
  VectorLoops(const Sizes& sizes, const std::vector<Loop>& loops, int lanes,
              const std::vector<Statement>& statements, Ends ends);

  int lanes() const { return lanes_; }
  Expr count() const;  // Or more, where the ends are apart.
  // Adds these loops to a thread tile that is at step `step`.
  ThreadTile extend(ThreadTile thread_tile, Expr step) const;

  bool has_ends_apart() const { return has_ends_apart_; }
  Expr end_points(const ThreadTile& thread_tile) const;
  ThreadTile extend_to_end_point(ThreadTile thread_tile, Expr point) const;

 private:
  struct Vectors {
    Expr first;  // The position in the row.
    Expr count;
  };
  Vectors whole_vectors(const ThreadTile& thread_tile) const;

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
