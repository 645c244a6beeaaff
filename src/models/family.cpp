#include "models/family.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/checked.h"
#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "models/blocks/settings.h"
#include "program/source.h"

namespace quire {
namespace {

constexpr std::string_view kOtherTowers[] = {
    "visual.",       "vision_tower.", "vision_model.", "multi_modal_projector.",
    "mm_projector.", "embed_vision.", "embed_audio.",  "audio_tower.",
    "talker.",       "token2wav.",    "connector.",    "vision_embedder."};

std::string_view stem_of(std::string_view architecture) {
  for (const std::string_view ending :
       {"ForCausalLM", "ForSequenceClassification", "ForTokenClassification", "ForMaskedLM", "LMHeadModel", "Model"}) {
    if (architecture.ends_with(ending)) return architecture.substr(0, architecture.size() - ending.size());
  }
  return architecture;
}

// Null where the config is of the text model alone.
const Multimodal* find_multimodal(const Config& config, const Family& family) {
  const std::vector<std::string> names = config.texts("architectures");
  const auto found = std::ranges::find_first_of(family.multimodal, names, {}, &Multimodal::architecture);
  if (found == family.multimodal.end()) return nullptr;
  return found->text_type.empty() || found->text_type == config.text("model_type", "") ? &*found : nullptr;
}

// A family's RoPE scaling stands as a whole, and only where the config names no type of its own.
void choose_rope(Json& settings, const Json& defaults) {
  const Json* usual = find_member(defaults, "rope_parameters");
  Json& rope = settings["rope_parameters"];
  const auto is_object = [](const Json& value) { return value.is_object(); };
  if (usual == nullptr || rope.contains("rope_type") || std::any_of(rope.begin(), rope.end(), is_object)) return;
  for (const auto& [key, value] : usual->items()) {
    if (!rope.contains(key)) rope[key] = value;
  }
}

void check_all_used(const Checkpoint& checkpoint, const Family& family, const Config& config, Task task) {
  std::vector<std::string> ignored(family.ignored_tensors.begin(), family.ignored_tensors.end());
  ignored.emplace_back("rotary_emb.inv_freq");
  if (task != Task::generate) ignored.emplace_back("lm_head.");
  if (find_multimodal(config, family) != nullptr)
    ignored.insert(ignored.end(), std::begin(kOtherTowers), std::end(kOtherTowers));
  // Layers that predict further tokens are stored after the last.
  const int64_t first_predicting = count(config, "num_hidden_layers");
  for (int layer = 0; layer < std::min(count(config, "num_nextn_predict_layers"), 16); ++layer) {
    ignored.push_back(fmt::format("model.layers.{}.", first_predicting + layer));
  }

  std::vector<std::string> unused = checkpoint.unused_tensors();
  std::erase_if(unused, [&](const std::string& name) {
    return std::ranges::any_of(ignored, [&](const std::string& part) { return name.find(part) != std::string::npos; });
  });
  if (unused.empty()) return;
  fail("the checkpoint holds {} tensor(s) that {} does not use with this config, such as {}", unused.size(),
       family.architecture, unused.front());
}

// A decoder that was tuned to embed may let each token see those after it too. A window then reaches as far both ways.
void let_tokens_see_ahead(const Config& config, Task task, Program& program) {
  constexpr const char* kGemmasKey = "use_bidirectional_attention";
  const bool by_gemmas_key = has_setting(config, kGemmasKey, "true");
  if (!by_gemmas_key && config.flag("is_causal", true)) return;
  const std::string setting = by_gemmas_key ? fmt::format("{} is true", kGemmasKey) : "is_causal is false";
  if (task == Task::generate) {
    fail("{}: {}, so the model cannot generate text; --convert embed serves it as an embedder", config.origin(),
         setting);
  }
  const auto is_plain = [](const CacheInfo& cache) { return cache.latent_size == 0 && cache.retention.chunk == 0; };
  if (!program.states.empty() || !std::ranges::all_of(program.caches, is_plain)) {
    fail(ErrorKind::unsupported, "{}: {}, which Quire lacks for latent, chunked and recurrent layers", config.origin(),
         setting);
  }
  for (CacheInfo& cache : program.caches) {
    // Gemma's window spans both sides.
    int& window = cache.retention.window;
    if (window > 0) window = checked_add(by_gemmas_key ? window / 2 : window, 1, "the sliding window");
  }
  for (Op& op : program.ops) {
    if (auto* attention = std::get_if<Attention>(&op)) attention->bidirectional = true;
  }
}

// No token or position may lie past the end of its table.
void take_limits_from_tables(const Program& program, RecordedModel& model) {
  for (const Op& op : program.ops) {
    const auto* embed = std::get_if<Embed>(&op);
    if (embed == nullptr) continue;
    const auto rows = static_cast<int>(embed->table->rows());
    if (embed->index == EmbedIndex::token && model.vocabulary == 0) model.vocabulary = rows;
    if (embed->index == EmbedIndex::position) model.context = {rows, rows};
  }
}

void check_all_used(const Checkpoint& checkpoint, const Tower& tower) {
  for (const std::string& name : checkpoint.unused_tensors()) {
    const auto is_under = [&](const std::string& scope) { return name.starts_with(scope + '.'); };
    // SigLIP's pooling head and the tables that transformers once stored play no part.
    const bool is_idle =
        name.find(".head.") != std::string::npos || name.ends_with("position_ids") || name.ends_with("inv_freq");
    if (!is_idle && std::ranges::any_of(tower.scopes, is_under)) {
      fail("the checkpoint holds {}, which the tower does not use with this config", name);
    }
  }
}

// It comes after the text model has taken its tensors. Dummy weights list none at all.
std::vector<Tower> record_towers(Checkpoint& checkpoint, const Multimodal& multimodal, const Config& config,
                                 const Numerics& numerics) {
  if (multimodal.vision == nullptr && multimodal.audio == nullptr) fail("Quire lacks its towers");
  const bool is_dummy =
      !checkpoint.contains("model.embed_tokens.weight") && !checkpoint.contains("embed_tokens.weight");
  if (!is_dummy && std::ranges::none_of(checkpoint.unused_tensors(), is_of_other_tower)) {
    fail("the checkpoint has no tower");
  }
  std::vector<Tower> towers;
  std::optional<Error> obstacle;
  for (const auto& [key, record] :
       {std::pair("vision_config", multimodal.vision), {"audio_config", multimodal.audio}}) {
    if (record == nullptr || !config.has(key)) continue;
    try {
      Tower tower = record_tower(record, checkpoint, config, numerics);
      check_all_used(checkpoint, tower);
      towers.push_back(std::move(tower));
    } catch (const Error& error) {
      if (!obstacle) obstacle = error;
    }
  }
  if (obstacle && towers.empty()) throw Error(*obstacle);
  if (obstacle) {
    log_warning("{}, so the model takes no {}", obstacle->what(),
                towers.front().modalities.front() == Modality::audio ? "images" : "audio");
  }
  if (towers.empty()) fail("{} describes no tower", config.origin());
  return towers;
}

}  // namespace

bool is_of_other_tower(std::string_view name) {
  return std::ranges::any_of(kOtherTowers, [&](std::string_view tower) { return name.find(tower) != name.npos; });
}

const Family& family_of(const Config& config, const Plugins& plugins) {
  const std::vector<std::string> architectures = config.texts("architectures");
  if (architectures.empty()) fail("{}: `architectures` is missing, so the model's family is unknown", config.origin());
  std::vector<const Family*> candidates = plugins.families;
  for (const Family& family : families()) candidates.push_back(&family);
  std::vector<std::string_view> known;
  for (const Family* candidate : candidates) {
    const Family& family = *candidate;
    const auto is_named = [&](std::string_view stem) { return std::ranges::count(architectures, stem, stem_of) > 0; };
    if (is_named(stem_of(family.architecture)) || std::ranges::any_of(family.other_stems, is_named) ||
        find_multimodal(config, family) != nullptr)
      return family;
    known.push_back(family.architecture);
  }
  fail(ErrorKind::unsupported, "{}: the architecture {} is not supported; Quire has {}", config.origin(),
       fmt::join(architectures, ", "), fmt::join(known, ", "));
}

const Family& family_of(const Checkpoint& checkpoint) { return family_of(checkpoint.config(), checkpoint.plugins()); }

Config with_defaults(const Config& config, const Family& family) {
  const Multimodal* multimodal = find_multimodal(config, family);
  Json defaults = parse_json(family.defaults, family.architecture);
  if (multimodal != nullptr) defaults.update(parse_json(multimodal->defaults, multimodal->architecture));
  auto settings = std::make_shared<Json>(defaults);
  settings->update(config.json());
  choose_rope(*settings, defaults);
  if (multimodal != nullptr) settings->update(parse_json(multimodal->fixed, multimodal->architecture));
  return {std::move(settings), config.origin()};
}

void check_supported(Checkpoint& without_weights) {
  const Family& family = family_of(without_weights);
  Builder builder(without_weights, {.task = Task::embed});  // The one task that every family has.
  try {
    family.record(builder, with_defaults(without_weights.config(), family));
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::unsupported) throw;  // Any other fault may be for want of the weights.
  }
}

