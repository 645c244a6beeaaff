#include <algorithm>
#include <utility>

#include "backend/cpu/ops.h"
#include "backend/portable_math.h"
#include "base/checked.h"

namespace quire::cpu {
namespace {

// Enough work to be worth handing to another thread.
constexpr int kElementsPerItem = 16384;

// A kernel that calls body(step, row) for each row of `out`.
template <typename Body>
class RowByRow final : public Kernel {
 public:
  RowByRow(const ValueInfo& out, Body body) : out_(out), body_(std::move(body)) {}

  void run(const Step& step) const override {
    const int rows = step.matrix(out_).rows;
    const int run = ceil_div(kElementsPerItem, out_.width);
    step.pool.for_each(ceil_div(rows, run), [&](int item, int /*thread*/) {
      for (int row = item * run; row < std::min(rows, (item + 1) * run); ++row) body_(step, row);
    });
  }

 private:
  ValueInfo out_;
  Body body_;
};

template <typename Body>
std::unique_ptr<Kernel> row_by_row(const ValueInfo& out, Body body) {
  return std::make_unique<RowByRow<Body>>(out, std::move(body));
}

void add_rows(const float* left, const float* right, int width, float* out) {
  for (int i = 0; i < width; ++i) out[i] = left[i] + right[i];
}

const float* data_or_null(const std::vector<float>& numbers) { return numbers.empty() ? nullptr : numbers.data(); }

ValueInfo value_or_empty(const Program& program, ValueId id) {
  return id == kNoValue ? ValueInfo{} : program.value(id);
}

class PrepareAttentionKernel final : public Kernel {
 public:
  PrepareAttentionKernel(const PrepareAttention& op, Setup& setup, const RowKernels& inner)
      : op_(op),
        inner_(inner),
        layout_(cache_layout(setup.program, op.cache)),
        query_(setup.program.value(op.query)),
        key_(setup.program.value(op.key)),
        value_(setup.program.value(op.value)),
        rotations_(value_or_empty(setup.program, op.rotations)),
        out_(setup.program.value(op.out)) {
    const size_t entry_bytes = sizeof(float) * static_cast<size_t>(layout_.padded_size);
    setup.scratch_bytes = std::max(setup.scratch_bytes, static_cast<size_t>(setup.threads) * entry_bytes);
  }

  // An item is one KV head of a page's worth of tokens, since a page's keys share cache lines.
  void run(const Step& step) const override {
    const int tokens = step.matrix(out_).rows;
    step.pool.for_each(ceil_div(tokens, kTile) * layout_.kv_heads, [&](int item, int thread) {
      float* entry = reinterpret_cast<float*>(step.scratch) + ptrdiff_t{thread} * layout_.padded_size;
      const int first = item / layout_.kv_heads * kTile;
      for (int token = first; token < std::min(tokens, first + kTile); ++token) {
        prepare(step, token, item % layout_.kv_heads, entry);
      }
    });
  }

 private:
  void prepare(const Step& step, int token, int kv_head, float* entry) const {
    const ptrdiff_t size = layout_.head_size;
    const float* rotations = step.matrix(rotations_).row(token);
    const int group = op_.heads / layout_.kv_heads;
    for (int head = kv_head * group; head < (kv_head + 1) * group; ++head) {
      transform(step.matrix(query_).row(token) + head * size, op_.query_norm, rotations,
                step.matrix(out_).row(token) + head * size);
    }
    const auto index = static_cast<size_t>(token);
    std::byte* head = step.cache.data() + static_cast<size_t>(step.token_pages[index]) * layout_.page_bytes +
                      layout_.first_head_offset + static_cast<size_t>(kv_head) * layout_.head_bytes;
    const int slot = step.positions[index] % kTile;
    transform(step.matrix(key_).row(token) + kv_head * size, op_.key_norm, rotations, entry);
    store_key(layout_, entry, head, slot);
    std::copy_n(step.matrix(value_).row(token) + kv_head * size, size, entry);
    store_value(layout_, entry, head, slot);
  }

