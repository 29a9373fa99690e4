// The pickle machine, for the binary protocols (2 to 5).
#include "compiler/frontends/pt2/file/pickle.h"

#include <bit>
#include <unordered_map>

#include "compiler/frontends/pt2/file/cursor.h"
#include "compiler/frontends/pt2/limits.h"

namespace ingot::pt2 {
namespace {

using Kind = Pickled::Kind;

// clang-format off
enum class Opcode : uint8_t {
  proto = 0x80, frame = 0x95, stop = '.', mark = '(', pop = '0', pop_mark = '1',
  none = 'N', new_true = 0x88, new_false = 0x89,
  int4 = 'J', int1 = 'K', int2 = 'M', long1 = 0x8a, float8 = 'G',
  unicode1 = 0x8c, unicode4 = 'X', string1 = 'U', string4 = 'T', bytes1 = 'C', bytes4 = 'B',
  empty_tuple = ')', tuple = 't', tuple1 = 0x85, tuple2 = 0x86, tuple3 = 0x87,
  empty_list = ']', append = 'a', appends = 'e', empty_set = 0x8f, add_items = 0x90, frozen_set = 0x91,
  empty_dict = '}', set_item = 's', set_items = 'u',
  global = 'c', stack_global = 0x93, reduce = 'R', new_object = 0x81, build = 'b', persistent_id = 'Q',
  put1 = 'q', put4 = 'r', memoize = 0x94, get1 = 'h', get4 = 'j',
};
// clang-format on

[[noreturn]] void fail(std::string_view why) { throw UserError("the file is damaged: a pickle {}", why); }

class Machine {
 public:
  Machine(std::string_view data, std::deque<Pickled>& objects)
      : input_(data, "a pickle"), objects_(objects) {}

  const Pickled* run() {
    size_t steps = 0;
    for (auto code = input_.read<Opcode>(); code != Opcode::stop; code = input_.read<Opcode>()) {
      if (++steps > limits::pickle_instructions) {
        throw UserError("a pickle has more than {} instructions", limits::pickle_instructions);
      }
      if (!(read_atom(code) || read_container(code) || read_object(code) || read_control(code))) {
        fail(fmt::format("has the unknown opcode {:#x}", static_cast<int>(code)));
      }
    }
    return top();
  }

 private:
  bool read_atom(Opcode code) {
    switch (code) {
      case Opcode::none: return push({});
      case Opcode::new_true: return push({.kind = Kind::boolean, .integer = 1});
      case Opcode::new_false: return push({.kind = Kind::boolean});
      case Opcode::int1: return push({.kind = Kind::integer, .integer = input_.read<uint8_t>()});
      case Opcode::int2: return push({.kind = Kind::integer, .integer = input_.read<uint16_t>()});
      case Opcode::int4: return push({.kind = Kind::integer, .integer = input_.read<int32_t>()});
      case Opcode::long1: return push(long_integer(input_.take(input_.read<uint8_t>())));
      case Opcode::float8:
        return push(
            {.kind = Kind::real, .real = std::bit_cast<double>(__builtin_bswap64(input_.read<uint64_t>()))});
      case Opcode::unicode1:
      case Opcode::string1:
      case Opcode::bytes1: return push_text(input_.read<uint8_t>());
      case Opcode::unicode4:
      case Opcode::string4:
      case Opcode::bytes4: return push_text(input_.read<uint32_t>());
      default: return false;
    }
  }

  bool read_container(Opcode code) {
    switch (code) {
      case Opcode::empty_tuple:
      case Opcode::empty_list:
      case Opcode::empty_set: return push({.kind = Kind::sequence});
      case Opcode::empty_dict: return push({.kind = Kind::dict});
      case Opcode::tuple:
      case Opcode::frozen_set: return push({.kind = Kind::sequence, .items = pop_to_mark()});
      case Opcode::tuple1: return push({.kind = Kind::sequence, .items = pop(1)});
      case Opcode::tuple2: return push({.kind = Kind::sequence, .items = pop(2)});
      case Opcode::tuple3: return push({.kind = Kind::sequence, .items = pop(3)});
      case Opcode::append: return extend_top(pop(1));
      case Opcode::set_item: return extend_top(pop(2));
      case Opcode::appends:
      case Opcode::add_items:
      case Opcode::set_items: return extend_top(pop_to_mark());
      default: return false;
    }
  }

