// The scheduled program: buffers, loop nests over them, and the host's steps. Targets print it.
#pragma once

#include "compiler/graph/operation.h"

namespace ingot {

using BufferId = int;  // Also the `source` of a load in a kernel, whose one subscript is an element offset.

// For memory that a kernel's printer adds by itself, and that no program lists.
constexpr BufferId local_buffer(int number) { return -2 - number; }

struct Buffer {
  enum class Kind : uint8_t {
    input,
    output,
    weight,
    state,
    workspace,
    row,    // Private to one row of one kernel.
    block,  // The finished block of a product, as an epilogue sees it.
  };
  Kind kind = Kind::workspace;
  DType dtype = DType::f32;
  Shape shape = {};
  int position = 0;                          // Among the inputs or outputs.
  Bytes data = {};                           // Of a weight, or the first value of a state.
  std::string name = {};                     // Of a state.
  std::optional<uint64_t> prepared_at = {};  // Instead of `data`: see prim::Constant.
  std::optional<Paging> paging = {};         // Of a state.
  bool is_overwritten = false;               // A state that is not only scattered into.

  // The memory plan of a workspace buffer. Block 0 is the arena, sized on entry. Any other holds one buffer
  // at a time, and is sized by an Allocate step.
  int block = 0;
  int slot = 0;  // In the arena.

  Expr count() const { return product(shape); }
};

struct Loop {
  Expr axis = 0;  // The constant 0 where the extent is at most 1.
  Expr extent = 1;
};

struct Statement {
  enum class Kind : uint8_t {
    store,       // Where `mask` holds, buffer[offset] becomes `value`, or is combined with it.
    accumulate,  // Combines `value` into the local of `buffer`. Later stages load that with no subscript.
    check,  // Where `mask` holds the call fails. The message's first "{}" takes `value`, if `shows_value`.
  };
  Kind kind = Kind::store;
  BufferId buffer = -1;
  Expr offset = 0;
  Expr value;
  Expr mask = boolean(true);
  std::optional<Reducer> combine = {};
  Message message = {};
  bool shows_value = false;
};

// The finished value of an `accumulate`.
Expr local_of(const Statement& accumulate);

// Statements under shared loops, outermost first. Extents may depend on the kernel's axes, and may hold
// loads.
struct Stage {
  std::vector<Loop> loops;
  std::vector<Statement> statements;
};

// At each point of (row, tile, column) the stages run in order. Points are independent, unless `is_serial`.
struct Kernel {
  enum class Form : uint8_t {
    across,      // Memory is contiguous along `column`. Stages' extents do not depend on it.
    along_rows,  // Only `row` counts. Memory is contiguous along each stage's innermost loop.
    transposing  // One stage without loops. Stores are contiguous along `column`, and some loads along
                 // `tile`.
  };
  Form form = Form::across;
  Loop row, tile, column;
  std::vector<Stage> stages;
  bool is_serial = false;  // Its stores may collide, so points go in row-major order, or combine atomically.
  Expr independent_parts = 1;  // Stores collide only within each of so many equal runs of rows.
};

// A strided view of a buffer, in elements.
struct Operand {
  BufferId buffer = -1;
  Expr offset = 0;
  Shape sizes = {};
  Exprs strides = {};
};

struct Step;
using Steps = std::vector<Step>;

namespace step {

struct Launch {
  Kernel kernel;
};

// A composite, run by its implementation.
struct LibraryCall {
  prim::Composite composite;  // Its node numbers mean nothing here.
  std::vector<Operand> operands;
  std::vector<Operand> results;  // Each is dense in some order of its axes.

  // With an epilogue, the first result is a block buffer, which the epilogue loads at `column` alone. One
  // that pairs columns spans the left half, and loads the right half at `column` plus its own width.
  std::optional<Kernel> epilogue = {};
  // With a prologue, the first operand is a row buffer. Each stage has one loop along it, and the last stores
  // it.
  std::optional<Kernel> prologue = {};

