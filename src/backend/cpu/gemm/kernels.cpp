#include <algorithm>
#include <utility>

#include "backend/cpu/gemm/format.h"
#include "backend/cpu/gemm/product.h"

namespace quire::cpu {

#define QUIRE_DECLARE_TIER(tier)                  \
  namespace tier {                                \
  extern const gemm::FloatKernels kFloatGemm;     \
  extern const gemm::IntegerKernels kIntegerGemm; \
  }
QUIRE_DECLARE_TIER(portable)
QUIRE_DECLARE_TIER(avx2)
QUIRE_DECLARE_TIER(avx_vnni)
QUIRE_DECLARE_TIER(avx512_vnni)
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
  Lookup(const Embed& op, const FloatKernels& floats, Setup& setup)
      : table_(matrix_for({op.table}, false, floats.panel_rows, setup)),
        routines_(floats.routines(table_->packed().format)),
        by_position_(op.by_position),
        out_(setup.program.value(op.out)) {
    setup.scratch_bytes = std::max(setup.scratch_bytes, setup.threads * kMaxTileBytes);
  }

  void load(ThreadPool& pool) override { table_->load(pool); }

  void run(const Step& step) const override {
    const Matrix out = step.matrix(out_);
    step.pool.for_each(out.rows, [&](int token, int thread) {
      decode_row(by_position_ ? step.positions[token] : step.batch.tokens[token], step.scratch + thread * kMaxTileBytes,
                 out.row(token));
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
  bool by_position_;
  ValueInfo out_;
};

bool takes_integers(const Encoding& encoding, const Program& program) {
  return program.dtype != DType::f32 &&
         (encoding.kind == EncodingKind::grouped || encoding.kind == EncodingKind::table);
}

template <Tier Needed>
bool accepts_embed(const Op& op, const Program& /*program*/, const Tier& tier) {
  const Tensor& table = *std::get<Embed>(op).table;
  return includes(tier, Needed) && is_supported(table.encoding(), table.columns());
}

template <Tier Needed, bool Integers>
bool accepts_linear(const Op& op, const Program& program, const Tier& tier) {
  const Tensor& weight = *std::get<Linear>(op).weights.front();
  return includes(tier, Needed) && is_supported(weight.encoding(), weight.columns()) &&
         takes_integers(weight.encoding(), program) == Integers;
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

std::unique_ptr<Kernel> make_product(const Linear& op, const FloatKernels& floats, const IntegerKernels* integers,
                                     Setup& setup) {
  auto weights = matrix_for(op.weights, op.gated, floats.panel_rows, setup);
  const Format& format = weights->packed().format;
  const Routines routines = integers != nullptr ? integers->routines(format) : floats.routines(format);
  setup.note = departure(op.weights.front()->encoding().activations, integers != nullptr);
  return std::make_unique<Product>(op, std::move(weights), floats, routines, setup);
}

template <Tier Needed, const FloatKernels& Floats>
constexpr Entry embed_row(std::string_view name) {
  const MakeKernel make = [](const Op& op, Setup& setup) -> std::unique_ptr<Kernel> {
    return std::make_unique<Lookup>(std::get<Embed>(op), Floats, setup);
  };
  return {name, Embed::kName, static_cast<int>(Needed), accepts_embed<Needed>, make, "exactly decoded rows"};
}

template <Tier Needed, const FloatKernels& Floats>
constexpr Entry float_row(std::string_view name) {
  const MakeKernel make = [](const Op& op, Setup& setup) {
    return make_product(std::get<Linear>(op), Floats, nullptr, setup);
  };
  return {name,
          Linear::kName,
          static_cast<int>(Needed),
          accepts_linear<Needed, false>,
          make,
          "fp32 activations times exactly decoded weights"};
}

template <Tier Needed, const FloatKernels& Floats, const IntegerKernels& Integers>
constexpr Entry integer_row(std::string_view name) {
  const MakeKernel make = [](const Op& op, Setup& setup) {
    return make_product(std::get<Linear>(op), Floats, &Integers, setup);
  };
  return {name,
          Linear::kName,
          static_cast<int>(Needed),
          accepts_linear<Needed, true>,
          make,
          "int8 activations with a scale for every 32, exact integer sums"};
}

constexpr Entry kRows[] = {
    embed_row<Tier::portable, portable::kFloatGemm>("embed.portable"),
    float_row<Tier::portable, portable::kFloatGemm>("float_gemm.portable"),
    integer_row<Tier::portable, portable::kFloatGemm, portable::kIntegerGemm>("integer_gemm.portable"),
#if defined(__x86_64__)
    embed_row<Tier::avx2, avx2::kFloatGemm>("embed.avx2"),
    embed_row<Tier::avx512_vnni, avx512_vnni::kFloatGemm>("embed.avx512_vnni"),
    float_row<Tier::avx2, avx2::kFloatGemm>("float_gemm.avx2"),
    float_row<Tier::avx512_vnni, avx512_vnni::kFloatGemm>("float_gemm.avx512_vnni"),
    integer_row<Tier::avx2, avx2::kFloatGemm, avx2::kIntegerGemm>("integer_gemm.avx2"),
    integer_row<Tier::avx_vnni, avx2::kFloatGemm, avx_vnni::kIntegerGemm>("integer_gemm.avx_vnni"),
    integer_row<Tier::avx512_vnni, avx512_vnni::kFloatGemm, avx512_vnni::kIntegerGemm>("integer_gemm.avx512_vnni"),
#elif defined(__aarch64__)
    embed_row<Tier::neon, neon::kFloatGemm>("embed.neon"),
    float_row<Tier::neon, neon::kFloatGemm>("float_gemm.neon"),
    integer_row<Tier::neon, neon::kFloatGemm, neon::kIntegerGemm>("integer_gemm.neon"),
    integer_row<Tier::dotprod, neon::kFloatGemm, dotprod::kIntegerGemm>("integer_gemm.dotprod"),
    integer_row<Tier::i8mm, neon::kFloatGemm, i8mm::kIntegerGemm>("integer_gemm.i8mm"),
#endif
};

}  // namespace
}  // namespace gemm

std::span<const Entry> gemm_kernels() { return gemm::kRows; }

}  // namespace quire::cpu
