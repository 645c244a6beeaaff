// Prompts with images or sounds give the same logits however they are run, and each is encoded no more than it must be.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <future>

#include "base/log.h"
#include "engine/adapters/adapter.h"
#include "engine/cache/sequence_cache.h"
#include "engine/same_bits.h"
#include "verify/harness/cases/adapter_cases.h"
#include "verify/harness/harness.h"
#include "verify/run_requests.h"

namespace quire {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int kContext = 256;
constexpr TokenId kPlaceholder = 7;

// Every tower finds its own keys here. A frame of a fixed size has 36 tokens.
constexpr std::string_view kTowers = R"({
  "vision_config": {"hidden_size": 128, "embed_dim": 128, "out_hidden_size": 128, "intermediate_size": 96,
                    "num_heads": 2, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 64, "depth": 3,
                    "num_hidden_layers": 3, "mlp_ratio": 1, "patch_size": 4, "image_size": 48, "window_size": 16,
                    "fullatt_block_indexes": [1], "deepstack_visual_indexes": [1], "num_position_embeddings": 25,
                    "pooling_kernel_size": 2, "position_embedding_size": 128, "mm_embed_dim": 64, "mm_posemb_size": 40},
  "audio_config": {"hidden_size": 64, "d_model": 64, "intermediate_size": 128, "encoder_ffn_dim": 64, "num_mel_bins": 16,
                   "num_attention_heads": 1, "encoder_attention_heads": 1, "num_hidden_layers": 2, "encoder_layers": 2,
                   "max_source_positions": 72, "n_window_infer": 200, "downsample_hidden_size": 8,
                   "subsampling_conv_channels": [16, 8], "output_proj_dims": 64, "use_clipped_linears": false},
  "mm_tokens_per_image": 36, "rope_parameters": {"rope_type": "default", "mrope_section": [4, 2, 2]}})";

struct Trial {
  int rounds = 1;
  int reply_tokens = 20;
  bool scores_prompt = false;
};

class Media : public testing::TestWithParam<std::string_view> {
 protected:
  static EngineOptions usual_options() {
    return {.backend = {.device = same_bits_target().device},
            .dtype = same_bits_target().family_dtype,
            .max_model_len = kContext,
            .max_num_seqs = 8,
            .max_num_batched_tokens = 4 * kContext,
            .prefix_caching = false};
  }

  static std::unique_ptr<Engine> start(const EngineOptions& options) {
    set_log_level(LogLevel::error);
    const std::string architecture = fmt::format("{}ForConditionalGeneration", GetParam());
    return std::make_unique<Engine>(*random_checkpoint(architecture, {}, dense_encoding(DType::bf16), kTowers),
                                    options);
  }

  static void add_text(Request& request, int count) {
    for (int i = 0; i < count; ++i)
      request.prompt.push_back(10 + static_cast<TokenId>(request.prompt.size()) * 37 % 300);
  }

  // Each frame follows three tokens of text.
  static void add_image(const EngineInfo& info, Request& request, int seed, int frames = 1) {
    const EncoderInfo& encoder = *info.encoder_of(Modality::image);
    const PatchGrid grid = encoder.is_fixed ? PatchGrid{frames, 12, 12} : PatchGrid{frames, 10, 14};
    const auto patches = static_cast<int>(grid.frame_patches());
    Medium medium{.grid = grid, .rows = harness::random_numbers(seed, frames * patches * encoder.row_width, 4)};
    medium.digest[0] = static_cast<uint8_t>(seed);
    auto media = std::make_shared<PromptMedia>(request.media ? *request.media : PromptMedia{});
    PlacedMedium& placed = media->items.emplace_back(PlacedMedium{std::make_shared<Medium>(std::move(medium))});
    for (int frame = 0; frame < frames; ++frame) {
      add_text(request, 3);
      placed.spans.push_back({static_cast<int>(request.prompt.size()), patches / 4});
      request.prompt.insert(request.prompt.end(), patches / 4, kPlaceholder);
    }
    for (auto token = static_cast<int>(media->positions.size());
         info.position_axes == 3 && token < std::ssize(request.prompt); ++token) {
      media->positions.push_back({token / 4, token / 3, token / 2});
    }
    request.media = media;
  }

