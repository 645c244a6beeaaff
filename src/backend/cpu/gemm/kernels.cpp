#include <algorithm>
#include <utility>

#include "backend/cpu/gemm/format.h"
#include "backend/cpu/gemm/product.h"

namespace quire::cpu {

#define QUIRE_DECLARE_TIER(tier)                                                      \
  namespace tier {                                                                    \
  extern const gemm::PanelKernels kPanels;                                            \
  extern const gemm::Skeleton kFloatGemm, kBf16Gemm, kIntegerGemm, kSplitIntegerGemm; \
  }
QUIRE_DECLARE_TIER(portable)
QUIRE_DECLARE_TIER(avx2)
QUIRE_DECLARE_TIER(avx_vnni)
QUIRE_DECLARE_TIER(avx512_vnni)
QUIRE_DECLARE_TIER(zen4)
QUIRE_DECLARE_TIER(neon)
QUIRE_DECLARE_TIER(dotprod)
QUIRE_DECLARE_TIER(i8mm)
#undef QUIRE_DECLARE_TIER

namespace gemm {
namespace {

// A lone weight is packed once for all the ops that hold it.
std::shared_ptr<PackedMatrix> matrix_for(const std::vector<TensorPtr>& weights, bool gated, int panel_rows,
                                         Setup& setup) {
  std::shared_ptr<void> unshared;
  std::shared_ptr<void>& known = weights.size() == 1 ? setup.packed[weights.front().get()] : unshared;
  auto matrix = std::static_pointer_cast<PackedMatrix>(known);
  if (matrix == nullptr || matrix->panel_rows() != panel_rows) {
    known = matrix = std::make_shared<PackedMatrix>(weights, gated, panel_rows);
    setup.weight_bytes += matrix->bytes();
  }
  return matrix;
}

// The Embed kernel. It stages the row's whole panel, as a float product would, and keeps one lane.
class Lookup final : public Kernel {
 public:
  Lookup(const Embed& op, const PanelKernels& panels, const Skeleton& floats, Setup& setup)
      : table_(matrix_for({op.table}, false, panels.panel_rows, setup)),
        routines_(floats.routines(table_->packed().format)),
        index_(op.index),
        first_row_(op.first_row),
        rows_(op.table->rows()),
        out_(setup.program.value(op.out)) {
    setup.scratch_bytes = std::max(setup.scratch_bytes, setup.threads * kMaxTileBytes);
  }

  void load(ThreadPool& pool) override { table_->load(pool); }

  void run(const Step& step) const override {
    const Matrix out = step.matrix(out_);
    step.pool.for_each(out.rows, [&](int token, int thread) {
      const int row = step.index_of(token, index_) - first_row_;
      if (row < 0 || row >= rows_) {
        std::fill_n(out.row(token), out.width, 0.0F);
      } else {
        decode_row(row, step.scratch + thread * kMaxTileBytes, out.row(token));
      }
    });
  }

 private:
  void decode_row(int row, std::byte* tile, float* out) const {
    const Packed& packed = table_->packed();
    const std::span<const int32_t> order = table_->column_order();
    const int panel_rows = table_->panel_rows();
    for (int span = 0; span < packed.format.spans; span += routines_.chunk_spans) {
      const int spans = std::min(routines_.chunk_spans, packed.format.spans - span);
      routines_.stage(packed, row / panel_rows, span, spans, tile);
      const float* value = reinterpret_cast<const float*>(tile) + row % panel_rows;
      const int end = std::min((span + spans) * kSpan, packed.format.columns);
      for (int column = span * kSpan; column < end; ++column, value += panel_rows) {
        out[order.empty() ? column : order[column]] = *value;
      }
    }
  }

