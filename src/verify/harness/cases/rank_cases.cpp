#include "verify/harness/cases/rank_cases.h"

#include "verify/harness/cases/block_cases.h"
#include "verify/harness/cases/draft.h"

namespace quire::harness {

std::vector<Case> rank_cases(Precision precision) {
  std::vector<Case> cases;
  Draft sum("combine by summing", precision);
  cases.push_back(
      sum.with(Combine{.ranks = {0, 0, 0}, .in = sum.view(sum.value(1100), 3, 1043), .out = sum.value(1043)}));
  Draft join("combine by joining", precision);
  cases.push_back(
      join.with(Combine{.ranks = {0, 0, 0, 0}, .sums = false, .in = join.value(37), .out = join.value(100)}));
  Draft handover("handover", precision);
  cases.push_back(handover.with(Handover{.in = handover.value(45), .out = handover.value(45)}));

  const Encoding dense = dense_encoding(precision.dtype);
  Draft embed("embed of some rows", precision);
  const TensorPtr table = random_tensor("table", kVocabulary / 2, 72, dense);
  cases.push_back(embed.with(Embed{.table = table, .out = embed.value(72), .first_row = kVocabulary / 4}));

  // A lone token takes a path of its own.
  for (const std::vector<int>& lengths : {std::vector{70, 1, 5}, std::vector{9}}) {
    Case& some = cases.emplace_back(experts_case(fmt::format("of one rank, in {} sequences", lengths.size()), precision,
                                                 dense, {.biased = true, .lengths = lengths}, {.first_expert = 1}));
    auto& experts = std::get<Experts>(some.program.ops.back()).experts;
    experts = {experts[1], experts[2], experts[3]};
  }
  return cases;
}

}  // namespace quire::harness
