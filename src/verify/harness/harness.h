#pragma once

#include <climits>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "program/entry_points.h"
#include "runtime/compiler.h"

// Runs small programs on any backend, through its public interfaces alone. Nothing here needs a test framework, and
// the inputs are the same bits on every host.
namespace quire::harness {

// A program of a few ops, and the sequences to run it on. Its inputs are the values that no op
// writes, and its outputs those that no op reads.
struct Case {
  std::string name;
  Program program;
  std::vector<int> lengths;
  double tolerance = 0;  // Of relative_error() from the fp64 reference.
};

// For each output, a row for every token of every sequence in turn. A value of Rows::outputs has zeros where
// is_output() is false.
template <typename Number>
using Results = std::map<ValueId, std::vector<Number>>;

// Every sequence gives its next `chunk` tokens to each pass. Pages are scattered, and all memory starts as NaN. A
// program that runs_whole() takes each in one pass. Up to `drafts` further tokens follow in each pass as drafts, which
// are rejected and come again in the next.
Results<float> run(Backend& backend, const Case& test, int chunk = INT_MAX, int drafts = 0);

bool runs_whole(const Program& program);

// Samples a row of `logits` for each of the batch's rows.
SampleResult sample(Backend& backend, std::span<const float> logits, const SampleBatch& batch);

// What run() feeds a program.
inline constexpr int kVocabulary = 37;
constexpr TokenId token_at(int sequence, int position) { return (sequence * 5 + position * 11) % kVocabulary; }
inline constexpr int kSecondSegment = 4;
inline constexpr int kBothWaysFrom = 21;
constexpr bool is_output(int position) { return position % 3 == 1; }
std::vector<float> input_row(const Program& program, ValueId id, int sequence, int position);
// In the last of Batch::feeds. Empty for some tokens.
std::vector<float> fed_row(int sequence, int position);
inline constexpr int kFedWidth = 4111;

// Uniform in [centre - spread, centre + spread).
std::vector<float> random_numbers(uint64_t seed, int count, float spread = 1, float centre = 0);

// The worst difference in any output, over that output's greatest expected magnitude. Infinite if there is a NaN.
double relative_error(const Results<float>& actual, const Results<double>& expected);

// A hash of the bits.
uint64_t digest(const Results<float>& results);
uint64_t digest(const SampleResult& result);

}  // namespace quire::harness
