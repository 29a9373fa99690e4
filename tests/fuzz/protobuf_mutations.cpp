// Damage to one field of a protocol buffer, with the lengths around it kept right.
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <vector>

#include "tests/fuzz/mutations.h"

namespace ingot::fuzz {
namespace {

struct Field {
  uint32_t number;
  protozero::pbf_wire_type wire;
  std::string_view whole, payload;
};

// None, if it is no message.
std::vector<Field> fields_of(std::string_view message) try {
  std::vector<Field> fields;
  protozero::pbf_reader reader(message.data(), message.size());
  for (const char* start = message.data(); reader.next(); start = reader.data().data()) {
    Field field{reader.tag(), reader.wire_type(), {}, {}};
    if (field.wire == protozero::pbf_wire_type::length_delimited) {
      const protozero::data_view view = reader.get_view();
      field.payload = {view.data(), view.size()};
    } else {
      reader.skip();
    }
    field.whole = {start, reader.data().data()};
    fields.push_back(field);
  }
  return fields;
} catch (const protozero::exception&) {
  return {};
}

struct Target {
  Field field;
  int parent;
};

std::string encoded(uint32_t number, std::string_view payload) {
  std::string text;
  protozero::pbf_writer(text).add_bytes(number, payload.data(), payload.size());
  return text;
}

std::string changed(const Field& field, const std::vector<Target>& all, Random& random) {
  constexpr int64_t numbers[] = {
      0, 1, -1, 2, -2, 3, 4, 6, 7, 9, 10, 11, 17, 22, 64, 1 << 30, int64_t{1} << 40, INT64_MAX, INT64_MIN};
  const auto choice = random() % 8;
  if (choice == 0) return "";
  if (choice == 1) return std::string(field.whole) + std::string(field.whole);
  if (field.wire == protozero::pbf_wire_type::varint) {
    std::string text;
    protozero::pbf_writer(text).add_int64(field.number, numbers[random() % std::size(numbers)]);
    return text;
  }
  if (field.payload.empty()) return mutate_bytes(field.whole);
  // Another name, tensor or node of the same file fits far more often than noise.
  for (int tries = 0; choice > 2 && tries < 20; ++tries) {
    const Field& other = all[random() % all.size()].field;
    if (other.number == field.number && other.wire == field.wire) return std::string(other.whole);
  }
  return encoded(field.number, mutate_bytes(field.payload));
}

}  // namespace

std::string mutate_protobuf(std::string_view content, Random& random) {
  std::vector<Target> all;
  for (const Field& field : fields_of(content)) all.push_back({field, -1});
  for (int at = 0; at < std::ssize(all); ++at) {
    for (const Field& field : fields_of(all[at].field.payload)) all.push_back({field, at});
  }
  if (all.empty()) return mutate_bytes(content);
  Target target = all[random() % all.size()];
  for (std::string text = changed(target.field, all, random);; target = all[target.parent]) {
    const std::string_view around = target.parent < 0 ? content : all[target.parent].field.payload;
    text = std::string(around).replace(target.field.whole.data() - around.data(), target.field.whole.size(),
                                       text);
    if (target.parent < 0) return text;
    text = encoded(all[target.parent].field.number, text);
  }
}

}  // namespace ingot::fuzz
