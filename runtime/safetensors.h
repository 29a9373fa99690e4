// A safetensors file, or all the shards that an index names, mapped, as a list of named tensors.
#pragma once

#include "runtime/report.h"

namespace ingot::rt {

class SafetensorsFile {
 public:
  SafetensorsFile() = default;
  SafetensorsFile(const SafetensorsFile&) = delete;
  SafetensorsFile& operator=(const SafetensorsFile&) = delete;
  ~SafetensorsFile();

  bool open(const char* path, Report& report);

  // A tensor of a type that no model takes has elements of 0 bits.
  const IngotWeight* tensors() const { return tensors_; }
  size_t count() const { return count_; }

 private:
  bool map(const char* path, Report& report);
  bool parse();
  bool is_index() const;
  bool parse_index(const char* path, Report& report);
  bool add_shard(const char* index_path, const char* name, Report& report);
  bool refuse(const char* path, Report& report) const;

  char* mapping_ = nullptr;
  size_t bytes_ = 0;
  char* header_ = nullptr;  // A copy, with each string terminated in place.
  i64* numbers_ = nullptr;
  IngotWeight* tensors_ = nullptr;
  size_t count_ = 0;
  SafetensorsFile* shards_ = nullptr;
  size_t shard_count_ = 0;
  const char* shard_name_ = nullptr;  // As its index has it.
};

}  // namespace ingot::rt