  // It follows the text at once, and its last frame is short where the tower allows that.
  static void add_sound(const EngineInfo& info, Request& request, int seed, int frames) {
    const EncoderInfo& encoder = *info.encoder_of(Modality::audio);
    const int width = encoder.is_fixed ? encoder.max_patches : 26;
    const PatchGrid grid{frames + (encoder.is_fixed ? 0 : 1), 1, width, encoder.is_fixed ? 0 : 9};
    const auto patches = static_cast<int>(grid.patches());
    const Medium medium{Modality::audio,
                        {static_cast<uint8_t>(seed)},
                        grid,
                        harness::random_numbers(seed, patches * encoder.row_width)};
    const TokenSpan span{static_cast<int>(request.prompt.size()), patches / encoder.merge_width};
    request.prompt.insert(request.prompt.end(), span.count, kPlaceholder);
    request.media = std::make_shared<PromptMedia>(PromptMedia{{{std::make_shared<Medium>(medium), {span}}}});
  }

  static Request about(const EngineInfo& info, int seed, int frames = 2) {
    Request request{.sampling = {.seed = 1, .max_tokens = 20, .return_logits = true}};
    add_text(request, 18);
    if (info.encoder_of(Modality::audio) != nullptr) {
      add_sound(info, request, seed, frames);
    } else {
      add_image(info, request, seed, frames);
    }
    add_text(request, 25);
    return request;
  }

  static std::vector<std::vector<float>> logits_of(const std::vector<ScoredToken>& tokens) {
    std::vector<std::vector<float>> rows;
    for (const ScoredToken& token : tokens) rows.push_back(token.logits);
    EXPECT_FALSE(rows.empty());
    return rows;
  }

  // Three requests with images and one without, which must each give what they give alone.
  static EngineStats expect_same_bits(const EngineOptions& options, Trial trial = {}) {
    const auto alone = start(usual_options());
    std::vector<Request> requests = {about(alone->info(), 1), about(alone->info(), 2, 1), about(alone->info(), 3),
                                     about(alone->info(), 1)};
    requests.back().media = nullptr;
    std::vector<Update> expected;
    for (Request& request : requests) {
      request.sampling.max_tokens = trial.reply_tokens;
      if (trial.scores_prompt) request.sampling.prompt_logprobs = 0;
      expected.push_back(run_request(*alone, request));
    }
    const auto engine = start(options);
    for (int round = 0; round < trial.rounds; ++round) {
      const std::vector<Update> replies = run_requests(*engine, requests);
      for (size_t i = 0; i < replies.size(); ++i) {
        EXPECT_TRUE(logits_of(replies[i].tokens) == logits_of(expected[i].tokens)) << "request " << i;
        if (trial.scores_prompt) {
          EXPECT_TRUE(logits_of(replies[i].prompt_scores) == logits_of(expected[i].prompt_scores)) << "request " << i;
        }
      }
    }
    return engine->stats();
  }
};

TEST_P(Media, BatchedAndThenCached) {
  EngineOptions options = usual_options();
  options.prefix_caching = true;
  const EngineStats stats = expect_same_bits(options, {.rounds = 2});
  EXPECT_EQ(stats.encoded_media, 3);
  EXPECT_GE(stats.cache_hit_tokens, 3 * 96);
}

// A model that takes a frame in one step gets steps of just that size, and fewer outputs than it has tokens.
TEST_P(Media, InChunksThatEndInsideAnImage) {
  EngineOptions options = usual_options();
  options.max_num_batched_tokens = 23;
  options.max_frame_tokens = 36;
  expect_same_bits(options, {.scores_prompt = true});
}

// The prompts fit in the cache two at a time, and their replies then do not.
TEST_P(Media, Preempted) {
  EngineOptions options = usual_options();
  const EngineInfo info = start(options)->info();
  options.kv_cache_memory_bytes = static_cast<size_t>(pages_needed(info, kContext)) * info.page_bytes;
  const EngineStats stats = expect_same_bits(options, {.reply_tokens = 120});
  EXPECT_GT(stats.preemptions, 0);
  EXPECT_EQ(stats.encoded_media, 3);
}

