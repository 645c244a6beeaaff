#include "backend/cuda/capabilities.h"

#include <algorithm>
#include <string>

#include "base/error.h"

namespace quire::cuda {

std::span<const Target> known_targets() {
  constexpr size_t kKiB = 1024;
  static constexpr Target kTargets[] = {{70, 96 * kKiB},   {75, 64 * kKiB},   {80, 163 * kKiB}, {86, 99 * kKiB},
                                        {87, 163 * kKiB},  {89, 99 * kKiB},   {90, 227 * kKiB}, {100, 227 * kKiB},
                                        {103, 227 * kKiB}, {110, 227 * kKiB}, {120, 99 * kKiB}, {121, 99 * kKiB}};
  return kTargets;
}

bool is_built_for(int architecture, std::string_view targets) {
  const std::string list = fmt::format(" {} ", targets);
  const auto has = [&](int level, std::string_view suffix) {
    return list.find(fmt::format(" {}{} ", level, suffix)) != std::string::npos;
  };
  return has(architecture, "") || has(architecture, "a");
}

Capabilities at_kernel_level(Capabilities card, std::string_view kernel_level) {
  if (kernel_level.empty()) return card;
  std::string names;
  for (const Target& target : known_targets()) {
    const std::string name = fmt::format("sm_{}", target.level);
    names += (names.empty() ? "" : ", ") + name;
    if (name != kernel_level) continue;
    if (target.level > card.architecture) {
      fail(ErrorKind::unsupported, "--kernel-level {} is newer than the card, which is sm_{}", name, card.architecture);
    }
    card.level = target.level;
    card.shared_bytes = std::min(card.shared_bytes, target.shared_bytes);
    return card;
  }
  fail("--kernel-level is '{}', but must be one of {}", kernel_level, names);
}

}  // namespace quire::cuda