  const Operand& result() const { return results.front(); }
  template <class Kind>
  const Kind& operation() const {
    return dynamic_cast<const Kind&>(*composite.operation);
  }
};

// Binding a symbol, here and in prim::Bind, fails the call if the value is outside the symbol's range.
struct Read {
  Expr symbol;
  BufferId buffer;
  Expr offset;
};

// Gives storage to an output, or to a workspace buffer outside the arena.
struct Allocate {
  BufferId buffer;
};

// A Python number as output `position`.
struct Return {
  int position;
  Expr value;
};

struct Branch {
  Expr condition;
  Steps then_steps;
  Steps else_steps;
};

struct Repeat {
  Expr turn;
  Steps test;
  Expr condition;
  Steps body;
};

}  // namespace step

// Line y of a result [batch, channels, lines, width] reads `reach` lines of the first operand, from
// y * stride - padding on.
struct LineWindow {
  int64_t reach = 1, stride = 1, padding = 0;
};

// A step's place in a chain, as in rt::Link. Only the last link's result is read after the chain.
struct Link {
  LineWindow window;
  BufferId result = -1;
  Expr line_bytes = 0;
  int64_t cache_bytes = 0;
  int position = 0, count = 0;
  int source = -1;
  uint32_t addends = 0;

  bool is_last() const { return position + 1 == count; }
};

struct Step {
  std::variant<step::Launch, step::LibraryCall, step::Read, prim::Bind, prim::Guard, step::Allocate,
               step::Return, step::Branch, step::Repeat>
      action;
  std::vector<std::shared_ptr<const Origin>> origins =
      {};  // Of its own operation, and of the nests that joined it.
  std::vector<std::shared_ptr<const Origin>> fused =
      {};                     // Likewise, with the maps inside those, in the graph's order.
  bool follows_undo = false;  // As its checks do.
  std::optional<Link> link = {};

  void take_origins(const Step& earlier) {
    origins.insert(origins.end(), earlier.origins.begin(), earlier.origins.end());
    fused.insert(fused.begin(), earlier.fused.begin(), earlier.fused.end());
  }

  template <class T>
  const T* as() const {
    return std::get_if<T>(&action);
  }
};

struct Program {
  std::vector<Buffer> buffers;
  Steps entry;  // Binds and guards that need only input sizes and scalar inputs. Input sizes are bound before
                // them.
  Steps body;
  Exprs entry_symbols;             // Those known once `entry` has run.
  std::vector<Exprs> arena_slots;  // Each slot is as large as the largest of its byte counts.
  int block_count = 1;
};

// The kernel of a Launch, the epilogue of a LibraryCall, or null.
const Kernel* kernel_of(const Step& step);

// Extents, offsets, values and masks; not messages.
Exprs expressions_of(const Kernel& kernel);

std::vector<const Statement*> statements_of(const Kernel& kernel, Statement::Kind kind);

void transform_statement(Statement& statement, const std::function<Expr(Expr)>& transform);

// Replaces each expression of a Launch or LibraryCall, those of messages included.
void transform_expressions(Step& step, const std::function<Expr(Expr)>& transform);

// Whether a load is contiguous along `tile` and strided along `column`, so that it is best read a tile at a
// time.
bool is_transposed(Expr read, const Loop& tile, const Loop& column);

// What a step reads or writes, or only writes, leaving out the steps inside it. Each comes once, by first
// use.
std::vector<BufferId> buffers_of(const Step& step);
std::vector<BufferId> written_buffers_of(const Step& step);

// Each step, then the steps inside it.
void for_each_step(std::span<const Step> steps, const std::function<void(const Step&)>& visitor);

// Whether `expr` can be computed once the program's entry steps have run.
bool is_known_on_entry(const Program& program, Expr expr);

std::string to_string(const Program& program);

// Throws an InternalError unless the program is well formed.
void verify(const Program& program);

}  // namespace ingot
