#include "tests/fuzz/mutations.h"

#include <cstring>
#include <nlohmann/json.hpp>

#include "compiler/driver/driver.h"
#include "compiler/frontends/pt2/file/zip.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

namespace ingot::fuzz {
namespace {

using Json = nlohmann::json;

struct Place {
  Json* value;
  Json* parent;
  std::string key;  // Of the value, or of the list that holds it.
};

void list_places(Json& parent, const std::string& parents_key, std::vector<Place>& places) {
  if (!parent.is_structured()) return;
  for (auto item = parent.begin(); item != parent.end(); ++item) {
    const std::string key = parent.is_object() ? item.key() : parents_key + "[]";
    places.push_back({&*item, &parent, key});
    list_places(*item, key, places);
  }
}

template <class Items>
const auto& any_of(const Items& items, Random& random) {
  return items[random() % items.size()];
}

// Large tables of recorded sizes would otherwise get nearly all the damage.
Place choose_place(const std::vector<Place>& places, Random& random) {
  std::map<std::string_view, std::vector<const Place*>> by_key;
  for (const Place& place : places) by_key[place.key].push_back(&place);
  return *any_of(std::next(by_key.begin(), random() % by_key.size())->second, random);
}

Json changed(const Place& place, Random& random) {
  static const Json extremes =
      Json::parse(R"([null, true, -1, 0, 1, 2, 3, 33, 2147483648, 4611686018427387904,
      9223372036854775807, -9223372036854775808, 18446744073709551615, 0.5, 1e300, "", "NaN", "Infinity", [], {},
      {"as_int": 0}, {"as_ints": []}, {"as_none": true}, {"as_float": "-Infinity"}])");
  static const std::vector<std::string> operators = supported_operators();
  const Json& old = *place.value;
  if (random() % 3 == 0) return any_of(extremes, random);
  if (place.key == "target") return "torch.ops.aten." + any_of(operators, random);
  if (old.is_string()) return mutate_bytes(old.get_ref<const std::string&>());
  if (old.is_boolean()) return !old.get<bool>();
  if (old.is_number_integer()) return static_cast<int64_t>(old.get<uint64_t>() + random() % 7 - 3);
  return any_of(extremes, random);
}

void mutate(Json& root, Random& random) {
  std::vector<Place> places;
  list_places(root, "", places);
  if (places.empty()) return;
  const Place place = choose_place(places, random);
  const unsigned action = random() % 10;
  if (action < 4) {
    *place.value = changed(place, random);
  } else if (action < 8) {
    std::erase_if(places, [&](const Place& other) { return other.key != place.key; });
    *place.value = Json(*any_of(places, random).value);
  } else if (place.parent->is_object()) {
    place.parent->erase(place.key);
  } else if (action == 8) {
    place.parent->erase(place.value - &place.parent->front());
  } else {
    place.parent->push_back(Json(*place.value));
  }
}

template <class T>
std::string little_endian(size_t number) {
  return {reinterpret_cast<const char*>(&number), sizeof(T)};
}

// Stored entries, with the zero checksums that ask for no check.
std::string zipped(const std::map<std::string, std::string>& entries) {
  const auto zeros = [](size_t count) { return std::string(count, '\0'); };
  std::string file;
  std::string directory;
  for (const auto& [name, content] : entries) {
    const std::string size = little_endian<uint32_t>(content.size());
    const std::string fields = zeros(14) + size + size + little_endian<uint16_t>(name.size()) + zeros(2);
    directory += "PK\1\2" + zeros(2) + fields + zeros(10) + little_endian<uint32_t>(file.size()) + name;
    file += "PK\3\4" + fields + name + content;
  }
  const std::string count = little_endian<uint16_t>(entries.size());
  return file + directory + "PK\5\6" + zeros(4) + count + count + little_endian<uint32_t>(directory.size()) +
         little_endian<uint32_t>(file.size()) + zeros(2);
}

}  // namespace

std::string mutate_bytes(std::string_view content) {
  std::string result(content);
  result.resize(content.size() + 32);
  result.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(result.data()), content.size(), result.size()));
  return result;
}

std::string mutate_json(std::string_view content, Random& random) {
  constexpr int deepest = 100;
  Json root = json_depth(content) <= deepest ? Json::parse(content, nullptr, false) : Json();
  if (!root.is_structured() || random() % 16 == 0) return mutate_bytes(content);
  mutate(root, random);
  return root.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string mutate_archive(std::string_view content, Random& random) try {
  pt2::Zip zip(Bytes(nullptr, content));
  std::map<std::string, std::string> entries;
  std::vector<std::string> victims;
  for (const std::string& name : zip.names()) {
    entries[name] = zip.read(name).view();
    if (name.ends_with(".json")) victims.insert(victims.end(), name.ends_with("config.json") ? 1 : 12, name);
  }
  if (victims.empty()) return mutate_bytes(content);
  std::string& victim = entries[any_of(victims, random)];
  victim = mutate_json(victim, random);
  return zipped(entries);
} catch (const UserError&) {
  return mutate_bytes(content);
}

std::string mutate_safetensors(std::string_view content, Random& random) {
  uint64_t length = 0;
  const size_t start = content.copy(reinterpret_cast<char*>(&length), sizeof length);
  if (length > content.size() - start || random() % 8 == 0) return mutate_bytes(content);
  const std::string_view old = content.substr(start, length);
  const std::string header = random() % 2 == 0 ? mutate_json(old, random) : mutate_bytes(old);
  return little_endian<uint64_t>(header.size()) + header + std::string(content.substr(start + length));
}

}  // namespace ingot::fuzz
