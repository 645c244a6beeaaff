#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/medium.h"
#include "checkpoint/config/config.h"
#include "media/image/decode.h"

namespace quire {

class Tokenizer;

// What a medium makes of its place in a prompt.
struct MediumLayout {
  // Takes the place of the processor's `token`. It has the `filler` once for each run of the encoder's outputs.
  std::string text;
  int runs = 1;
  int run_tokens = 0;
  // For three-axis positions: the rows and columns of tokens in a frame, and the time from one frame to the next.
  int token_rows = 0;
  int token_columns = 0;
  double time_step = 1;

  int64_t tokens() const { return int64_t{runs} * run_tokens; }
};

// All that is known of a medium before it is decoded.
struct MediumPlan {
  MediumLayout layout;
  PatchGrid grid;
  int row_width = 0;
  size_t working_bytes = 0;  // What `fill` holds beside the rows.
  // Decodes the file, which must still exist, into Medium::rows.
  std::function<void(float* rows)> fill;

  size_t numbers() const { return static_cast<size_t>(grid.patches() * row_width); }
};

// One channel at kSpeechSampleRate.
struct Sound {
  int64_t size = 0;
  std::function<std::vector<float>()> samples;  // Gives just so many.
};

// Turns one modality's files into what one model takes, as the model's processor in transformers does.
struct MediumProcessor {
  Modality modality = Modality::image;
  std::string token;                         // What a prompt has once for each medium.
  std::string spelling;                      // The token, with what a chat template puts around it.
  std::string filler;                        // The token whose embeddings the encoder's outputs replace.
  std::optional<int> max_frame_tokens;       // Set where a user has chosen the bound on pixels.
  std::vector<std::string_view> adjustable;  // The settings that a user may change.
  // Reads no more than a header or an index, except that sound is decoded to be measured. Fails on a file that is
  // unreadable or over a limit. Any thread may call it.
  std::function<MediumPlan(std::string_view file)> plan;
  std::function<MediumPlan(const Sound& sound)> plan_sound;  // Likewise, where the modality is audio.
};

// Each of the Configs is flat, as preprocessor_config.json is.
struct ProcessorSettings {
  Config model;
  Config image;
  Config video;
  Config audio;
  Config changes;  // A user's, which win over `image` and `video`.
  Colour background = kWhite;
  std::optional<int> max_frame_tokens;  // The engine's. It lowers a bound on pixels that is the checkpoint's own.

  // Differs wherever the same file could give another result.
  std::string identity() const;
  // With `more` laid over its changes.
  ProcessorSettings changed(const Config& more) const;
};

bool has_processors(const Config& model);

// From a checkpoint's files, in the layouts of transformers 4 and 5. Fails as unsupported where it has none.
ProcessorSettings read_processor_settings(const Config& model, const std::filesystem::path& folder);

// One for each modality that the model takes. Fails on a change that none of them knows.
std::vector<MediumProcessor> make_processors(const ProcessorSettings& settings, const Tokenizer& tokenizer);

}  // namespace quire
