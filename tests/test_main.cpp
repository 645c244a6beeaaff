// GoogleTest's own main passes a run in which tests were skipped or disabled, or in which a filter matched none.

#include <gmock/gmock.h>

#include <cstdio>

int main(int argc, char** argv) {
  testing::InitGoogleMock(&argc, argv);
  const int status = RUN_ALL_TESTS();
  if (status != 0 || GTEST_FLAG_GET(list_tests)) return status;
  const testing::UnitTest& run = *testing::UnitTest::GetInstance();
  const int quiet = run.skipped_test_count() + run.disabled_test_count();
  if (quiet == 0 && run.successful_test_count() > 0) return 0;
  std::fprintf(stderr, "FAILED: %d tests ran, and %d were skipped or disabled\n", run.successful_test_count(), quiet);
  return 1;
}
