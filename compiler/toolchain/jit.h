// Loads a model's code into this process with ORC, without a file.
#pragma once

#include <memory>

#include "compiler/toolchain/link.h"

namespace ingot::toolchain {

// Destroy the models and contexts that were made from it first.
class LoadedCode {
 public:
  // Copies the weights into memory of its own.
  LoadedCode(const Code& code, Weights weights);
  LoadedCode(LoadedCode&&) noexcept;
  LoadedCode& operator=(LoadedCode&&) noexcept;
  ~LoadedCode();

  // The address of the function `ingot_api`.
  void* api() const;

 private:
  class Session;
  std::unique_ptr<Session> session_;
};

}  // namespace ingot::toolchain
