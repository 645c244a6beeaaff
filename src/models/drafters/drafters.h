#pragma once

#include "base/token.h"
#include "program/builder.h"

// Drafters that read a target's hidden states. Each is recorded as two more entry points of the target's own program,
// so it shares the target's arena, pages, embedding and head. Each fails, naming what differs, where it does not fit.
namespace quire {

// Runs after each of the target's passes, over the same rows, and writes the drafter's keys and values for them.
inline constexpr std::string_view kContextEntry = "context";
// Gives logits over the target's vocabulary, in the place of the target's own.
inline constexpr std::string_view kDraftEntry = "draft";

// A chain drafts a token at a pass. Its row for a position takes the next position's token, and a hidden state: the
// target's at first, and after that its own from the pass before. A block drafts all its tokens in one pass, from the
// latest token and a mask for each draft.
struct RecordedDrafter {
  bool is_block = false;
  TokenId mask_token = 0;
  int usual_drafts = 0;
  int most_drafts = INT32_MAX;
};

// `checkpoint` is the target's own, or one that holds just its module for predicting further tokens.
RecordedDrafter append_mtp(Program& target, Checkpoint& checkpoint, const Numerics& numerics);
// What append_mtp() does for that family. `config` has the family's defaults.
RecordedDrafter append_deepseek_v4_mtp(Program& target, Checkpoint& checkpoint, const Numerics& numerics,
                                       const Config& config);
RecordedDrafter append_eagle3(Program& target, Checkpoint& checkpoint, const Numerics& numerics);
RecordedDrafter append_dflash(Program& target, Checkpoint& checkpoint, const Numerics& numerics);

// append_mtp for Qwen4. `config` has the family's defaults.
RecordedDrafter append_qwen4_mtp(Program& target, Checkpoint& checkpoint, const Numerics& numerics,
                                 const Config& config);
// Likewise for Nemotron.
RecordedDrafter append_nemotron_mtp(Program& target, Checkpoint& checkpoint, const Numerics& numerics,
                                    const Config& stored);

}  // namespace quire
