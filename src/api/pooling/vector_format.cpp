#include "api/pooling/vector_format.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "api/pooling/pooling_job.h"
#include "base/base64.h"

namespace quire::api {
namespace {

// The start of a vector is a good vector only where the model was trained for that.
int read_dimensions(const ServedModel& model, const Field& field) {
  const int width = model.pooling().width;
  if (!field) return width;
  if (model.info().task != Task::embed)
    reject(field.path(), "is not supported: this model gives a score for each label");
  const PoolingSettings& settings = model.pooling();
  if (!settings.is_matryoshka) {
    reject(field.path(),
           "is not supported: {} is not marked as a Matryoshka model, whose vectors may be shortened. Leave it out or, "
           "if the model is one, "
           "serve it with --hf-overrides '{{\"is_matryoshka\": true}}'",
           model.name());
  }
  const int dimensions = field.integer(1, width).value_or(width);
  const std::vector<int64_t>& trained = settings.matryoshka_dimensions;
  if (!trained.empty() && std::ranges::count(trained, dimensions) == 0) {
    field.mismatch(fmt::format("one of the model's matryoshka_dimensions ({})", fmt::join(trained, ", ")));
  }
  return dimensions;
}

}  // namespace

VectorFormat::VectorFormat(const ServedModel& model, Body& body, const Field& dimensions)
    : width(static_cast<size_t>(model.pooling().width)),
      kept(static_cast<size_t>(read_dimensions(model, dimensions))),
      activation(read_activation(model, body)) {}

std::vector<float> VectorFormat::apply(std::vector<float>& numbers) const {
  std::vector<float> starts;
  for (size_t begin = 0; begin < numbers.size(); begin += width) {
    const std::span row(numbers.data() + begin, kept);
    activate(activation, row);
    starts.insert(starts.end(), row.begin(), row.end());
  }
  return starts;
}

std::string to_base64(std::span<const float> numbers) {
  static_assert(std::endian::native == std::endian::little);
  return quire::to_base64(std::as_bytes(numbers));
}

}  // namespace quire::api
