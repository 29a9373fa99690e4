// The header is JSON of one fixed form, which is read here because a model links no library.
#include "runtime/safetensors.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "runtime/tensors.h"

namespace ingot::rt {
namespace {

char* write_utf8(u32 code, char* end) {
  constexpr u8 first_bits[] = {0, 0xc0, 0xe0, 0xf0};
  int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  *end++ = static_cast<char>(first_bits[more] | code >> 6 * more);
  while (more-- > 0) *end++ = static_cast<char>(0x80 | (code >> 6 * more & 0x3f));
  return end;
}

// Reads a text that ends with a zero. Each function returns false or null at the first thing out of place.
class HeaderReader {
 public:
  HeaderReader(char* text, i64* numbers) : next_(text), numbers_(numbers) {}

  bool take(char wanted) {
    while (*next_ == ' ' || *next_ == '\n' || *next_ == '\r' || *next_ == '\t') ++next_;
    if (*next_ != wanted) return false;
    ++next_;
    return true;
  }

  // An escape is longer than what it stands for, so the text is rewritten in place.
  const char* string() {
    if (!take('"')) return nullptr;
    const char* start = next_;
    char* end = next_;
    while (*next_ != '"') {
      if (*next_ == '\0') return nullptr;
      const char letter = *next_++;
      if (letter != '\\') {
        *end++ = letter;
      } else if (!unescape(end)) {
        return nullptr;
      }
    }
    ++next_;
    *end = '\0';
    return start;
  }

  template <class ReadValue>
  bool object(ReadValue read_value) {
    return sequence('{', '}', [&] {
      const char* key = string();
      return key != nullptr && take(':') && read_value(key);
    });
  }

  bool integers(i64*& first, i32& count) {
    first = numbers_;
    const bool is_read = sequence('[', ']', [&] { return integer(*numbers_++); });
    count = static_cast<i32>(numbers_ - first);
    return is_read;
  }

 private:
  template <class ReadItem>
  bool sequence(char opening, char closing, ReadItem read_item) {
    if (!take(opening)) return false;
    if (take(closing)) return true;
    do {
      if (!read_item()) return false;
    } while (take(','));
    return take(closing);
  }

  // Reads what follows a backslash, and writes it at `end`.
  bool unescape(char*& end) {
    constexpr char letters[] = "\"\\/bfnrt";
    constexpr char meanings[] = "\"\\/\b\f\n\r\t";
    for (int index = 0; letters[index] != '\0'; ++index) {
      if (*next_ != letters[index]) continue;
      ++next_;
      *end++ = meanings[index];
      return true;
    }
    u32 code = 0;
    if (!code_unit(code)) return false;
    if (code >= 0xd800 && code < 0xdc00 && next_[0] == '\\' && next_[1] == 'u') {  // A surrogate pair.
      u32 low = 0;
      ++next_;
      if (!code_unit(low)) return false;
      code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
    }
    end = write_utf8(code, end);
    return true;
  }

  // "u" and four hexadecimal digits.
  bool code_unit(u32& code) {
    if (*next_ != 'u') return false;
    ++next_;
    for (int digit = 0; digit < 4; ++digit, ++next_) {
      const bool is_digit = *next_ >= '0' && *next_ <= '9';
      const int lower = *next_ | 0x20;
      if (!is_digit && (lower < 'a' || lower > 'f')) return false;
      code = code * 16 + (is_digit ? *next_ - '0' : lower - 'a' + 10);
    }
    return true;
  }

  bool integer(i64& value) {
    take(' ');  // It only skips white space.
    const char* start = next_;
    for (value = 0; *next_ >= '0' && *next_ <= '9'; ++next_) {
      if (__builtin_mul_overflow(value, 10, &value) || __builtin_add_overflow(value, *next_ - '0', &value))
        return false;
    }
    return next_ != start;
  }

