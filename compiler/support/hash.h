// A fast hash of content that is the same on every machine. It is not cryptographic, so compare the
// content too before treating two things as one.
#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "compiler/support/bytes.h"

namespace ingot {

uint64_t hash_content(std::string_view content, uint64_t seed = 0);

// Numbers contents from 0 on, and gives equal ones the same number.
class ContentNumbers {
 public:
  size_t number_of(const Bytes& content);

 private:
  std::vector<Bytes> contents_;
  std::unordered_map<uint64_t, std::vector<size_t>> by_hash_;
};

}  // namespace ingot
