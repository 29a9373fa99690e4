// Damage that gets past a format's syntax, where random bytes seldom do.
#pragma once

#include <random>
#include <string>
#include <string_view>

namespace ingot::fuzz {

using Random = std::minstd_rand;

std::string mutate_bytes(std::string_view content);  // As libFuzzer would.

// Changes, removes or copies one value. What is not JSON has its bytes changed.
std::string mutate_json(std::string_view content, Random& random);

// Changes the program in a .pt2 file, or the list of its weights.
std::string mutate_archive(std::string_view content, Random& random);

// Changes, removes or copies one field of a protocol buffer.
std::string mutate_protobuf(std::string_view content, Random& random);

// Changes the JSON header, and keeps its length right.
std::string mutate_safetensors(std::string_view content, Random& random);

}  // namespace ingot::fuzz
