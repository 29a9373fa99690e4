// The one printer of expressions, for kernels on every device and for the wrapper. It writes each
// operation once as a named constant, in terms of the functions that kernels/ defines for scalars and
// vectors.
#pragma once

#include <map>
#include <unordered_map>

#include "compiler/codegen/choices.h"
#include "compiler/codegen/source_text.h"
#include "compiler/schedule/program.h"

namespace ingot::codegen {

std::string_view register_type(DType type);  // 16-bit floats are f32 in registers.
std::string_view reducer_name(Reducer reducer);
std::string literal_text(Expr constant);

// Source for a constant, which is about to fill a vector or not.
using SpellConstant = std::function<std::string(Expr constant, bool is_in_vector)>;

class Printer {
 public:
  struct Dialect {
    // If set, `index` arithmetic is checked, and this statement handles overflow.
    std::string on_overflow = {};
    bool operators_wrap = true;         // If not, sums and products of integer data are calls.
    bool stores_collide = false;        // Combining stores always go through scatter_combine.
    bool divides_in_floats = false;     // Then a vector's division by a variable is best left to a call.
    bool skips_costly_choices = false;  // A scalar choice then becomes a branch.
    bool calls_for_quotients = false;   // Of float32. A rough one will do over 1 + exp(x).
    std::string streams_when = {};      // If set, a flag under which whole-vector stores bypass the cache.
    SpellConstant spell_constant = {};  // If not set, constants are literals.
  };

  explicit Printer(SourceText& out) : Printer(out, Dialect{}) {}
  Printer(SourceText& out, Dialect dialect) : out_(out), dialect_(std::move(dialect)), scopes_(1) {}

  SourceText& out() const { return out_; }
  Dialect& dialect() { return dialect_; }

  // A block of source. What is named or computed inside is forgotten when it closes.
  void open(std::string_view header);
  void close(std::string_view footer = "}");

  void name(Expr expr, std::string text);
  void name_buffer(BufferId buffer, std::string pointer) { buffers_[buffer] = std::move(pointer); }
  const std::string& pointer(BufferId buffer) const { return buffers_.at(buffer); }

  // Until the open block closes, lanes run along `axis`. Its name is the first lane's position, and the
  // variable `span` says which lanes are live.
  void vectorise(Expr axis);
  // Names a value that differs by lane although it lacks the axis, such as a column's accumulator.
  void name_vector(Expr expr, std::string text);

  // Each returns a name or literal, after printing whatever it needs.
  std::string scalar(Expr expr);
  std::string vector(Expr expr);
  std::vector<std::string> scalars(std::span<const Expr> exprs);
  std::string address(BufferId buffer, Expr offset);

  // Computes now the parts of `exprs` that depend on none of `pending`, so that an inner loop need not.
  void hoist(std::span<const Expr> exprs, std::span<const Expr> pending);

  // A Statement::Kind::store, of a vector if a block is vectorised and else of a scalar.
  void store(const Statement& statement);

 private:
  using Names = std::unordered_map<const ExprNode*, std::string>;
  struct Scope {
    Names scalars, vectors;
    bool is_vectorised = false;
  };

  const std::string* find(Names Scope::* names, Expr expr) const;
  bool varies(Expr expr);
  Expr lane_stride(Expr offset);
  std::string define(std::string_view value);
  std::string operation(Expr expr, const std::vector<std::string>& operands);
  std::string checked_arithmetic(Expr expr, const std::vector<std::string>& operands);
  std::string constant(Expr value, bool is_in_vector) const;
  std::optional<std::string> branch(Expr choice);
  std::string scalar_load(Expr read);
  std::string vector_load(Expr read);
  std::string lane_mask(Expr mask);

  SourceText& out_;
  Dialect dialect_;
  std::vector<Scope> scopes_;
  std::map<BufferId, std::string> buffers_;
  std::optional<Expr> lane_axis_;
  std::unordered_map<const ExprNode*, bool> varying_;
  std::optional<Choices> choices_;  // Of the scalar that is being printed.
  int next_number_ = 0;
};

}  // namespace ingot::codegen
