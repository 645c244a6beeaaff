#include "engine/loaded_model.h"

#include <future>

#include "base/log.h"
#include "base/sha256.h"
#include "engine/followers.h"
#include "engine/model_plan.h"

namespace quire {
namespace {

// Raise it with any change that moves a bit of any result.
constexpr int kNumericsVersion = 2;

std::string fingerprint_of(const ModelPlan& plan, const std::string& weights_digest, const DeviceInfo& device) {
  const Digest digest =
      Sha256()
          .update(fmt::format("{}\n{}\n{}\n", plan.recorded.architecture, weights_digest, device.numerics))
          .update(plan.description)
          .finish();
  return fmt::format("quire-n{}-{}", kNumericsVersion, to_hex(std::span(digest).first(12)));
}

}  // namespace

LoadedModel load_model(Checkpoint& checkpoint, const EngineOptions& options) {
  LoadedModel model;  // Not a designated initialiser: g++ 12 destroys the earlier members twice if that throws.
  call_followers(options);
  model.backend = open_backend(options.backend);
  ModelPlan plan = plan_model(checkpoint, options, model.backend);
  fit_memory(plan, options, *model.backend.device);
  for (const std::string& line : describe(plan)) log_info("{}", line);
  for (const KernelChoice& choice : plan.needs.kernels) {
    log_info("kernel: {} -> {}{}", choice.op, choice.kernel, choice.note.empty() ? "" : " (" + choice.note + ")");
  }
  log_speculation(plan, options);

  EngineInfo& info = model.info = plan.info;
  model.outlets = open_cache_outlets(info, options, *model.backend.device);
  const std::shared_future<std::string> digest =
      std::async(std::launch::async, [&] { return checkpoint.weights_digest(); });
  model.cache = model.backend.device->allocate(static_cast<size_t>(info.pages) * info.page_bytes);
  model.executable = model.backend.compiler->compile(plan.recorded.program, plan.limits, *model.cache);
  compare_weights(options, digest.get());
  load_drafter(plan, options, model);
  info.fingerprint = fingerprint_of(plan, digest.get(), model.backend.device->info());
  identify_cache(fmt::format("{}\n{}\n{}", plan.recorded.architecture, digest.get(), plan.description),
                 model.backend.device->info(), info, model.outlets);
  log_info("system_fingerprint: {}", info.fingerprint);
  return model;
}

}  // namespace quire