RecordedModel record_model(Checkpoint& checkpoint, const Numerics& numerics, bool with_towers) {
  const Family& family = family_of(checkpoint);
  const Config config = with_defaults(checkpoint.config(), family);
  Builder builder(checkpoint, numerics);
  const auto record_text = [&](Builder& into) {
    const Value output = family.record(into, config);
    if (!family.is_encoder) let_tokens_see_ahead(config, numerics.task, into.program());
    return output;
  };
  const Value output = record_text(builder);
  RecordedModel model;
  model.architecture = family.architecture;
  model.context = context_lengths(config, config.size(family.context_key));
  take_limits_from_tables(builder.program(), model);  // While the tables are whole.
  model.program = builder.finish(output);
  if (family.record_encoder != nullptr) {
    model.program = with_encoder(std::move(model.program), builder, [&] { family.record_encoder(builder, config); });
  }
  check_all_used(checkpoint, family, config, numerics.task);

  const Multimodal* multimodal = find_multimodal(config, family);
  if (multimodal == nullptr || !with_towers) return model;
  try {
    model.towers = record_towers(checkpoint, *multimodal, config, numerics);
  } catch (const Error& error) {
    log_warning("{} is multimodal, but {}; Quire runs its text model alone, and refuses images and audio",
                multimodal->architecture, error.what());
    return model;
  }
  Numerics fed = numerics;
  fed.media = model.towers.front().inputs;
  Builder with_media(checkpoint, fed);
  model.without_towers = std::exchange(model.program, with_media.finish(record_text(with_media)));
  return model;
}

}  // namespace quire
