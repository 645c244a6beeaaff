// Holds the portable tier to fp64, and every tier that this CPU has to the portable one's bits. It prints a digest of
// each case's outputs, which must be the same on every machine, and reports to standard error.

#include <algorithm>
#include <cstdio>
#include <set>
#include <utility>

#include "backend/cpu/kernel.h"
#include "backend/cpu/open_tier.h"
#include "base/error.h"
#include "verify/harness/reference/reference.h"
#include "verify/harness/suites.h"

namespace quire::cpu {
namespace {

// Such an op chooses a Linear kernel of its own, so two tiers may share its row and still differ.
bool has_inner_products(const harness::Case& test) {
  return std::ranges::any_of(test.program.ops, [](const Op& op) {
    return std::holds_alternative<Experts>(op) || std::holds_alternative<HeadLinear>(op);
  });
}

class TierCheck {
 public:
  TierCheck() {
    for (const Tier tier : available_tiers()) {
      if (tier != Tier::portable) others_.emplace_back(tier, open_tier(tier, 3));
    }
  }

  void check(const harness::Case& test) {
    const harness::Results<float> results = harness::run(portable_, test);
    const double error = harness::relative_error(results, harness::reference(test));
    if (error > test.tolerance) report(fmt::format("{}: the portable tier is {} from fp64", test.name, error));
    const uint64_t expected = harness::digest(results);
    fmt::print("{:016x} {}\n", expected, test.name);
    std::vector<std::string_view> previous = note_kernels(test, Tier::portable);
    for (auto& [tier, backend] : others_) {
      const std::vector<std::string_view> kernels = note_kernels(test, tier);
      if (std::exchange(previous, kernels) == kernels && !has_inner_products(test)) continue;
      for (const int chunk : {1, 2, INT_MAX}) {
        if (harness::digest(harness::run(backend, test, chunk)) == expected) continue;
        report(fmt::format("{}: {} differs in chunks of {}", test.name, backend.device->info().description, chunk));
      }
    }
  }

  void check_sampling(int vocabulary, int rows) {
    const harness::SamplingCase test = harness::sampling_case(vocabulary, rows);
    const uint64_t expected = harness::digest(harness::sample(portable_, test.logits, test.batch));
    fmt::print("{:016x} sampling from {}\n", expected, vocabulary);
    for (auto& [tier, backend] : others_) {
      if (harness::digest(harness::sample(backend, test.logits, test.batch)) == expected) continue;
      report(fmt::format("sampling from {}: {} differs", vocabulary, backend.device->info().description));
    }
  }

  // A row's name ends with its tier.
  void check_coverage() {
    for (const Tier tier : available_tiers()) {
      int rows = 0;
      for (const KernelRow& entry : CpuTarget(Capabilities{}).kernels()) {
        if (!entry.name.ends_with(fmt::format(".{}", name_of(tier)))) continue;
        if (!selected_.contains(entry.name)) report(fmt::format("no case selects {}", entry.name));
        ++rows;
      }
      if (rows == 0) report(fmt::format("the tier {} has no kernel", name_of(tier)));
      fmt::print(stderr, "ran {}: {} kernels\n", name_of(tier), rows);
    }
  }

  int failures() const { return failures_; }

 private:
  std::vector<std::string_view> note_kernels(const harness::Case& test, Tier tier) {
    std::vector<std::string_view> names;
    for (const ChosenKernel& kernel : choose_kernels(test.program, CpuTarget(Capabilities{tier})))
      names.push_back(kernel.row->name);
    selected_.insert(names.begin(), names.end());
    return names;
  }

  void report(const std::string& failure) {
    fmt::print(stderr, "FAILED {}\n", failure);
    ++failures_;
  }

  Backend portable_ = open_tier(Tier::portable, 1);
  std::vector<std::pair<Tier, Backend>> others_;
  std::set<std::string_view> selected_;
  int failures_ = 0;
};

}  // namespace
}  // namespace quire::cpu

int main() try {
  quire::cpu::TierCheck check;
  for (const quire::harness::Case& test : quire::harness::wide_suite()) check.check(test);
  check.check_sampling(70, 200);
  check.check_sampling(20001, 12);
  check.check_coverage();
  fmt::print(stderr, "{} failures\n", check.failures());
  return check.failures() == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "FAILED %s\n", error.what());
  return 1;
}
