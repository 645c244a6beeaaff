#include "checkpoint/tensors/store.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/checked.h"

namespace quire {
namespace {

template <typename Integer>
std::vector<float> ids_as_floats(std::span<const std::byte> bytes) {
  std::vector<float> ids(bytes.size() / sizeof(Integer));
  for (size_t i = 0; i < ids.size(); ++i)
    ids[i] = static_cast<float>(load_unaligned<Integer>(&bytes[i * sizeof(Integer)]));
  return ids;
}

}  // namespace

std::string file_identity(const std::filesystem::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return {};
  return fmt::format("{}-{}-{}-{}.{}-{}.{}", status.st_dev, status.st_ino, status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

WeightsFile::WeightsFile(const std::filesystem::path& path) : identity_(file_identity(path)), mapped_(path) {
  const std::string_view text(reinterpret_cast<const char*>(bytes().data()), bytes().size());
  if (text.starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not the weights; fetch them with `git lfs pull`", path.string());
  }
}

void WeightsFile::release(std::span<const std::byte> range) const {
  // One fault maps at most a huge page's worth of the file.
  constexpr size_t kReach = size_t{2} << 20;
  if (range.empty()) return;
  const auto offset = static_cast<size_t>(range.data() - bytes().data());
  const size_t begin = offset - std::min(offset, kReach);
  const size_t end = std::min(offset + range.size() + kReach, bytes().size());
  MappedFile::release(bytes().subspan(begin, end - begin));
}

std::optional<DType> StoredTensor::float_type() const {
  for (const DType candidate : {DType::f32, DType::f16, DType::bf16}) {
    if (type == dense_encoding(candidate).name) return candidate;
  }
  return std::nullopt;
}

int64_t StoredTensor::count() const {
  int64_t product = 1;
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(product, extent, &product)) {
      fail("{} has the shape [{}], whose size overflows", describe(), fmt::join(shape, ", "));
    }
  }
  return product;
}

std::string StoredTensor::describe() const { return fmt::format("tensor {:.200} in {}", name, file->path().string()); }

void StoredTensor::expect_shape(const Shape& wanted) const {
  if (shape == wanted) return;
  fail("{} has the shape [{}], but the config implies [{}]", describe(), fmt::join(shape, ", "),
       fmt::join(wanted, ", "));
}

void StoredTensor::expect_count(int64_t wanted) const {
  if (count() != wanted) expect_shape({wanted});
}

void StoredTensor::expect_type(std::string_view wanted) const {
  if (type != wanted) fail("{} has the type {}, but the config implies {}", describe(), type, wanted);
}

std::vector<float> StoredTensor::floats() const {
  // A drafter's map of token ids, or each token's experts. Those of any model are exact in a float.
  if (name.ends_with("d2t") || name.find("tid2eid") != std::string::npos) {
    if (type == "I64") return ids_as_floats<int64_t>(bytes);
    if (type == "I32") return ids_as_floats<int32_t>(bytes);
  }
  const std::optional<DType> element = float_type();
  if (!element) fail(ErrorKind::unsupported, "{} has the type {}, not F32, F16 or BF16", describe(), type);
  std::vector<float> values(bytes.size() / size_of(*element));
  widen(*element, bytes.data(), values.size(), values.data());
  release();
  return values;
}

StoredTensor StoredTensor::item(int64_t index) const {
  if (shape.empty() || index >= shape.front()) {
    fail("{} has the shape [{}], but the config implies a stack of more than {}", describe(), fmt::join(shape, ", "),
         index);
  }
  const size_t size = bytes.size() / shape.front();
  return {fmt::format("{}[{}]", name, index), type, Shape(shape.begin() + 1, shape.end()),
          bytes.subspan(index * size, size), file};
}

void StoredTensor::release() const { file->release(bytes); }

void TensorStore::add(const std::string& name, StoredTensor tensor) {
  if (const StoredTensor* other = find(name)) fail("{} repeats {}", tensor.describe(), other->describe());
  tensors_.emplace(name, std::move(tensor));
}

const StoredTensor* TensorStore::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found != tensors_.end() ? &found->second : nullptr;
}

const StoredTensor* TensorStore::take_if_present(const std::string& name) {
  const StoredTensor* tensor = find(name);
  if (tensor != nullptr) consumed_.insert(name);
  return tensor;
}

const StoredTensor& TensorStore::take(const std::string& name) {
  const StoredTensor* tensor = take_if_present(name);
  if (tensor == nullptr) fail("tensor {} is missing from {}", name, origin_);
  return *tensor;
}

std::vector<std::string> TensorStore::unused() const {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors_) {
    if (!consumed_.contains(name)) names.push_back(name);
  }
  return names;
}

std::string TensorStore::dominant_type() const {
  std::map<std::string, double> counts;
  for (const auto& [name, tensor] : tensors_) {
    if (name.find("tid2eid") == std::string::npos) counts[tensor.type] += static_cast<double>(tensor.count());
  }
  counts.erase("I64");  // Ids, not weights.
  const auto most =
      std::max_element(counts.begin(), counts.end(), [](const auto& a, const auto& b) { return a.second < b.second; });
  return most != counts.end() ? most->first : std::string();
}

std::vector<std::shared_ptr<const WeightsFile>> TensorStore::files() const {
  std::map<std::string, std::shared_ptr<const WeightsFile>> by_path;
  for (const auto& [name, tensor] : tensors_) by_path[tensor.file->path().string()] = tensor.file;
  std::vector<std::shared_ptr<const WeightsFile>> files;
  files.reserve(by_path.size());
  for (const auto& [path, file] : by_path) files.push_back(file);
  return files;
}

// Dropping just the given rows would not do: reading the next ones maps their neighbours again, and some layouts
// spread a row over the whole tensor. So the whole tensor is dropped after every few megabytes, and after its last row.
void MappedTensor::release(int64_t /*first_row*/, int64_t rows) const {
  constexpr size_t kBytesBetweenDrops = size_t{8} << 20;
  const auto interval = static_cast<int64_t>(kBytesBetweenDrops / packed_bytes(encoding(), 1, columns())) + 1;
  if (rows != this->rows()) {
    const int64_t before = released_rows_.fetch_add(rows);
    const int64_t after = before + rows;
    if (before / interval == after / interval && before / this->rows() == after / this->rows()) return;
  }
  for (const StoredTensor& part : parts_) part.release();
}

}  // namespace quire
