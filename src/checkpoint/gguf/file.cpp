#include "checkpoint/gguf/file.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "base/checked.h"
#include "base/json.h"
#include "checkpoint/config/config.h"
#include "checkpoint/gguf/types.h"
#include "checkpoint/model_files.h"

namespace quire::gguf {
namespace {

namespace fs = std::filesystem;

enum class ValueType : uint32_t { u8, i8, u16, i16, u32, i32, f32, boolean, string, array, u64, i64, f64 };

class HeaderReader {
 public:
  explicit HeaderReader(const WeightsFile& file) : bytes_(file.bytes()), path_(file.path().string()) {}

  size_t position() const { return position_; }
  const std::string& path() const { return path_; }

  template <typename T>
  T number() {
    return load_unaligned<T>(take(sizeof(T)));
  }

  std::string string() {
    const auto size = number<uint64_t>();
    return {reinterpret_cast<const char*>(take(size)), size};
  }

  // A count of things that each take at least `least_bytes` of the file.
  size_t count(std::string_view things, size_t least_bytes) {
    // In memory a value takes more room than in the file, so a large file alone is too loose a bound.
    constexpr uint64_t kMostThings = uint64_t{1} << 25;
    const auto claimed = number<uint64_t>();
    if (claimed > (bytes_.size() - position_) / least_bytes || claimed > kMostThings - things_) {
      fail("{} is truncated or corrupt: it claims {} {} in a file of {} bytes", path_, claimed, things, bytes_.size());
    }
    things_ += claimed;
    return claimed;
  }

  Json value(ValueType type, const std::string& key, int depth = 0) {
    switch (type) {
      case ValueType::u8:
        return number<uint8_t>();
      case ValueType::i8:
        return number<int8_t>();
      case ValueType::u16:
        return number<uint16_t>();
      case ValueType::i16:
        return number<int16_t>();
      case ValueType::u32:
        return number<uint32_t>();
      case ValueType::i32:
        return number<int32_t>();
      case ValueType::u64:
        return number<uint64_t>();
      case ValueType::i64:
        return number<int64_t>();
      case ValueType::f32:
        return number<float>();
      case ValueType::f64:
        return number<double>();
      case ValueType::boolean:
        return number<uint8_t>() != 0;
      case ValueType::string:
        return string();
      case ValueType::array:
        return array(key, depth);
    }
    fail("{}: the key '{:.200}' has the unknown value type {}", path_, key, static_cast<uint32_t>(type));
  }

 private:
  Json array(const std::string& key, int depth) {
    constexpr int kDeepest = 8;
    if (depth == kDeepest) fail("{}: the key '{:.200}' nests arrays more than {} deep", path_, key, kDeepest);
    const auto type = number<ValueType>();
    Json::array_t items(count("array items", 1));
    for (Json& item : items) item = value(type, key, depth + 1);
    return items;
  }

  const std::byte* take(uint64_t size) {
    if (size > bytes_.size() - position_) fail("{} is truncated: it ends inside its header", path_);
    position_ += size;
    return bytes_.data() + position_ - size;
  }

