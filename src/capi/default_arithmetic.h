#pragma once

#include <cfenv>

namespace quire::capi {

// The host may round another way or flush subnormals, as -ffast-math makes it do, and a new thread inherits that.
// Either would move bits.
class DefaultArithmetic {
 public:
  DefaultArithmetic() {
    std::fegetenv(&hosts_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultArithmetic() { std::fesetenv(&hosts_); }
  DefaultArithmetic(const DefaultArithmetic&) = delete;
  DefaultArithmetic& operator=(const DefaultArithmetic&) = delete;

 private:
  std::fenv_t hosts_{};
};

}  // namespace quire::capi
