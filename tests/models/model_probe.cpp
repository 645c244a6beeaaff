// Records the model in each call's "folder" with dummy weights, and says what its config came to.

#include <iostream>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "base/sha256.h"
#include "models/family.h"
#include "models/pooling.h"

namespace quire {
namespace {

Json record(const std::string& folder) {
  const auto checkpoint = open_checkpoint({.model = folder, .dummy_weights = true});
  const RecordedModel model = record_model(*checkpoint, {.task = task_of(*checkpoint)});
  const Program& program = model.program;
  Json attention = Json::array();
  Json rotations = Json::array();
  Json routes = Json::array();
  std::set<float> epsilons;
  for (const Op& op : program.ops) {
    if (const auto* norm = std::get_if<Norm>(&op)) epsilons.insert(norm->epsilon);
    if (const auto* turn = std::get_if<Rotations>(&op)) {
      rotations.push_back({{"frequencies", turn->frequencies}, {"scale", turn->scale}});
    }
    if (const auto* route = std::get_if<Route>(&op)) {
      routes.push_back({{"experts", program.value(route->logits).width},
                        {"chosen", program.value(route->out).width / 2},
                        {"normalise", route->normalise},
                        {"scale", route->scale}});
    }
    if (const auto* mixer = std::get_if<SparseMixer>(&op)) {
      routes.push_back({{"experts", program.value(mixer->logits).width},
                        {"chosen", program.value(mixer->out).width / 2},
                        {"normalise", true},
                        {"scale", 1}});
    }
    if (const auto* layer = std::get_if<Attention>(&op)) {
      const CacheInfo& cache = program.caches[layer->cache];
      attention.push_back({{"group", layer->heads / cache.kv_heads},
                           {"head_size", cache.head_size},
                           {"is_latent", cache.latent_size > 0},
                           {"reach", cache.retention.window + cache.retention.chunk},
                           {"scale", layer->scale},
                           {"cap", layer->soft_cap}});
    }
    if (const auto* layer = std::get_if<SparseAttention>(&op)) {
      const CacheInfo& cache = program.caches[layer->either_cache()];
      attention.push_back({{"group", layer->heads / cache.kv_heads},
                           {"head_size", cache.head_size},
                           {"is_latent", cache.latent_size > 0},
                           {"reach", layer->window_cache < 0 ? 0 : program.cache(layer->window_cache).retention.window},
                           {"scale", layer->scale},
                           {"cap", 0}});
    }
  }
  return {{"program", to_hex(Sha256().update(describe(program)).finish())},
          {"context", model.context.longest},
          {"attention", attention},
          {"rotations", rotations},
          {"routes", routes},
          {"epsilons", epsilons}};
}

}  // namespace
}  // namespace quire

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    quire::Json reply;
    try {
      reply["result"] = quire::record(quire::parse_json(line, "the call")["folder"]);
    } catch (const quire::Error& error) {
      reply["error"] = error.what();
    }
    std::cout << quire::dump_json(reply) << '\n' << std::flush;
  }
}
