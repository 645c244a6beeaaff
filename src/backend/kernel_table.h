#pragma once

#include <algorithm>
#include <span>
#include <string_view>

#include "backend/compiler.h"
#include "base/error.h"
#include "program/program.h"

namespace quire {

// A row of a backend's one kernel table. The predicate is a pure function of the op and of the capabilities of the
// device that will run it.
template <typename Capabilities, typename Launcher>
struct KernelEntry {
  std::string_view name;
  std::string_view op;  // An op's kName.
  int priority = 0;
  bool (*accepts)(const Op&, const Program&, const Capabilities&) = nullptr;
  Launcher launcher{};
  std::string_view note;  // What it needs and how it computes, for the log.
};

// The op's name with what kernels are chosen by: "linear Q4_K", "attention 128 bfloat16".
std::string kernel_key(const Op& op, const Program& program);

// The accepting entry of greatest priority.
template <typename Entry, typename Capabilities>
const Entry& select_kernel(std::span<const Entry> table, const Op& op, const Program& program,
                           const Capabilities& capabilities, std::string_view device) {
  const Entry* best = nullptr;
  for (const Entry& entry : table) {
    if (entry.op != name_of(op) || (best != nullptr && entry.priority <= best->priority)) continue;
    if (entry.accepts(op, program, capabilities)) best = &entry;
  }
  if (best == nullptr) {
    fail(ErrorKind::unsupported, "{} has no kernel for {} with --dtype {}", device, kernel_key(op, program),
         name_of(program.dtype));
  }
  return *best;
}

template <typename Entry, typename Capabilities>
std::vector<KernelOffer> offers_of(std::span<const Entry> table, const Program& program,
                                   const Capabilities& capabilities) {
  std::vector<KernelOffer> offers;
  for (const Entry& entry : table) {
    const auto accepts = [&](const Op& op) {
      return entry.op == name_of(op) && entry.accepts(op, program, capabilities);
    };
    offers.push_back({entry.name, entry.note, std::ranges::any_of(program.ops, accepts)});
  }
  return offers;
}

}  // namespace quire
