// Loads a model's code into this process with ORC, without a file.
#pragma once

#include <memory>
#include <string_view>

#include "compiler/toolchain/link.h"

namespace ingot::toolchain {

// Destroy the models and contexts that were made from it first.
class LoadedCode {
 public:
  // `weights` is aligned to 64 bytes and outlives this object.
  LoadedCode(const Code& code, std::string_view weights);
  // Copies the weights into memory of its own.
  LoadedCode(const Code& code, const Weights& weights);
  LoadedCode(LoadedCode&&) noexcept;
  LoadedCode& operator=(LoadedCode&&) noexcept;
  ~LoadedCode();

  // The address of the function `ingot_api`.
  void* api() const { return symbol("ingot_api"); }
  // The address of any symbol with external linkage, hidden or not.
  void* symbol(std::string_view name) const;

 private:
  LoadedCode(const Code& code, Bytes weights);

  class Session;
  std::unique_ptr<Session> session_;
};

}  // namespace ingot::toolchain
