#include <algorithm>

#include "backend/cuda/adapters/table.h"
#include "backend/cuda/gemm/formats/weights.h"
#include "backend/cuda/gemm/library/library.h"
#include "backend/cuda/gemm/linear.h"
#include "backend/cuda/rows/operands.h"
#include "base/error.h"

namespace quire::cuda {
namespace {

using gemm::Arithmetic;

bool is_packable(const Linear& linear, const Program& /*program*/, const Capabilities& /*capabilities*/) {
  return gemm::can_pack(linear.weights.front()->encoding());
}

bool suits_tensor_cores(const Linear& linear, const Program& program, const Capabilities& capabilities) {
  const DType out = program.value(linear.out).type;
  return is_packable(linear, program, capabilities) && capabilities.has_tensor_cores() && program.dtype != DType::f32 &&
         program.value(linear.in).type == program.dtype && (out == program.dtype || out == DType::f32);
}

bool is_dense(const Linear& linear, const Program& program, const Capabilities& capabilities) {
  return suits_tensor_cores(linear, program, capabilities) &&
         linear.weights.front()->encoding().kind == EncodingKind::dense;
}

bool is_weight_only(const Linear& linear, const Program& program, const Capabilities& capabilities) {
  return suits_tensor_cores(linear, program, capabilities) &&
         linear.weights.front()->encoding().activations == ActivationScheme::unquantized;
}

bool is_fp8(const Linear& linear, const Program& program, const Capabilities& capabilities) {
  return suits_tensor_cores(linear, program, capabilities) &&
         gemm::uses_fp8_products(*linear.weights.front(), program, capabilities);
}

struct LinearRow {
  const char* name;
  int priority;
  bool (*accepts)(const Linear&, const Program&, const Capabilities&);
  Arithmetic arithmetic;
  std::string_view note;
};

constexpr LinearRow kLinearRows[] = {
    {"linear_fma", 0, is_packable, Arithmetic::fp32,
     "exact weights and unquantised activations on fp32 units, since tensor cores need sm_80 and a 16-bit --dtype"},
    {"linear_mma_widened", 1, suits_tensor_cores, Arithmetic::mma,
     "weights stay quantised and are decoded to 16 bits for tensor cores; activations stay in 16 bits, though the "
     "checkpoint names narrower ones"},
    {"linear_mma_quantised", 2, is_weight_only, Arithmetic::mma,
     "weights stay quantised and are decoded to 16 bits for tensor cores, with 16-bit activations"},
    {"linear_mma", 3, is_dense, Arithmetic::mma, "16-bit tensor cores; cuBLASLt takes large batches"},
    {"linear_fp8", 4, is_fp8, Arithmetic::fp8_mma,
     "FP8 tensor cores (sm_89 and later); each token's activations get their own scale"},
};

// Projections of one input, which stay apart where their encodings differ, and then their adapters.
size_t match_side_by_side(std::span<const Op> ops, const Program& /*program*/, const Capabilities& capabilities) {
  if (!capabilities.has_warpgroup_mma()) return 0;
  const ValueId in = std::get<Linear>(ops.front()).in;
  auto end = std::ranges::find_if_not(ops, [&](const Op& op) {
    const auto* linear = std::get_if<Linear>(&op);
    return linear != nullptr && linear->in == in;
  });
  if (const auto* adapt = end == ops.end() ? nullptr : std::get_if<Adapt>(&*end); adapt != nullptr && adapt->in == in) {
    ++end;
  }
  return end - ops.begin() > 1 ? static_cast<size_t>(end - ops.begin()) : 0;
}

// Only the first product fetches its weights before the input exists, so the largest goes first. Adapters stay last.
std::vector<const Op*> in_launch_order(std::span<const Op> ops, const Program& program) {
  std::vector<const Op*> ordered;
  for (const Op& op : ops) ordered.push_back(&op);
  std::ranges::stable_sort(ordered, std::greater{}, [&](const Op* op) {
    const auto* linear = std::get_if<Linear>(op);
    return linear == nullptr ? 0 : program.value(linear->out).width * (linear->gated ? 2 : 1);
  });
  return ordered;
}

auto build_side_by_side(std::span<const Op> ops, KernelBuilder& builder) {
  std::vector<Launcher> parts;
  gemm::RunningProduct before;
  for (const Op* part : in_launch_order(ops, builder.program)) {
    const Op& op = *part;
    const std::string& name = builder.choose_part(op).name;
    if (const auto* adapt = std::get_if<Adapt>(&op)) {
      parts.push_back(build_adapt(*adapt, before.ring_tokens, builder));
      continue;
    }
    const Arithmetic arithmetic =
        std::ranges::find_if(kLinearRows, [&](const LinearRow& row) { return row.name == name; })->arithmetic;
    gemm::BuiltLinear built = gemm::build_linear(std::get<Linear>(op), arithmetic, before, builder);
    parts.push_back(std::move(built.launch));
    before = built.running;
  }
  return [parts](const ForwardPass& pass) {
    for (const Launcher& part : parts) part(pass);
  };
}

// A product that others run beside is left to side_by_side, which knows of adapters.
size_t match_fp8_run(std::span<const Op> ops, const Program& program, const Capabilities& capabilities) {
  const auto product_of = [&](size_t index, ValueId in) -> const Linear* {
    const auto* linear = index < ops.size() ? std::get_if<Linear>(&ops[index]) : nullptr;
    const bool suits = linear != nullptr && linear->in == in && is_fp8(*linear, program, capabilities);
    return suits && match_side_by_side(ops.subspan(index), program, capabilities) == 0 ? linear : nullptr;
  };
  const Norm* norm = whole_row_norm(ops, 0, kMaxNormWidth, program);
  const Linear* first = norm == nullptr ? nullptr : product_of(1, norm->out);
  if (first == nullptr) return 0;
  return first->gated && product_of(2, first->out) != nullptr ? 3 : 2;
}

bool accepts_embed(const Embed& embed, const Program& /*program*/, const Capabilities& /*capabilities*/) {
  return gemm::can_pack(embed.table->encoding());
}

auto build_embed(const Embed& embed, KernelBuilder& builder) {
  const gemm::Weights weights({embed.table}, false, builder.program, capabilities_of(builder));
  return [table = weights.load(builder), order = weights.load_column_order(builder), index = embed.index,
          axis = ptrdiff_t{embed.axis}, first_row = embed.first_row, rows = static_cast<int>(embed.table->rows()),
          out = builder.matrix(embed.out)](ForwardPass pass) {
    if (index == EmbedIndex::position) pass.batch.positions = pass.input_positions + axis * pass.tokens;
    gemm::launch_embed(pass, table, order, index, first_row, rows, out);
  };
}

}  // namespace

void add_gemm_kernels(KernelTable& table) {
  table.add<Embed>({"embed", 0, "decodes each token's row exactly"}, accepts_embed, build_embed);
  for (const LinearRow& row : kLinearRows) {
    table.add<Linear>({row.name, row.priority, row.note}, row.accepts,
                      [&row](const Linear& linear, KernelBuilder& builder) {
                        return gemm::build_linear(linear, row.arithmetic, {}, builder).launch;
                      });
  }
  table.add_span<Linear>({"side_by_side", static_cast<int>(std::size(kLinearRows)),
                          "sm_90; in small batches each of these starts while the one before still runs"},
                         match_side_by_side, build_side_by_side);
  table.add_span<Norm>({"norm_and_fp8", 2, "a norm or a gate quantises its results for the FP8 product after it"},
                       match_fp8_run, gemm::build_fp8_run);
}

std::string gemm_library_versions() { return fmt::format("cuBLASLt {}", cublasLtGetVersion()); }

}  // namespace quire::cuda
