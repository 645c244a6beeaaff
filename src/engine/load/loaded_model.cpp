#include "engine/load/loaded_model.h"

#include <future>

#include "base/log.h"
#include "base/sha256.h"
#include "engine/load/followers.h"
#include "engine/load/model_setup.h"

namespace quire {
namespace {

// Raise it with any change that moves a bit of any result.
constexpr int kNumericsVersion = 4;

std::string fingerprint_of(const ModelSetup& setup, const std::string& weights_digest, const DeviceInfo& device) {
  const Digest digest =
      Sha256()
          .update(fmt::format("{}\n{}\n{}\n", setup.recorded.architecture, weights_digest, device.numerics))
          .update(setup.description)
          .update(setup.media.description)
          .finish();
  return fmt::format("quire-n{}-{}", kNumericsVersion, to_hex(std::span(digest).first(12)));
}

// A kernel that works in chunks lays out a recurrent state in a way of its own, even in as many pages.
std::string state_layouts(const ModelSetup& setup) {
  std::string names;
  for (const KernelChoice& choice : setup.needs.kernels) {
    if (choice.kernel.starts_with("chunked_")) names += "\n" + choice.kernel;
  }
  return names;
}

}  // namespace

LoadedModel load_model(Checkpoint& checkpoint, const EngineOptions& options) {
  LoadedModel model;  // Not a designated initialiser: g++ 12 destroys the earlier members twice if that throws.
  call_followers(options);
  model.backend = open_backend(options.backend);
  ModelSetup setup = set_up_model(checkpoint, options, model.backend);
  fit_memory(setup, options, *model.backend.device);
  for (const std::string& line : describe(setup)) log_info("{}", line);
  for (const KernelChoice& choice : setup.needs.kernels) {
    log_info("kernel: {} -> {}{}", choice.op, choice.kernel, choice.note.empty() ? "" : " (" + choice.note + ")");
  }
  for (const TowerPlan& plan : setup.media.towers) {
    for (const KernelChoice& choice : plan.needs.kernels)
      log_info("tower's kernel: {} -> {}", choice.op, choice.kernel);
  }
  log_speculation(setup, options);

  EngineInfo& info = model.info = setup.info;
  model.external = open_external_cache(info, options, *model.backend.device);
  const std::shared_future<std::string> digest =
      std::async(std::launch::async, [&] { return checkpoint.weights_digest(); });
  model.cache = model.backend.device->allocate(static_cast<size_t>(info.pages) * info.page_bytes);
  model.executable = model.backend.compiler->compile(setup.recorded.program, setup.limits, *model.cache);
  compare_weights(options, digest.get());
  load_drafter(setup, options, model);
  if (!setup.media.towers.empty()) model.encoders = std::make_unique<Encoders>(setup.media, model.backend);
  info.fingerprint = fingerprint_of(setup, digest.get(), model.backend.device->info());
  identify_cache(
      fmt::format("{}\n{}\n{}{}", setup.recorded.architecture, digest.get(), setup.description, state_layouts(setup)),
      model.backend.device->info(), info, model.external);
  return model;
}

}  // namespace quire
