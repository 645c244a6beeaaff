#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace quire {

class Checkpoint;

enum class DraftMethod { ngram, draft_model, mtp, eagle3, dflash };

inline constexpr int kMaxDrafts = 32;

// --speculative-config.
struct SpeculationOptions {
  DraftMethod method = DraftMethod::ngram;
  std::optional<int> max_drafts;  // Unset: what the drafter was trained for.

  // Where the drafter's weights are. `mtp` may leave it empty, and then finds them in the target.
  std::string model;
  std::string revision;
  // Opens `model` as the target was opened: from a path or the hub. Unset, `model` is a path.
  std::function<std::shared_ptr<Checkpoint>(const SpeculationOptions&)> open_model;

  // `ngram` looks for the reply's last tokens, between these many, earlier in the sequence.
  int lookup_min = 3;
  int lookup_max = 8;

  std::optional<int> disable_by_batch_size;  // Nothing is drafted while more requests run.
  bool adaptive = true;                      // Else every step checks as many drafts as it has room for.
};

std::string_view name_of(DraftMethod method);

}  // namespace quire