  std::span<const std::byte> bytes_;
  std::string path_;
  size_t position_ = 0;
  uint64_t things_ = 0;
};

void read_preamble(HeaderReader& reader) {
  if (reader.number<uint32_t>() != load_unaligned<uint32_t>("GGUF")) {
    fail("{} is not a GGUF file: it does not start with 'GGUF'", reader.path());
  }
  const auto version = reader.number<uint32_t>();
  if (version == 2 || version == 3) return;
  if (version != 0 && (version & 0xFFFFFF) == 0) {
    fail(ErrorKind::unsupported, "{} is a big-endian GGUF file", reader.path());
  }
  fail(ErrorKind::unsupported, "{} has GGUF version {}; Quire reads versions 2 and 3", reader.path(), version);
}

std::shared_ptr<const Json> read_metadata(HeaderReader& reader, size_t count) {
  std::vector<std::pair<std::string, Json>> entries;
  std::unordered_set<std::string> keys;
  for (size_t i = 0; i < count; ++i) {
    std::string key = reader.string();
    if (!keys.insert(key).second) fail("{} has the key '{:.200}' twice", reader.path(), key);
    Json value = reader.value(reader.number<ValueType>(), key);
    entries.emplace_back(std::move(key), std::move(value));
  }
  // Growing an ordered object would copy the vocabulary, and inserting into one searches it.
  Json::object_t object;
  object.reserve(entries.size());
  for (auto& [key, value] : entries) object.emplace_back(std::move(key), std::move(value));
  return std::make_shared<Json>(std::move(object));
}

struct Extent {
  uint64_t offset;
  uint64_t size;
};

Extent read_tensor_info(HeaderReader& reader, StoredTensor& tensor) {
  constexpr uint32_t kMostDimensions = 4;
  tensor.name = reader.string();
  const auto dimensions = reader.number<uint32_t>();
  if (dimensions == 0 || dimensions > kMostDimensions) fail("{} has {} dimensions", tensor.describe(), dimensions);
  for (uint32_t i = 0; i < dimensions; ++i) {
    const auto extent = reader.number<int64_t>();
    if (extent <= 0) fail("{} has a dimension of {}", tensor.describe(), extent);
    tensor.shape.insert(tensor.shape.begin(), extent);
  }
  const auto id = reader.number<uint32_t>();
  constexpr uint32_t kI32 = 26;
  constexpr uint32_t kI64 = 27;
  if ((id == kI64 && tensor.name == "d2t") || (id == kI32 && tensor.name.ends_with(".ffn_gate_tid2eid.weight"))) {
    tensor.type = id == kI64 ? "I64" : "I32";
    const auto size = checked_mul<uint64_t>(tensor.count(), id == kI64 ? sizeof(int64_t) : sizeof(int32_t),
                                            "the size of " + tensor.describe());
    return {reader.number<uint64_t>(), size};
  }
  const Type* type = find_type(id);
  if (type == nullptr) {
    fail(ErrorKind::unsupported, "{} has the type {}, which Quire does not support", tensor.describe(),
         unsupported_type_name(id));
  }
  tensor.type = type->encoding.name;
  if (tensor.shape.back() % type->block_columns() != 0) {
    fail("{} has rows of {}, which {}'s blocks of {} do not divide", tensor.describe(), tensor.shape.back(),
         tensor.type, type->block_columns());
  }
  const auto size = checked_mul<uint64_t>(tensor.count() / type->block_columns(), type->block_bytes,
                                          "the size of " + tensor.describe());
  return {reader.number<uint64_t>(), size};
}

Contents read_one_file(const fs::path& path, bool with_data) {
  const auto file = std::make_shared<const WeightsFile>(path);
  HeaderReader reader(*file);
  read_preamble(reader);
  const size_t tensor_count = reader.count("tensors", 32);
  Contents contents{read_metadata(reader, reader.count("keys", 13))};
  const auto alignment = static_cast<size_t>(Config(contents.metadata, path.string()).size("general.alignment", 32));
  if (!std::has_single_bit(alignment)) fail("{}: 'general.alignment' is {}, no power of two", path.string(), alignment);
  std::vector<Extent> extents;
  for (size_t i = 0; i < tensor_count; ++i) {
    extents.push_back(read_tensor_info(reader, contents.tensors.emplace_back(StoredTensor{.file = file})));
  }
  file->release(file->bytes().first(reader.position()));
  if (!with_data) return contents;
  const auto data = file->bytes().subspan(std::min(round_up(reader.position(), alignment), file->bytes().size()));
  for (size_t i = 0; i < tensor_count; ++i) {
    const auto [offset, size] = extents[i];
    StoredTensor& tensor = contents.tensors[i];
    if (offset % alignment != 0) fail("{} has the offset {}, no multiple of {}", tensor.describe(), offset, alignment);
    if (offset > data.size() || size > data.size() - offset) {
      fail("{} is truncated: tensor {:.200} needs {} bytes at offset {}, but the file has {} bytes of data",
           path.string(), tensor.name, size, offset, data.size());
    }
    tensor.bytes = data.subspan(offset, size);
  }
  return contents;
}

void check_shard(const Config& shard, size_t index, size_t count) {
  // An unsplit file may have no split keys, or a count of 0.
  const double stated_count = std::max(shard.number("split.count", 1), 1.0);
  const double stated_index = shard.number("split.no", 0);
  if (stated_count == static_cast<double>(count) && stated_index == static_cast<double>(index)) return;
  fail("{} is shard {} of {} by its metadata, but {} of {} by its name; shards are named NAME-00001-of-00002.gguf",
       shard.origin(), stated_index + 1, stated_count, index + 1, count);
}

}  // namespace

Contents read_shard_header(const fs::path& path) { return read_one_file(path, false); }

Contents read_model(const fs::path& path, bool with_data) {
  const std::vector<std::string> paths = gguf_shards(path.string());
  Contents model;
  std::vector<Config> shards;
  for (size_t i = 0; i < paths.size(); ++i) {
    if (!fs::exists(paths[i])) {
      fail(ErrorKind::not_found, "{} is missing: it is shard {} of {}", paths[i], i + 1, paths.size());
    }
    Contents shard = read_one_file(paths[i], with_data);
    check_shard(shards.emplace_back(shard.metadata, paths[i]), i, paths.size());
    if (i == 0) model.metadata = shard.metadata;
    std::move(shard.tensors.begin(), shard.tensors.end(), std::back_inserter(model.tensors));
  }
  const auto found = static_cast<double>(model.tensors.size());
  for (const Config& shard : shards) {
    if (const double stated = shard.number("split.tensors.count", found); stated != found) {
      fail("{}: 'split.tensors.count' is {}, but the shards hold {} tensors", shard.origin(), stated, found);
    }
  }
  return model;
}

}  // namespace quire::gguf
