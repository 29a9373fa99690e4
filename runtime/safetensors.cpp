// The header is JSON of one fixed form, which is read here because a model links no library.
#include "runtime/safetensors.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>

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

  // Passes over a value of any kind.
  bool skip(int depth = 0) {
    constexpr int deepest = 32;
    if (depth > deepest) return false;
    take(' ');  // It only skips white space.
    if (*next_ == '"') return string() != nullptr;
    if (*next_ == '{') return object([&](const char* /*key*/) { return skip(depth + 1); });
    if (*next_ == '[') return sequence('[', ']', [&] { return skip(depth + 1); });
    const size_t length = strspn(next_, "+-.0123456789Eaeflnrstu");
    next_ += length;
    return length > 0;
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
  for (const ElementType& each : element_types) {
    if (each.safetensors_name != nullptr && strcmp(each.safetensors_name, name) == 0)
      return data_type_of(each.type);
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

constexpr u64 longest_header = 100'000'000;  // The format's own bound.

bool starts_with(const char* bytes, size_t count, const char* prefix) {
  return count >= strlen(prefix) && memcmp(bytes, prefix, strlen(prefix)) == 0;
}

const char* describe_other_file(const char* bytes, size_t count) {
  if (starts_with(bytes, count, "PK\3\4") || starts_with(bytes, count, "\x80\x02\x8a\x0a")) {
    return "is an archive such as torch.save writes, not a safetensors file: load it, and save the state "
           "dict with "
           "safetensors.torch.save_file";
  }
  if (starts_with(bytes, count, "version https://git-lfs")) return "is a Git LFS pointer: run `git lfs pull`";
  if (starts_with(bytes, count, "GGUF"))
    return "is a GGUF model: give the module's state dict, as safetensors";
  return "is not a safetensors file or an index of such shards, or is damaged or cut short";
}

}  // namespace

SafetensorsFile::~SafetensorsFile() {
  if (mapping_ != nullptr) munmap(mapping_, bytes_);
  free(header_);
  free(numbers_);
  free(tensors_);
  for (size_t index = 0; index < shard_count_; ++index) shards_[index].~SafetensorsFile();
  free(shards_);
}

bool SafetensorsFile::map(const char* path, Report& report) {
  const int file = ::open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return report.fail(INGOT_REFUSED, "cannot open the weights '%s': %m", path);
  char first = 0;
  const bool is_folder = pread(file, &first, 1, 0) < 0 && errno == EISDIR;
  const size_t bytes = lseek(file, 0, SEEK_END);
  void* mapping = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file, 0);
  close(file);
  if (mapping != MAP_FAILED) {
    mapping_ = static_cast<char*>(mapping);
    bytes_ = bytes;
  }
  return !is_folder ||
         report.fail(INGOT_REFUSED,
                     "'%s' is a folder: give its .safetensors file, or its .safetensors.index.json", path);
}

bool SafetensorsFile::parse() {
  u64 length = 0;
  if (bytes_ < sizeof length) return false;
  memcpy(&length, mapping_, sizeof length);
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
    if (strcmp(name, "__metadata__") == 0) return reader.skip();
    IngotWeight& weight = tensors_[count_++];
    weight.name = name;
    return read_tensor(reader, mapping_ + data_offset, static_cast<i64>(bytes_ - data_offset), weight.tensor);
  });
}

// A header's length ends with zeros, which JSON never holds.
bool SafetensorsFile::is_index() const {
  constexpr char key[] = "\"weight_map\"";
  return bytes_ >= sizeof key && bytes_ <= longest_header && mapping_[sizeof(u64) - 1] != '\0' &&
         mapping_[0] == '{' && memmem(mapping_, bytes_, key, sizeof key - 1) != nullptr;
}

bool SafetensorsFile::add_shard(const char* index_path, const char* name, Report& report) {
  for (size_t index = shard_count_; index-- > 0;) {
    if (strcmp(shards_[index].shard_name_, name) == 0) return true;
  }
  if (strchr(name, '/') != nullptr)
    return report.fail(INGOT_REFUSED, "'%s' names the shard '%s', which is not beside it", index_path, name);
  const char* slash = strrchr(index_path, '/');
  char path[PATH_MAX + 1];  // What is cut short is then too long to open.
  snprintf(path, sizeof path, "%.*s%s", slash == nullptr ? 0 : static_cast<int>(slash + 1 - index_path),
           index_path, name);
  SafetensorsFile& shard = *new (&shards_[shard_count_++]) SafetensorsFile;
  shard.shard_name_ = name;
  if (!shard.map(path, report)) return false;
  if (!shard.parse()) return shard.refuse(path, report);
  void* grown = realloc(tensors_, (count_ + shard.count_ + 1) * sizeof(IngotWeight));
  if (grown == nullptr) return report.fail(INGOT_OUT_OF_MEMORY, "there is no memory for a list of weights");
  tensors_ = static_cast<IngotWeight*>(grown);
  memcpy(tensors_ + count_, shard.tensors_, shard.count_ * sizeof(IngotWeight));
  count_ += shard.count_;
  return true;
}

// An index is {"weight_map": {"a weight's name": "its shard's", ...}, ...}.
bool SafetensorsFile::parse_index(const char* path, Report& report) {
  header_ = static_cast<char*>(calloc(bytes_ + 1, 1));
  if (header_ == nullptr) return false;
  memcpy(header_, mapping_, bytes_);
  shards_ = static_cast<SafetensorsFile*>(calloc(occurrences(header_, ':') + 1, sizeof(SafetensorsFile)));
  HeaderReader reader(header_, nullptr);
  return shards_ != nullptr && reader.object([&](const char* key) {
    if (strcmp(key, "weight_map") != 0) return reader.skip();
    return reader.object([&](const char* /*weight*/) {
      const char* shard = reader.string();
      return shard != nullptr && add_shard(path, shard, report);
    });
  });
}

bool SafetensorsFile::refuse(const char* path, Report& report) const {
  return report.fail(INGOT_REFUSED, "'%s' %s", path, describe_other_file(mapping_, bytes_));
}

bool SafetensorsFile::open(const char* path, Report& report) {
  return map(path, report) && ((is_index() ? parse_index(path, report) : parse()) || refuse(path, report));
}

}  // namespace ingot::rt
