#include "backend/conformance.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "backend/cpu/backend.h"
#include "backend/cuda/backend.h"
#include "backend/cuda/device.h"
#include "base/error.h"
#include "verify/harness/reference/reference.h"
#include "verify/harness/suites.h"

namespace quire {

Backend harness::open_tested_backend() { return cuda::open({}, 0); }

std::vector<harness::Case> harness::tested_cases() { return harness::narrow_suite(); }

namespace cuda {
namespace {

const Capabilities& capabilities_of(const Backend& backend) {
  return dynamic_cast<const CudaDevice&>(*backend.device).capabilities();
}

// The same ops and weights, with nothing rounded.
harness::Results<double> result_on_cpu(Backend& cpu, harness::Case test) {
  test.program.dtype = DType::f32;
  for (ValueInfo& value : test.program.values) value.type = DType::f32;
  for (CacheInfo& cache : test.program.caches) cache.type = DType::f32;
  for (const Op& op : test.program.ops) {
    const auto* mamba = std::get_if<StateSpace>(&op);
    if (mamba == nullptr) continue;
    // Its state holds rows in the values' type.
    test.program.states[mamba->state].piece_floats =
        StateSpace::piece_floats(test.program.value(mamba->key).width / mamba->groups,
                                 test.program.value(mamba->value).width / mamba->heads, DType::f32);
  }
  harness::Results<double> results;
  for (const auto& [id, numbers] : harness::run(cpu, test)) results[id].assign(numbers.begin(), numbers.end());
  return results;
}

constexpr int kOwnLevel = INT_MAX;
constexpr int kSlices = 7;  // So that the sanitizers, which are slow, can run in several processes.

// A level above the card's stands for the card's own.
class KernelLevel : public testing::TestWithParam<std::tuple<int, DType, int>> {};

// A kernel that no case reaches at any level fails `cuda_selection`, which needs no card.
TEST_P(KernelLevel, GivesTheCpusResultsHoweverATextIsCut) {
  const auto [level, dtype, slice] = GetParam();
  // A wait that spins takes a core from racecheck, which does its work on the host.
  check(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync), "this test needs a GPU");
  const int architecture = capabilities_of(open({}, 0)).architecture;
  Backend cpu = cpu::open({.threads = 1});
  Backend backend = open({.kernel_level = fmt::format("sm_{}", std::min(level, architecture))}, 0);
  for (int index = 0; const harness::Case& test : harness::narrow_suite()) {
    if (test.program.dtype != dtype) continue;
    if (index++ % kSlices != slice) continue;
    SCOPED_TRACE(test.name);
    const harness::Results<float> whole = harness::run(backend, test);
    // The CPU's inputs are not rounded, and it has errors of its own. In a one-byte cache they would tip many codes.
    if (!test.program.caches.empty() && size_of(test.program.caches.back().type) == 1) {
      EXPECT_LE(harness::relative_error(whole, harness::reference(test)), test.tolerance);
    } else {
      EXPECT_LE(harness::relative_error(whole, result_on_cpu(cpu, test)), 2 * test.tolerance);
    }
    // Chunks of 4 go to the decode kernels, and a text's whole to the prefill kernels.
    EXPECT_EQ(harness::digest(harness::run(backend, test, 4)), harness::digest(whole));
  }
}

// Every level below 90 but 87, which differs from 80 in nothing that a kernel may ask about, and then the card's own.
std::vector<KernelLevel::ParamType> levels() {
  std::vector<KernelLevel::ParamType> levels;
  for (const int level : {70, 75, 80, 86, 89, kOwnLevel}) {
    for (int slice = 0; slice < kSlices; ++slice) {
      levels.emplace_back(level, DType::f16, slice);
      if (level >= 80) levels.emplace_back(level, DType::bf16, slice);
      if (level == 70 || level == kOwnLevel) levels.emplace_back(level, DType::f32, slice);
    }
  }
  return levels;
}

INSTANTIATE_TEST_SUITE_P(Each, KernelLevel, testing::ValuesIn(levels()), [](const auto& info) {
  const int level = std::get<0>(info.param);
  return fmt::format("{}_{}_{}", level == kOwnLevel ? "own" : fmt::format("sm_{}", level),
                     name_of(std::get<1>(info.param)), std::get<2>(info.param));
});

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
