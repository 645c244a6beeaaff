#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "base/checked.h"
#include "program/adapters.h"

namespace quire {
namespace {

constexpr size_t kAlignment = 256;

size_t entries_bytes(size_t sites) { return round_up(sites * sizeof(AdapterEntry), kAlignment); }
size_t stride_of(int width) { return static_cast<size_t>(adapter_stride(width)); }

AdapterEntry entry_at(std::span<const std::byte> image, size_t site) {
  AdapterEntry entry;
  std::memcpy(&entry, &image[site * sizeof entry], sizeof entry);
  return entry;
}

void set_entry(std::span<std::byte> image, size_t site, const AdapterEntry& entry) {
  std::memcpy(&image[site * sizeof entry], &entry, sizeof entry);
}

size_t module_row(const AdapterSite& site, size_t output) {
  return site.rows.empty() ? output : static_cast<size_t>(site.rows[output]);
}

// By name, which is an order that every rank knows.
std::map<std::string_view, const AdapterSite*> modules_of(const AdapterSpace& space) {
  std::map<std::string_view, const AdapterSite*> modules;
  for (const AdapterSite& site : space.sites) modules.emplace(site.module, &site);
  return modules;
}

}  // namespace

size_t slot_bytes_of(const AdapterSpace& space) {
  size_t numbers = 0;
  size_t outputs = 0;
  for (const AdapterSite& site : space.sites) {
    numbers += stride_of(site.inputs()) + stride_of(site.width());
    outputs += stride_of(site.width());
  }
  const size_t matrices = numbers * static_cast<size_t>(space.max_rank) * size_of(space.type);
  return round_up(entries_bytes(space.sites.size()) + matrices + 2 * outputs * sizeof(float), kAlignment);
}

AdapterImage::AdapterImage(const AdapterSpace& space) : space_(space), bytes_(entries_bytes(space.sites.size())) {}

bool AdapterImage::add(int site, const LowRank& matrices) {
  const AdapterSite& place = space_.sites[static_cast<size_t>(site)];
  const auto rank = static_cast<size_t>(matrices.rank);
  AdapterEntry entry{.rank = static_cast<int16_t>(rank),
                     .has_gains = static_cast<int16_t>(!matrices.gains.empty()),
                     .scale = matrices.scale,
                     .a = bytes_.size()};
  bool finite = std::isfinite(matrices.scale);
  for (size_t r = 0; r < rank; ++r) {
    const size_t first = r * static_cast<size_t>(place.columns) + static_cast<size_t>(place.first_column);
    finite &= append_numbers(std::span(matrices.a).subspan(first, static_cast<size_t>(place.inputs())), space_.type);
  }
  entry.b = bytes_.size();
  std::vector<float> row(static_cast<size_t>(place.width()));
  for (size_t r = 0; r < rank; ++r) {
    for (size_t i = 0; i < row.size(); ++i) row[i] = matrices.b[module_row(place, i) * rank + r];
    finite &= append_numbers(row, space_.type);
  }
  if (entry.has_gains != 0) finite &= append_gains(place, matrices.gains);
  set_entry(bytes_, static_cast<size_t>(site), entry);
  return finite;
}

void AdapterImage::add_part(int site, std::span<const std::byte> whole, size_t index) {
  const AdapterSite& place = space_.sites[static_cast<size_t>(site)];
  const AdapterEntry from = entry_at(whole, index);
  const auto rank = static_cast<size_t>(from.rank);
  const size_t size = size_of(space_.type);
  AdapterEntry entry = from;
  entry.a = bytes_.size();
  for (size_t r = 0; r < rank; ++r) {
    const size_t first = r * stride_of(place.columns) + static_cast<size_t>(place.first_column);
    std::ranges::copy(whole.subspan(from.a + first * size, static_cast<size_t>(place.inputs()) * size),
                      append_row(place.inputs(), size));
  }
  entry.b = bytes_.size();
  for (size_t r = 0; r < rank; ++r) {
    const std::byte* row = &whole[from.b + r * stride_of(place.module_rows) * size];
    std::byte* to = append_row(place.width(), size);
    for (size_t i = 0; i < static_cast<size_t>(place.width()); ++i) {
      std::memcpy(to + i * size, row + module_row(place, i) * size, size);
    }
  }
  if (entry.has_gains != 0) {
    std::vector<float> gains(static_cast<size_t>(place.module_rows));
    widen(DType::f32, &whole[from.gains(place.module_rows, size)], gains.size(), gains.data());
    append_gains(place, gains);
  }
  set_entry(bytes_, static_cast<size_t>(site), entry);
}

std::pair<std::vector<std::byte>, std::span<const std::byte>> AdapterImage::identity() const {
  size_t sites = space_.sites.size() - static_cast<size_t>(space_.end_sites);
  for (size_t site = sites; site < space_.sites.size(); ++site) {
    if (entry_at(bytes_, site).rank > 0) sites = space_.sites.size();
  }
  std::vector<std::byte> table(entries_bytes(sites));
  const size_t own_table = entries_bytes(space_.sites.size());
  for (size_t site = 0; site < sites; ++site) {
    AdapterEntry entry = entry_at(bytes_, site);
    if (entry.rank == 0) continue;
    entry.a -= own_table - table.size();
    entry.b -= own_table - table.size();
    set_entry(table, site, entry);
  }
  return {std::move(table), std::span(bytes_).subspan(own_table)};
}

std::byte* AdapterImage::append_row(int width, size_t number_bytes) {
  const size_t at = bytes_.size();
  bytes_.resize(at + stride_of(width) * number_bytes);
  return bytes_.data() + at;
}

bool AdapterImage::append_numbers(std::span<const float> numbers, DType type) {
  std::byte* row = append_row(static_cast<int>(numbers.size()), size_of(type));
  narrow(type, numbers.data(), numbers.size(), row);
  std::vector<float> stored(numbers.size());
  widen(type, row, stored.size(), stored.data());
  return std::ranges::all_of(stored, [](float number) { return std::isfinite(number); });
}

// The projection has already added its bias, so the shift undoes what the gain does to that.
bool AdapterImage::append_gains(const AdapterSite& site, std::span<const float> gains) {
  std::vector<float> row(static_cast<size_t>(site.width()));
  for (size_t i = 0; i < row.size(); ++i) row[i] = gains[module_row(site, i)];
  const bool finite = append_numbers(row, DType::f32);
  for (size_t i = 0; i < row.size(); ++i) row[i] = site.bias.empty() ? 0 : (1 - row[i]) * site.bias[i];
  return append_numbers(row, DType::f32) && finite;
}

AdapterSpace whole_space(const AdapterSpace& space) {
  if (!space.is_part) return space;
  AdapterSpace whole{.slots = space.slots, .max_rank = space.max_rank, .type = space.type};
  for (const auto& [name, part] : modules_of(space)) {
    whole.sites.push_back({.module = part->module,
                           .module_rows = part->module_rows,
                           .columns = part->columns,
                           .is_table = part->is_table,
                           .matrix = part->matrix});
  }
  return whole;
}

std::vector<std::byte> own_part(const AdapterSpace& space, std::span<const std::byte> whole) {
  const auto modules = modules_of(space);
  AdapterImage image(space);
  for (int index = 0; const AdapterSite& site : space.sites) {
    image.add_part(index++, whole, static_cast<size_t>(std::distance(modules.begin(), modules.find(site.module))));
  }
  return image.finish();
}

}  // namespace quire
