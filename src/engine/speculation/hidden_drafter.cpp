#include "engine/speculation/hidden_drafter.h"

#include <algorithm>

#include "base/error.h"
#include "base/sha256.h"
#include "engine/load/loaded_model.h"
#include "engine/load/model_setup.h"
#include "engine/speculation/staged_drafter.h"
#include "program/entry_points.h"

namespace quire {
namespace {

// What launching a pass and waiting for its picks takes, as a share of a plain step.
constexpr double kPassCost = 0.02;
// A CPU multiplies about this many rows in the time that it takes to read the weights.
constexpr double kFreeHostRows = 4;

double bytes_of(const Tensor& tensor) {
  return static_cast<double>(packed_bytes(tensor.encoding(), tensor.rows(), tensor.columns()));
}

// The weights that one token reads, which is what a pass over a few takes.
double bytes_read(const Program& program, std::string_view entry) {
  const EntryPoint& ops = program.entries[static_cast<size_t>(find_entry_point(program, entry))];
  double bytes = 0;
  for (const Op& op : std::span(program.ops).subspan(ops.first_op, ops.end_op - ops.first_op)) {
    if (const auto* linear = std::get_if<Linear>(&op)) {
      for (const TensorPtr& weight : linear->weights) bytes += bytes_of(*weight);
    } else if (const auto* experts = std::get_if<Experts>(&op)) {
      const Experts::Expert& one = experts->experts.front();
      const int chosen = program.value(experts->routes).width / 2;
      bytes += chosen * ((one.gate ? bytes_of(*one.gate) : 0) + bytes_of(*one.up) + bytes_of(*one.down));
    }
  }
  return bytes;
}

// Its weights, working space and keys are in the target's plan.
class HiddenDrafterLoader final : public DrafterLoader {
 public:
  HiddenDrafterLoader(Checkpoint& target, const SpeculationOptions& options)
      : method_(options.method),
        asked_(options.max_drafts),
        own_(method_ == DraftMethod::mtp && options.model.empty() ? nullptr : open_drafter(options)),
        checkpoint_(own_ ? *own_ : target) {}

  void extend(Program& target, const Numerics& numerics) override {
    auto* append = append_mtp;
    if (method_ == DraftMethod::eagle3) append = append_eagle3;
    if (method_ == DraftMethod::dflash) append = append_dflash;
    recorded_ = append(target, checkpoint_, numerics);
    description_ = to_hex(Sha256().update(describe(target)).finish());
    drafts_ = asked_.value_or(std::min(recorded_.usual_drafts, kMaxDrafts));
    if (drafts_ > recorded_.most_drafts) {
      fail("num_speculative_tokens is {}, but the drafter's block has room for {}", drafts_, recorded_.most_drafts);
    }
  }

  DrafterNeeds plan(const ModelSetup& target, const EngineOptions& /*options*/, const Backend& backend) override {
    const Program& program = target.recorded.program;
    const double pass = bytes_read(program, kDraftEntry) / bytes_read(program, kModelEntry);
    if (!recorded_.is_block) return {.max_drafts = drafts_, .token_cost = pass + kPassCost};
    const double reads = backend.device->info().is_accelerator ? 1 : std::max(1.0, (drafts_ + 1) / kFreeHostRows);
    return {.max_drafts = drafts_, .lookahead = drafts_, .fixed_cost = pass * reads + kPassCost};
  }

  std::unique_ptr<Drafter> load(const ModelSetup& target, LoadedModel& loaded) override {
    return std::make_unique<StagedDrafter>(*loaded.executable, target.recorded.program, target.info, recorded_,
                                           drafts_);
  }

  std::string identity() const override {
    return fmt::format("{} {} {}", name_of(method_), own_ ? own_->weights_digest() : "", description_);
  }

 private:
  DraftMethod method_;
  std::optional<int> asked_;
  std::shared_ptr<Checkpoint> own_;
  Checkpoint& checkpoint_;
  RecordedDrafter recorded_;
  std::string description_;
  int drafts_ = 0;
};

}  // namespace

std::unique_ptr<DrafterLoader> hidden_drafter_loader(Checkpoint& target, const EngineOptions& options) {
  const SpeculationOptions& speculation = options.speculation.value();
  if (options.backend.parallel.size() > 1) {
    fail(ErrorKind::unsupported, "the method {} does not work with tensor or pipeline parallelism",
         name_of(speculation.method));
  }
  return std::make_unique<HiddenDrafterLoader>(target, speculation);
}

}  // namespace quire
