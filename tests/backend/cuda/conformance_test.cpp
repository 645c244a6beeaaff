#include "backend/conformance.h"

#include <gtest/gtest.h>

#include <set>

#include "backend/cpu/backend.h"
#include "backend/cuda/all_cases.h"
#include "backend/cuda/backend.h"
#include "backend/cuda/device.h"
#include "backend/cuda/plan.h"
#include "program/passes.h"

namespace quire {

Backend harness::open_tested_backend() { return cuda::open({}, 0); }

std::vector<harness::Case> harness::tested_cases() {
  return cuda::all_cases(open_tested_backend().device->info().has_bfloat16);
}

namespace cuda {
namespace {

const Capabilities& capabilities_of(const Backend& backend) {
  return dynamic_cast<const CudaDevice&>(*backend.device).capabilities();
}

// The same ops and weights, unrounded.
harness::Results<double> result_on_cpu(Backend& cpu, harness::Case test) {
  test.program.dtype = DType::f32;
  for (ValueInfo& value : test.program.values) value.type = DType::f32;
  for (CacheInfo& cache : test.program.caches) cache.type = DType::f32;
  harness::Results<double> results;
  for (const auto& [id, numbers] : harness::run(cpu, test)) results[id].assign(numbers.begin(), numbers.end());
  return results;
}

// A kernel that no case reaches at any level fails `cuda_selection`, which needs no card.
TEST(EveryKernelLevel, GivesTheCpusResultsHoweverATextIsCut) {
  Backend cpu = cpu::open({.threads = 1});
  const int architecture = capabilities_of(open({}, 0)).architecture;
  std::set<std::string> seen;
  for (const Target& target : known_targets()) {
    if (target.level > architecture) break;
    Backend backend = open({.kernel_level = fmt::format("sm_{}", target.level)}, 0);
    const Capabilities& card = capabilities_of(backend);
    ASSERT_EQ(backend.device->info().has_bfloat16, target.level >= 80);
    // Levels that agree in all that a kernel may ask about run the same code.
    const std::string traits =
        fmt::format("{} {} {} {}", card.has_bfloat16(), card.has_fp8(), card.has_dependent_launch(), card.shared_bytes);
    if (!seen.insert(traits).second) continue;
    for (const harness::Case& test : all_cases(card.has_bfloat16())) {
      SCOPED_TRACE(fmt::format("{} at sm_{}", test.name, target.level));
      const harness::Results<float> whole = harness::run(backend, test);
      // The CPU's inputs are not rounded, and it has errors of its own.
      EXPECT_LE(harness::relative_error(whole, result_on_cpu(cpu, test)), 2 * test.tolerance);
      EXPECT_EQ(harness::digest(harness::run(backend, test, 4)), harness::digest(whole));
    }
  }
}

TEST(Device, OneThatIsNotThereIsNamed) {
  try {
    open({}, 999);
    FAIL() << "cuda:999 opened";
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::not_found);
    EXPECT_NE(std::string(error.what()).find("no cuda:999"), std::string::npos) << error.what();
  }
}

}  // namespace
}  // namespace cuda
}  // namespace quire