  std::shared_ptr<PackedMatrix> table_;
  Routines routines_;
  EmbedIndex index_;
  int first_row_;
  int64_t rows_;
  ValueInfo out_;
};

enum class Arithmetic : uint8_t { floats, bf16_pairs, integers, split_integers };

Arithmetic arithmetic_of(const Encoding& encoding, DType dtype) {
  if (dtype == DType::f32 || encoding.kind == EncodingKind::fp8) return Arithmetic::floats;
  if (encoding.kind != EncodingKind::dense) {
    // GPTQ, AWQ and their kin are calibrated for 16-bit activations, where GGUF's types are made for 8-bit ones.
    const bool weight_only = encoding.name.starts_with("INT") && encoding.activations == ActivationScheme::unquantized;
    return weight_only ? Arithmetic::split_integers : Arithmetic::integers;
  }
  return dtype == DType::bf16 && encoding.element == DType::bf16 ? Arithmetic::bf16_pairs : Arithmetic::floats;
}

constexpr std::string_view describe(Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::integers) return "int8 activations with a scale for every 32, exact integer sums";
  if (arithmetic == Arithmetic::split_integers) return "activations as two int8 terms, exact integer sums";
  return arithmetic == Arithmetic::bf16_pairs ? "bfloat16 activations, fp32 sums"
                                              : "fp32 activations times exactly decoded weights";
}

template <Tier Needed>
bool accepts_embed(const Op& op, const Program& /*program*/, const Tier& tier) {
  const Tensor& table = *std::get<Embed>(op).table;
  return includes(tier, Needed) && is_supported(table.encoding(), table.columns());
}

template <Tier Needed, Arithmetic Kind>
bool accepts_linear(const Op& op, const Program& program, const Tier& tier) {
  const Tensor& weight = *std::get<Linear>(op).weights.front();
  return includes(tier, Needed) && is_supported(weight.encoding(), weight.columns()) &&
         arithmetic_of(weight.encoding(), program.dtype) == Kind;
}

std::string_view departure(ActivationScheme named, bool integers) {
  switch (named) {
    case ActivationScheme::unquantized:
      return integers ? "activations are narrower than the unquantised ones that the checkpoint names; --dtype "
                        "float32 keeps them whole"
                      : "";
    case ActivationScheme::int8:
      return integers ? "" : "activations are wider than the int8 that the checkpoint names";
    case ActivationScheme::fp8:
      return "activations are wider than the FP8 that the checkpoint names";
    case ActivationScheme::fp4:
      return "activations are wider than the FP4 that the checkpoint names";
  }
  return "";
}

std::unique_ptr<Kernel> make_product(const Linear& op, const PanelKernels& panels, const Skeleton& skeleton,
                                     Setup& setup) {
  const Encoding& encoding = op.weights.front()->encoding();
  setup.note = departure(encoding.activations, arithmetic_of(encoding, setup.program.dtype) == Arithmetic::integers);
  auto weights = matrix_for(op.weights, op.gated, panels.panel_rows, setup);
  const Routines routines = skeleton.routines(weights->packed().format);
  return std::make_unique<Product>(op, std::move(weights), panels, routines, setup);
}

template <Tier Needed, const PanelKernels& Panels, const Skeleton& Floats>
constexpr Entry embed_row(std::string_view name) {
  const MakeKernel make = [](const Op& op, Setup& setup) -> std::unique_ptr<Kernel> {
    return std::make_unique<Lookup>(std::get<Embed>(op), Panels, Floats, setup);
  };
  return {name, Embed::kName, static_cast<int>(Needed), accepts_embed<Needed>, make, "exactly decoded rows"};
}

template <Tier Needed, Arithmetic Kind, const PanelKernels& Panels, const Skeleton& Inner>
constexpr Entry linear_row(std::string_view name) {
  const MakeKernel make = [](const Op& op, Setup& setup) {
    return make_product(std::get<Linear>(op), Panels, Inner, setup);
  };
  return {name, Linear::kName, static_cast<int>(Needed), accepts_linear<Needed, Kind>, make, describe(Kind)};
}

// `width` is the tier whose vectors are as wide.
#define QUIRE_INTEGER_ROWS(tier, width)                                                                    \
  linear_row<Tier::tier, Arithmetic::integers, width::kPanels, tier::kIntegerGemm>("integer_gemm." #tier), \
      linear_row<Tier::tier, Arithmetic::split_integers, width::kPanels, tier::kSplitIntegerGemm>(         \
          "split_integer_gemm." #tier)
#define QUIRE_BF16_ROW(tier, width) \
  linear_row<Tier::tier, Arithmetic::bf16_pairs, width::kPanels, tier::kBf16Gemm>("bf16_gemm." #tier)
#define QUIRE_ALL_ROWS(tier)                                                                            \
  embed_row<Tier::tier, tier::kPanels, tier::kFloatGemm>("embed." #tier),                               \
      linear_row<Tier::tier, Arithmetic::floats, tier::kPanels, tier::kFloatGemm>("float_gemm." #tier), \
      QUIRE_BF16_ROW(tier, tier), QUIRE_INTEGER_ROWS(tier, tier)

constexpr Entry kRows[] = {
    QUIRE_ALL_ROWS(portable),
#if defined(__x86_64__)
    QUIRE_ALL_ROWS(avx2),
    QUIRE_INTEGER_ROWS(avx_vnni, avx2),
    QUIRE_ALL_ROWS(avx512_vnni),
    QUIRE_INTEGER_ROWS(zen4, avx512_vnni),
    QUIRE_BF16_ROW(zen4, avx512_vnni),
#elif defined(__aarch64__)
    QUIRE_ALL_ROWS(neon),
    QUIRE_INTEGER_ROWS(dotprod, neon),
    QUIRE_INTEGER_ROWS(i8mm, neon),
#endif
};

}  // namespace
}  // namespace gemm

std::span<const Entry> gemm_kernels() { return gemm::kRows; }

}  // namespace quire::cpu