TEST_P(Media, WithDrafts) {
  EngineOptions options = usual_options();
  options.speculation = SpeculationOptions{.max_drafts = 3, .lookup_min = 1, .adaptive = false};
  if (GetParam() == "Qwen3_5") options.speculation->method = DraftMethod::mtp;
  // A draft is looked up only once a token repeats, which a short random reply may not do.
  EXPECT_GT(expect_same_bits(options, {.reply_tokens = 60}).draft_tokens, 0);
}

TEST_P(Media, AnAdapterSharesTheTowersRowsUnlessItAdaptsTheTower) {
  EngineOptions options = usual_options();
  options.enable_lora = true;
  options.max_lora_rank = 64;
  const auto engine = start(options);
  const AdapterSpace& space = *engine->info().adapters;
  Adapter adapter{
      .name = "tuned", .type = space.type, .image = *harness::adapter_loads(space).front().image, .digest = {1}};
  const Request plain = about(engine->info(), 1);
  Request adapted = plain;
  adapted.adapter = std::make_shared<Adapter>(adapter);

  const std::vector<Update> both = run_requests(*engine, {plain, adapted});
  EXPECT_TRUE(logits_of(both[0].tokens) == logits_of(run_request(*start(usual_options()), plain).tokens));
  EXPECT_TRUE(logits_of(both[1].tokens) == logits_of(run_request(*engine, adapted).tokens));
  EXPECT_NE(both[0].tokens.front().logits, both[1].tokens.front().logits);
  EXPECT_EQ(engine->stats().encoded_media, 1);

  adapter.adapts_towers = true;
  adapted.adapter = std::make_shared<Adapter>(adapter);
  EXPECT_THAT([&] { engine->check(adapted); }, ThrowsMessage<Error>(HasSubstr("merge it into the model")));
}

TEST_P(Media, TwoImagesOfOneSizeShareNoPageThatTheyReach) {
  EngineOptions options = usual_options();
  options.prefix_caching = true;
  const auto engine = start(options);
  const Update first = run_request(*engine, about(engine->info(), 1));
  const Update second = run_request(*engine, about(engine->info(), 2));
  EXPECT_LE(second.stats.cached_tokens, 16);
  EXPECT_NE(first.tokens.front().logits, second.tokens.front().logits);
}

TEST_P(Media, AChatEncodesItsImageOnceForEachSalt) {
  const auto engine = start(usual_options());
  Request request = about(engine->info(), 1);
  request.sampling.max_tokens = 2;
  for (int turn = 0; turn < 5; ++turn) {
    for (const ScoredToken& token : run_request(*engine, request).tokens) request.prompt.push_back(token.token);
    add_text(request, 9);
  }
  EXPECT_EQ(engine->stats().encoded_media, 1);
  request.cache_salt = "another user";
  run_request(*engine, request);
  EXPECT_EQ(engine->stats().encoded_media, 2);
}

TEST_P(Media, TextHasTheBitsThatItHasWithoutTowers) {
  EngineOptions options = usual_options();
  const auto whole = start(options);
  options.language_model_only = true;
  const auto text = start(options);
  Request request = about(whole->info(), 1);
  EXPECT_THAT([&] { text->check(request); }, ThrowsMessage<Error>(HasSubstr("takes no image")));
  request.media = nullptr;
  EXPECT_TRUE(logits_of(run_request(*whole, request).tokens) == logits_of(run_request(*text, request).tokens));
  EXPECT_EQ(whole->info().cache_identity, text->info().cache_identity);
  EXPECT_LT(text->info().weight_bytes, whole->info().weight_bytes);
}

// The tower's work is that of several hundred tokens here.
TEST_P(Media, AStreamGoesOnWhileAnImageIsEncoded) {
  EngineOptions options = usual_options();
  options.max_num_batched_tokens = 40;
  options.max_frame_tokens = 36;
  const auto engine = start(options);
  Request stream{.prompt = {1, 2}, .sampling = {.max_tokens = 60}};
  std::vector<int> steps;
  engine->observe_steps([&](int tokens) { steps.push_back(tokens); });
  run_requests(*engine, {stream, about(engine->info(), 1)});
  const auto prompt_starts = std::find_if(steps.begin() + 1, steps.end(), [](int tokens) { return tokens > 1; });
  EXPECT_GE(prompt_starts - steps.begin(), 6);
}