  bool read_object(Opcode code) {
    switch (code) {
      case Opcode::global: {
        const std::string_view module = line();
        return push_global(module, line());
      }
      case Opcode::stack_global: {
        const auto names = pop(2);
        return push_global(names[0]->text, names[1]->text);
      }
      case Opcode::reduce:
      case Opcode::new_object: {
        const auto parts = pop(2);
        return push({.kind = Kind::call, .callee = parts[0], .arguments = parts[1]});
      }
      case Opcode::persistent_id: return push({.kind = Kind::persistent, .arguments = pop(1)[0]});
      default: return false;
    }
  }

  bool read_control(Opcode code) {
    switch (code) {
      case Opcode::proto: input_.take(1); break;
      case Opcode::frame: input_.take(8); break;
      case Opcode::mark: marks_.push_back(stack_.size()); break;
      case Opcode::build: {
        const Pickled* state = pop(1)[0];
        top()->state = state;
        break;
      }
      case Opcode::pop: pop(1); break;
      case Opcode::pop_mark: pop_to_mark(); break;
      case Opcode::put1: remember(input_.read<uint8_t>()); break;
      case Opcode::put4: remember(input_.read<uint32_t>()); break;
      case Opcode::memoize: remember(memo_.size()); break;
      case Opcode::get1: recall(input_.read<uint8_t>()); break;
      case Opcode::get4: recall(input_.read<uint32_t>()); break;
      default: return false;
    }
    return true;
  }

  // Two's complement. One too wide for 64 bits reads as None, which no size accepts.
  static Pickled long_integer(std::string_view bytes) {
    if (bytes.size() > sizeof(int64_t)) return {};
    int64_t value = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
    bytes.copy(reinterpret_cast<char*>(&value), bytes.size());
    return {.kind = Kind::integer, .integer = value};
  }

  std::string_view line() {
    const std::string_view text = input_.take(input_.rest().find('\n'));
    input_.take(1);
    return text;
  }

  bool push(Pickled object) {
    stack_.push_back(&objects_.emplace_back(std::move(object)));
    return true;
  }

  bool push_text(size_t size) { return push({.kind = Kind::text, .text = std::string(input_.take(size))}); }

  bool push_global(std::string_view module, std::string_view name) {
    // No name that we know is longer, and a small pickle could repeat a vast one from its memo.
    constexpr size_t longest = 64;
    return push({.kind = Kind::global,
                 .text = fmt::format("{}.{}", module.substr(0, longest), name.substr(0, longest))});
  }

  bool extend_top(const std::vector<const Pickled*>& items) {
    top()->items.insert(top()->items.end(), items.begin(), items.end());
    return true;
  }

  Pickled* top() {
    if (stack_.empty()) fail("uses an empty stack");
    return stack_.back();
  }

  std::vector<const Pickled*> pop(size_t count) {
    if (count > stack_.size()) fail("uses an empty stack");
    std::vector<const Pickled*> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<const Pickled*> pop_to_mark() {
    if (marks_.empty() || marks_.back() > stack_.size()) fail("lacks a mark");
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop(count);
  }

  void remember(size_t key) { memo_[key] = top(); }

  void recall(size_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) fail("refers to an object that it has not made");
    stack_.push_back(found->second);
  }

  Cursor input_;
  std::deque<Pickled>& objects_;
  std::vector<Pickled*> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<size_t, Pickled*> memo_;
};

}  // namespace

const Pickled& Pickled::at(size_t position) const {
  if (position >= items.size()) fail("has a tuple that is too short");
  return *items[position];
}

const Pickled& Pickled::argument(size_t position) const {
  if (arguments == nullptr) fail("has plain data where a tensor belongs");
  return arguments->at(position);
}

int64_t Pickled::as_integer() const {
  if (kind != Kind::integer) fail("has something else where an integer belongs");
  return integer;
}

const Pickled* Pickled::find(std::string_view key) const {
  for (size_t i = 1; i < items.size(); i += 2) {
    if (items[i - 1]->text == key) return items[i]->kind == Kind::none ? nullptr : items[i];
  }
  return nullptr;
}

bool Pickled::is_call_of(std::string_view global) const {
  return kind == Kind::call && callee->text == global;
}

Pickle::Pickle(std::string_view data) : root_(Machine(data, objects_).run()) {}

}  // namespace ingot::pt2
