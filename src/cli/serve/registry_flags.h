#pragma once

#include <string>
#include <vector>

#include "serving/flags/syntax/flags.h"
#include "serving/input/field.h"
#include "serving/registry/offers.h"

namespace quire {

// The flags that say which models a server has, and how it runs each.
class RegistryFlags {
 public:
  // The setters write into this object.
  void add_to(Flags& flags);

  // Once the flags are set.
  RegistryOptions options() const;

 private:
  ModelOptions with_own_flags(const Field& entry) const;

  RegistryOptions options_;
  std::vector<std::string> models_;  // Those that have only the common flags.
  Field entries_;                    // Of --models.
};

}  // namespace quire