TEST_P(Media, ARequestThatIsCancelledWhileItIsEncodedHarmsNoOther) {
  EngineOptions options = usual_options();
  options.max_num_batched_tokens = 40;
  const auto engine = start(options);
  Request cancelled = about(engine->info(), 1);
  std::promise<void> ended;
  cancelled.on_update = [&](const Update& update) {
    if (update.finish) ended.set_value();
  };
  Request stream{.prompt = {1, 2}, .sampling = {.max_tokens = 2}};
  stream.on_update = [&, id = RequestId{}](const Update& update) mutable {
    if (update.finish) return engine->cancel(id);
    id = engine->submit(cancelled);
  };
  engine->submit(stream);
  ended.get_future().wait();
  for (const int seed : {2, 1}) {
    const Request request = about(engine->info(), seed);
    EXPECT_TRUE(logits_of(run_request(*engine, request).tokens) ==
                logits_of(run_request(*start(options), request).tokens));
  }
}

TEST_P(Media, ThatDoNotFitTheirPromptAreRefused) {
  const auto engine = start(usual_options());
  const auto expect_refusal = [&](const std::string& words, const std::function<void(PlacedMedium&, Medium&)>& spoil) {
    Request request = about(engine->info(), 1);
    auto media = std::make_shared<PromptMedia>(*request.media);
    auto medium = std::make_shared<Medium>(*media->items.front().medium);
    media->items.front().medium = medium;
    spoil(media->items.front(), *medium);
    request.media = media;
    EXPECT_THAT([&] { engine->check(request); }, ThrowsMessage<Error>(HasSubstr(words)));
  };
  expect_refusal("placeholders for it", [](PlacedMedium& placed, Medium&) { placed.spans.pop_back(); });
  expect_refusal("overlap", [](PlacedMedium& placed, Medium&) { placed.spans.back().first = 30; });
  expect_refusal("end of a prompt", [](PlacedMedium& placed, Medium&) { placed.spans.back().first = INT32_MAX - 3; });
  expect_refusal("numbers", [](PlacedMedium&, Medium& medium) { medium.rows.pop_back(); });
  expect_refusal("blocks of 2 x 2", [](PlacedMedium&, Medium& medium) { --medium.grid.width; });
  expect_refusal("the most is", [](PlacedMedium&, Medium& medium) { medium.grid.width = 1 << 30; });
  expect_refusal("takes no audio", [](PlacedMedium&, Medium& medium) { medium.modality = Modality::audio; });
}

// Between them these have tiles, windows, three axes, DeepStack, a recurrent state and attention both ways.
INSTANTIATE_TEST_SUITE_P(SameBits, Media, testing::Values("Idefics3", "Qwen2_5_VL", "Qwen3VL", "Qwen3_5", "Gemma3"),
                         [](const auto& info) { return std::string(info.param); });

class Sounds : public Media {};

TEST_P(Sounds, BatchedAndThenCached) {
  EngineOptions options = usual_options();
  options.prefix_caching = true;
  const EngineStats stats = expect_same_bits(options, {.rounds = 2, .reply_tokens = 4});
  EXPECT_EQ(stats.encoded_media, 3);
  EXPECT_GE(stats.cache_hit_tokens, 3 * 80);
}

// A sound's tokens are causal, and so may be cut anywhere, even where an image's attend both ways.
TEST_P(Sounds, InChunksThatEndInsideOne) {
  EngineOptions options = usual_options();
  options.max_num_batched_tokens = 23;
  options.max_frame_tokens = 4;
  expect_same_bits(options, {.reply_tokens = 4, .scores_prompt = true});
}

TEST_P(Sounds, Preempted) {
  EngineOptions options = usual_options();
  const EngineInfo info = start(options)->info();
  options.kv_cache_memory_bytes = static_cast<size_t>(pages_needed(info, kContext)) * info.page_bytes;
  EXPECT_GT(expect_same_bits(options, {.reply_tokens = 120}).preemptions, 0);
}

INSTANTIATE_TEST_SUITE_P(SameBits, Sounds, testing::Values("Voxtral", "Qwen3ASR", "Gemma4", "Gemma4Unified"),
                         [](const auto& info) { return std::string(info.param); });

}  // namespace
}  // namespace quire
