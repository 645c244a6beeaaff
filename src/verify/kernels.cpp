#include "verify/kernels.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "verify/harness/reference/reference.h"
#include "verify/harness/suites.h"

namespace quire::verify {
namespace {

// Short enough for the decode kernels, while a whole sequence goes to the prefill kernels.
constexpr int kChunk = 4;

struct Tally {
  int cases = 0;
  int failures = 0;
  std::string first_failure;
  bool accepted = false;  // By its predicate, for some case.
};

// Empty where the case passes.
std::string fault_in(Backend& backend, Backend* twin, const harness::Case& test) {
  try {
    const harness::Results<float> whole = harness::run(backend, test);
    const double error = harness::relative_error(whole, harness::reference(test));
    if (error > test.tolerance) return fmt::format("{:.2g} from the reference, over {:.2g}", error, test.tolerance);
    const uint64_t bits = harness::digest(whole);
    if (harness::digest(harness::run(backend, test, kChunk)) != bits) return "the bits depend on the batch";
    if (twin != nullptr && harness::digest(harness::run(*twin, test)) != bits) {
      return fmt::format("the bits differ from those of {}", twin->device->info().description);
    }
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

Check check_of(const KernelOffer& offer, const Tally& tally) {
  Check check{.group = "kernel", .name = std::string(offer.kernel)};
  if (tally.failures > 0) {
    check.detail =
        fmt::format("{} of {} cases failed, the first being {}", tally.failures, tally.cases, tally.first_failure);
  } else if (tally.cases > 0) {
    check.outcome = Outcome::passed;
    check.detail = fmt::format("{} case{}", tally.cases, tally.cases == 1 ? "" : "s");
  } else {
    check.outcome = Outcome::not_applicable;
    check.detail = tally.accepted ? "this device has a faster kernel for each of its cases"
                                  : fmt::format("it is for another device or type ({})", offer.note);
  }
  return check;
}

bool same_sample(const SampleRow& row, const SampleOutput& actual, const SampleOutput& expected) {
  if (actual.status != expected.status) return false;
  if (expected.status != SampleStatus::ok) return true;
  if (actual.token != expected.token) return false;
  const auto same_top = [&](const auto& a, const auto& b) {
    return std::equal(a.begin(), a.begin() + row.top_logprobs, b.begin());
  };
  return row.top_logprobs < 0 ||
         (actual.logprob == expected.logprob && actual.rank == expected.rank &&
          same_top(actual.top_tokens, expected.top_tokens) && same_top(actual.top_logprobs, expected.top_logprobs));
}

}  // namespace

std::vector<harness::Case> suite_for(const DeviceInfo& device, std::optional<DType> dtype) {
  // Such a device chooses by the weights' and the cache's types, so the cases of every --dtype matter to each.
  if (device.keeps_float32_activations) return harness::wide_suite();
  std::vector<harness::Case> cases = harness::narrow_suite();
  if (dtype) std::erase_if(cases, [&](const harness::Case& test) { return test.program.dtype != *dtype; });
  return cases;
}

void check_kernels(Backend& backend, Backend* twin, std::span<const harness::Case> cases, const Listener& listener) {
  std::map<std::string, Tally, std::less<>> tallies;
  for (const harness::Case& test : cases) {
    Program program = test.program;
    program.max_tokens = program.max_outputs = 1;
    for (const KernelOffer& offer : backend.compiler->offers(program)) {
      tallies[std::string(offer.kernel)].accepted |= offer.accepts;
    }
    std::set<std::string> selected;
    try {
      const ProgramNeeds plan = backend.compiler->plan(program, {.max_sequences = 1, .max_length = 1});
      for (const KernelChoice& choice : plan.kernels) selected.insert(choice.kernel);
    } catch (const Error& error) {
      listener({"kernel", test.name, Outcome::failed, error.what()});
      continue;
    }
    const std::string fault = fault_in(backend, twin, test);
    for (const std::string& kernel : selected) {
      Tally& tally = tallies[kernel];
      ++tally.cases;
      if (!fault.empty() && tally.failures++ == 0) tally.first_failure = fmt::format("{}: {}", test.name, fault);
    }
  }
  std::set<std::string_view> reported;
  for (const KernelOffer& offer : backend.compiler->offers({})) {
    if (reported.insert(offer.kernel).second) listener(check_of(offer, tallies[std::string(offer.kernel)]));
  }
}

void check_sampling(Backend& backend, const Listener& listener) {
  for (const auto& [vocabulary, rows] : {std::pair{70, 500}, {128259, 12}}) {
    const harness::SamplingCase test = harness::sampling_case(vocabulary, rows);
    const std::vector<SampleOutput> actual = harness::sample(backend, test.logits, test.batch).rows;
    const std::vector<SampleOutput> expected = harness::reference_sample(test.logits, test.batch);
    int wrong = 0;
    for (size_t row = 0; row < expected.size(); ++row) {
      if (!same_sample(test.batch.rows[row], actual.at(row), expected[row])) ++wrong;
    }
    listener({"sampling", fmt::format("{} tokens", vocabulary), wrong == 0 ? Outcome::passed : Outcome::failed,
              wrong == 0 ? fmt::format("{} rows", rows) : fmt::format("{} of {} rows differ", wrong, rows)});
  }
}

}  // namespace quire::verify