  char* next_;
  i64* numbers_;
};

IngotDataType type_named(const char* name) {
  constexpr char names[][5] = {"BOOL", "U8",  "I8",  "I16",  "I32", "I64", "U16",
                               "U32",  "U64", "F16", "BF16", "F32", "F64"};
  for (int type = 0; type <= static_cast<int>(Type::f64); ++type) {
    if (strcmp(names[type], name) == 0) return data_type_of(static_cast<Type>(type));
  }
  return {INGOT_TYPE_UINT, 0, 1};
}

bool read_tensor(HeaderReader& reader, char* data, i64 data_bytes, IngotTensor& tensor) {
  const char* type = nullptr;
  i64* offsets = nullptr;
  i32 offset_count = 0;
  const bool is_read = reader.object([&](const char* key) {
    if (strcmp(key, "shape") == 0) return reader.integers(tensor.shape, tensor.ndim);
    if (strcmp(key, "data_offsets") == 0) return reader.integers(offsets, offset_count);
    type = strcmp(key, "dtype") == 0 ? reader.string() : nullptr;
    return type != nullptr;
  });
  if (!is_read || type == nullptr || tensor.shape == nullptr || offset_count != 2) return false;
  if (offsets[0] > offsets[1] || offsets[1] > data_bytes) return false;
  tensor.data = data + offsets[0];
  tensor.device = {INGOT_DEVICE_CPU, 0};
  tensor.dtype = type_named(type);
  return tensor.dtype.bits == 0 || dense_bytes(tensor) == offsets[1] - offsets[0];
}

size_t occurrences(const char* text, char letter) {
  size_t count = 0;
  for (; *text != '\0'; ++text) count += *text == letter ? 1 : 0;
  return count;
}

}  // namespace

SafetensorsFile::~SafetensorsFile() {
  if (mapping_ != nullptr) munmap(mapping_, bytes_);
  free(header_);
  free(numbers_);
  free(tensors_);
}

bool SafetensorsFile::map(const char* path, Report& report) {
  const int file = ::open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return report.fail(INGOT_REFUSED, "cannot open the weights '%s': %m", path);
  bytes_ = lseek(file, 0, SEEK_END);
  void* mapping = mmap(nullptr, bytes_, PROT_READ, MAP_PRIVATE, file, 0);
  close(file);
  if (mapping != MAP_FAILED) mapping_ = static_cast<char*>(mapping);
  return true;
}

bool SafetensorsFile::parse() {
  u64 length = 0;
  if (mapping_ == nullptr || bytes_ < sizeof length) return false;
  memcpy(&length, mapping_, sizeof length);
  constexpr u64 longest_header = 100'000'000;  // The format's own bound.
  if (length > bytes_ - sizeof length || length > longest_header) return false;
  header_ = static_cast<char*>(calloc(length + 1, 1));
  if (header_ == nullptr) return false;
  memcpy(header_, mapping_ + sizeof length, length);
  // A bracket or a comma comes before each number, and a colon before each tensor.
  numbers_ =
      static_cast<i64*>(calloc(occurrences(header_, '[') + occurrences(header_, ',') + 1, sizeof(i64)));
  tensors_ = static_cast<IngotWeight*>(calloc(occurrences(header_, ':') + 1, sizeof(IngotWeight)));
  if (numbers_ == nullptr || tensors_ == nullptr) return false;

  HeaderReader reader(header_, numbers_);
  const size_t data_offset = sizeof length + length;
  return reader.object([&](const char* name) {
    if (strcmp(name, "__metadata__") == 0) {
      return reader.object([&](const char* /*key*/) { return reader.string() != nullptr; });
    }
    IngotWeight& weight = tensors_[count_++];
    weight.name = name;
    return read_tensor(reader, mapping_ + data_offset, static_cast<i64>(bytes_ - data_offset), weight.tensor);
  });
}

bool SafetensorsFile::open(const char* path, Report& report) {
  return map(path, report) &&
         (parse() ||
          report.fail(INGOT_REFUSED, "'%s' is not a safetensors file, or is damaged or cut short", path));
}

}  // namespace ingot::rt
