#include "program/parallel/shard_tensors.h"

#include <algorithm>
#include <numeric>

#include "base/checked.h"

namespace quire {
namespace {

// Every kernel for a quantised matrix takes rows of a multiple of this.
constexpr int kQuantisedColumns = 32;

// Calls `visit` with the same plane of each strip, for all planes but the elements.
void for_each_plane(Strip& to, const Strip& from, const auto& visit) {
  visit(to.codes, from.codes);
  visit(to.vector_codes, from.vector_codes);
  visit(to.signs, from.signs);
  visit(to.shifts, from.shifts);
  visit(to.scales, from.scales);
  visit(to.minimums, from.minimums);
  visit(to.zero_points, from.zero_points);
  visit(to.subscales, from.subscales);
  visit(to.subminimums, from.subminimums);
  visit(to.row_scales, from.row_scales);
  visit(to.row_divisors, from.row_divisors);
}

// A run of the columns of some matrices, one after another.
class Window final : public Tensor {
 public:
  Window(std::string name, std::vector<TensorPtr> pieces, int64_t first_column, int64_t columns,
         const Encoding& encoding)
      : Tensor(std::move(name), rows_of(pieces), columns, encoding),
        pieces_(std::move(pieces)),
        first_column_(first_column) {}

  std::span<const int32_t> column_order() const override { return pieces_.front()->column_order(); }

  void read(int64_t first_row, int64_t rows, Strip& strip) const override {
    Strip whole;
    strip.storage.clear();
    for_each_plane(strip, whole, [](auto& plane, const auto& /*unused*/) { plane.clear(); });
    for_each_piece(first_row, rows, [&](const Tensor& piece, int64_t first, int64_t count) {
      piece.read(first, count, whole);
      // A plane with one entry for the whole row keeps it.
      const auto append = [&](auto& to, const auto& from) {
        const int64_t per_row = std::ssize(from) / count;
        const int64_t begin = first_column_ * per_row / piece.columns();
        const int64_t end = ceil_div((first_column_ + columns()) * per_row, piece.columns());
        for (auto row = from.begin(); row != from.end(); row += per_row) to.insert(to.end(), row + begin, row + end);
      };
      append(strip.storage, whole.elements);
      for_each_plane(strip, whole, append);
    });
    strip.rows = rows;
    strip.columns = columns();
    strip.elements = strip.storage;
  }

  void release(int64_t first_row, int64_t rows) const override {
    for_each_piece(first_row, rows,
                   [](const Tensor& piece, int64_t first, int64_t count) { piece.release(first, count); });
  }

  std::vector<StoredPiece> stored() const {
    std::vector<StoredPiece> all;
    for (const TensorPtr& piece : pieces_) std::ranges::copy(stored_pieces(*piece), std::back_inserter(all));
    for (StoredPiece& piece : all) piece.first_column += first_column_;
    return all;
  }

 private:
  static int64_t rows_of(const std::vector<TensorPtr>& pieces) {
    int64_t rows = 0;
    for (const TensorPtr& piece : pieces) rows += piece->rows();
    return rows;
  }

  template <typename Visit>
  void for_each_piece(int64_t first_row, int64_t rows, const Visit& visit) const {
    for (const TensorPtr& piece : pieces_) {
      const int64_t first = std::max<int64_t>(first_row, 0);
      const int64_t end = std::min(first_row + rows, piece->rows());
      if (first < end) visit(*piece, first, end - first);
      first_row -= piece->rows();
    }
  }

  std::vector<TensorPtr> pieces_;
  int64_t first_column_;
};

bool is_one_plain_block(const Tensor& tensor) {
  return tensor.encoding().block == tensor.columns() && tensor.encoding().group == 0;
}

}  // namespace

TensorPtr select_rows(const std::vector<TensorPtr>& stack, const std::vector<int>& rows) {
  std::vector<TensorPtr> pieces;
  for (size_t next = 0; next < rows.size();) {
    auto source = stack.begin();
    int64_t first = rows[next];
    for (; first >= (*source)->rows(); ++source) first -= (*source)->rows();
    int64_t count = 1;
    while (++next < rows.size() && rows[next] == rows[next - 1] + 1 && first + count < (*source)->rows()) ++count;
    pieces.push_back(slice_rows(*source, first, count));
  }
  if (pieces.size() == 1) return pieces.front();

  Encoding encoding = pieces.front()->encoding();
  int64_t start = 0;
  for (const TensorPtr& piece : pieces) {
    encoding.scale_rows =
        static_cast<int>(std::gcd(std::gcd(encoding.scale_rows, piece->encoding().scale_rows), start));
    start += piece->rows();
  }
  std::string name = fmt::format("{}+{}", pieces.front()->name(), pieces.size() - 1);
  return std::make_shared<Window>(std::move(name), std::move(pieces), 0, stack.front()->columns(), encoding);
}

std::vector<StoredPiece> stored_pieces(const Tensor& tensor) {
  if (const auto* window = dynamic_cast<const Window*>(&tensor)) return window->stored();
  return {{tensor.origin().whole, tensor.origin().first_row, tensor.rows()}};
}

bool splits_by_columns(const Tensor& tensor, int parts) {
  const Encoding& encoding = tensor.encoding();
  if (tensor.columns() % parts != 0 || !tensor.column_order().empty()) return false;
  if (encoding.kind == EncodingKind::dense) return true;
  const int64_t columns = tensor.columns() / parts;
  return columns % kQuantisedColumns == 0 &&
         (encoding.block == 0 || is_one_plain_block(tensor) || columns % encoding.block == 0);
}

TensorPtr column_part(TensorPtr tensor, int index, int parts) {
  const int64_t columns = tensor->columns() / parts;
  Encoding encoding = tensor->encoding();
  if (is_one_plain_block(*tensor)) encoding.block = static_cast<int>(columns);
  std::string name = fmt::format("{}[:,{}:{}]", tensor->name(), index * columns, (index + 1) * columns);
  return std::make_shared<Window>(std::move(name), std::vector{std::move(tensor)}, index * columns, columns, encoding);
}

}  // namespace quire