  void transform(const float* in, const std::vector<float>& norm, const float* rotations, float* out) const {
    if (norm.empty()) {
      std::copy_n(in, layout_.head_size, out);
    } else {
      inner_.normalise({.epsilon = op_.epsilon, .width = layout_.head_size, .weight = norm.data()}, in, out);
    }
    const int half = rotations_.width / 2;
    for (int i = 0; i < half; ++i) {
      const float cosine = rotations[i];
      const float sine = rotations[half + i];
      const float first = out[i];
      const float second = out[half + i];
      out[i] = first * cosine - second * sine;
      out[half + i] = second * cosine + first * sine;
    }
  }

  PrepareAttention op_;
  const RowKernels& inner_;
  CacheLayout layout_;
  ValueInfo query_;
  ValueInfo key_;
  ValueInfo value_;
  ValueInfo rotations_;
  ValueInfo out_;
};

}  // namespace

std::unique_ptr<Kernel> make_add(const Op& op, Setup& setup) {
  const auto& add = std::get<Add>(op);
  const ValueInfo left = setup.program.value(add.left);
  const ValueInfo right = setup.program.value(add.right);
  const ValueInfo out = setup.program.value(add.out);
  return row_by_row(out, [=](const Step& step, int row) {
    add_rows(step.matrix(left).row(row), step.matrix(right).row(row), out.width, step.matrix(out).row(row));
  });
}

std::unique_ptr<Kernel> make_rotations(const Op& op, Setup& setup) {
  const auto& rotations = std::get<Rotations>(op);
  const ValueInfo out = setup.program.value(rotations.out);
  return row_by_row(out, [out, frequencies = rotations.frequencies](const Step& step, int row) {
    float* to = step.matrix(out).row(row);
    for (size_t i = 0; i < frequencies.size(); ++i) {
      const Rotation rotation = portable_rotation(step.positions[static_cast<size_t>(row)], frequencies[i]);
      to[i] = rotation.cosine;
      to[frequencies.size() + i] = rotation.sine;
    }
  });
}

std::unique_ptr<Kernel> make_select_outputs(const Op& op, Setup& setup) {
  const auto& select = std::get<SelectOutputs>(op);
  const ValueInfo in = setup.program.value(select.in);
  const ValueInfo out = setup.program.value(select.out);
  return row_by_row(out, [=](const Step& step, int row) {
    std::copy_n(step.matrix(in).row(step.batch.outputs[static_cast<size_t>(row)]), out.width,
                step.matrix(out).row(row));
  });
}

std::unique_ptr<Kernel> make_norm(const Op& op, Setup& setup, const RowKernels& inner) {
  const auto& norm = std::get<Norm>(op);
  const ValueInfo in = setup.program.value(norm.in);
  const ValueInfo addend = value_or_empty(setup.program, norm.addend);
  const ValueInfo sum = value_or_empty(setup.program, norm.sum);
  const ValueInfo out = setup.program.value(norm.out);
  setup.weight_bytes += sizeof(float) * (norm.weight.size() + norm.bias.size());
  return row_by_row(out, [=, &inner](const Step& step, int row) {
    const float* source = step.matrix(in).row(row);
    if (norm.addend != kNoValue) {
      add_rows(source, step.matrix(addend).row(row), out.width, step.matrix(sum).row(row));
      source = step.matrix(sum).row(row);
    }
    inner.normalise({norm.kind, norm.epsilon, out.width, data_or_null(norm.weight), data_or_null(norm.bias)}, source,
                    step.matrix(out).row(row));
  });
}

std::unique_ptr<Kernel> make_gate(const Op& op, Setup& setup, const RowKernels& inner) {
  const Activation activation = std::get<Gate>(op).activation;
  const ValueInfo gate = setup.program.value(std::get<Gate>(op).gate);
  const ValueInfo up = setup.program.value(std::get<Gate>(op).up);
  const ValueInfo out = setup.program.value(std::get<Gate>(op).out);
  return row_by_row(out, [=, &inner](const Step& step, int row) {
    inner.gate(activation, step.matrix(gate).row(row), step.matrix(up).row(row), out.width, step.matrix(out).row(row));
  });
}

std::unique_ptr<Kernel> make_prepare_attention(const Op& op, Setup& setup, const RowKernels& inner) {
  return std::make_unique<PrepareAttentionKernel>(std::get<PrepareAttention>(op), setup, inner);
}

}  // namespace quire::cpu
