// Python's pickle format, read as data: calls are recorded, and never made.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace ingot::pt2 {

// Objects may share their parts and form cycles, so whoever walks them sets a limit.
struct Pickled {
  enum class Kind : uint8_t { none, boolean, integer, real, text, sequence, dict, global, call, persistent };

  Kind kind = Kind::none;
  int64_t integer = 0;
  double real = 0;
  std::string text = {};                   // Of text or bytes; of a global, "module.name".
  const Pickled* callee = nullptr;         // Of a call.
  const Pickled* arguments = nullptr;      // Of a call or a persistent id.
  const Pickled* state = nullptr;          // Of a call: what its result is given afterwards.
  std::vector<const Pickled*> items = {};  // For a dict, or a call that makes one: key, value, key...

  // These throw a UserError where the object is something else.
  const Pickled& at(size_t position) const;
  const Pickled& argument(size_t position) const;
  int64_t as_integer() const;

  const Pickled* find(std::string_view key) const;  // In a dict. Null if it is absent or None.
  bool is_call_of(std::string_view global) const;
};

class Pickle {
 public:
  explicit Pickle(std::string_view data);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;
  ~Pickle() = default;

  const Pickled& root() const { return *root_; }

 private:
  std::deque<Pickled> objects_;
  const Pickled* root_;
};

}  // namespace ingot::pt2
