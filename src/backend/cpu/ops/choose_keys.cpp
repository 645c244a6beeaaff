#include <algorithm>
#include <numeric>

#include "backend/cpu/ops/cached_entries.h"
#include "runtime/kernels/sparse_rules.h"
#include "runtime/portable_math.h"

namespace quire::cpu {
namespace {

class ChooseKeysKernel {
 public:
  ChooseKeysKernel(const ChooseKeys& op, KernelBuilder& builder, const TierKernels& inner)
      : op_(op),
        inner_(inner.sparse),
        layout_(cache_layout(builder, op.cache)),
        candidates_(candidates_of(op, builder.program, builder.options.max_length)),
        query_(builder.matrix(op.query)),
        weights_(builder.matrix(op.weights)),
        key_(builder.matrix(op.key)),
        out_(builder.matrix(op.out)),
        lanes_(op.block > 0 ? op.heads : round_up(op.heads, kTile)),
        item_entries_(round_up(kItemEntries, candidates_.run)) {
    const auto most = static_cast<size_t>(candidates_.at(builder.options.max_length - 1));
    const auto columns = static_cast<size_t>(round_up(kGroupTokens * lanes_, kTile));
    const auto size = static_cast<size_t>(layout_.row_size());
    thread_floats_ = std::max(most, columns * (1 + size + kKeysAtOnce) + size * kKeysAtOnce);
    const size_t row_floats = most * static_cast<size_t>(op.choices());
    score_floats_ = std::max(kGroupTokens * row_floats,
                             std::min(kScoreFloats, row_floats * static_cast<size_t>(builder.program.max_tokens)));
    const size_t floats = score_floats_ + static_cast<size_t>(threads_of(builder)) * thread_floats_;
    scores_ = reinterpret_cast<float*>(builder.scratch(sizeof(float) * floats));
  }

  void operator()(const ForwardPass& pass) const {
    if (op_.key != kNoValue) store_keys(pass);
    std::vector<Group> groups;
    size_t used = 0;
    for (const BatchSequence& sequence : pass.sequence_list()) {
      for (int first = 0; first < sequence.token_count; first += kGroupTokens) {
        Group group{sequence.first_token + first, std::min(kGroupTokens, sequence.token_count - first),
                    sequence.first_position + first};
        if (candidates_.need_scores(group.last_position())) group.pitch = candidates_.at(group.last_position());
        const size_t floats = static_cast<size_t>(group.pitch) * static_cast<size_t>(group.tokens * op_.choices());
        if (used + floats > score_floats_) {
          choose(pass, groups);
          groups.clear();
          used = 0;
        }
        group.scores = scores_ + used;
        used += floats;
        groups.push_back(group);
      }
    }
    choose(pass, groups);
  }

 private:
  static constexpr int kGroupTokens = 8;
  static constexpr int kKeysAtOnce = 32;
  static constexpr int kItemEntries = 1024;
  static constexpr size_t kScoreFloats = size_t{4} << 20;

  // Consecutive tokens of one sequence, which share a pass over its keys.
  struct Group {
    int first_token = 0;
    int tokens = 0;
    int first_position = 0;
    ptrdiff_t pitch = 0;      // 0: every candidate is chosen.
    float* scores = nullptr;  // [token][choice][pitch]

    int last_position() const { return first_position + tokens - 1; }
  };

  float* space_of(int thread) const { return scores_ + score_floats_ + static_cast<size_t>(thread) * thread_floats_; }

  void store_keys(const ForwardPass& pass) const {
    for (int token = 0; token < pass.tokens; ++token) {
      const int position = pass.batch.positions[token];
      if ((position + 1) % layout_.stride != 0) continue;
      std::copy_n(key_.row(token), key_.width, space_of(0));
      CachedEntries(layout_, pass, token, 0).store(position, space_of(0));
    }
  }

  void choose(const ForwardPass& pass, const std::vector<Group>& groups) const {
    std::vector<std::pair<const Group*, int>> items;
    for (const Group& group : groups) {
      const int entries = group.pitch > 0 ? candidates_.entries_at(group.last_position()) : 0;
      for (int first = 0; first < entries; first += item_entries_) items.emplace_back(&group, first);
    }
    pass.pool.for_each(static_cast<int>(items.size()), [&](int index, int thread) {
      const auto& [group, first] = items[static_cast<size_t>(index)];
      score(pass, *group, first, space_of(thread));
    });

    items.clear();
    for (const Group& group : groups) {
      for (int row = 0; row < group.tokens * op_.choices(); ++row) items.emplace_back(&group, row);
    }
    pass.pool.for_each(static_cast<int>(items.size()), [&](int index, int thread) {
      const auto& [group, row] = items[static_cast<size_t>(index)];
      const int token = row / op_.choices();
      float* out = out_.row(group->first_token + token) + ptrdiff_t{row % op_.choices()} * candidates_.count;
      pick(group->scores + row * group->pitch, candidates_.at(group->first_position + token),
           reinterpret_cast<uint32_t*>(space_of(thread)), out);
    });
  }

  void score(const ForwardPass& pass, const Group& group, int first_entry, float* space) const {
    const int columns = round_up(group.tokens * lanes_, kTile);
    const ptrdiff_t size = layout_.row_size();
    float* weights = space;
    float* queries = weights + columns;  // [element][token][lane]
    float* dots = queries + size * columns;
    float* keys = dots + ptrdiff_t{kKeysAtOnce} * columns;
    std::fill(weights, dots, 0.0F);
    for (int token = 0; token < group.tokens; ++token) {
      const float* query = query_.row(group.first_token + token);
      for (int head = 0; head < op_.heads; ++head) {
        const int column = token * lanes_ + head;
        weights[column] = op_.weights == kNoValue ? 1 : weights_.row(group.first_token + token)[head];
        for (ptrdiff_t i = 0; i < layout_.head_size; ++i) queries[i * columns + column] = *query++;
      }
    }

    const CachedEntries cached(layout_, pass, group.first_token, 0);
    const int end = std::min(first_entry + item_entries_, candidates_.entries_at(group.last_position()));
    for (int first = first_entry; first < end; first += kKeysAtOnce) {
      const int count = std::min(kKeysAtOnce, end - first);
      for (int i = 0; i < count; ++i) {
        cached.widen_key(inner_, last_position_of(first + i, layout_.stride), keys + i * size);
      }
      inner_.multiply({count, layout_.head_size, columns, keys, size, 1, queries, columns, dots, columns});
      for (int token = 0; token < group.tokens; ++token) {
        const ptrdiff_t lane = ptrdiff_t{token} * lanes_;
        float* scores = group.scores + group.pitch * token * op_.choices();
        const int seen = std::min(count, candidates_.entries_at(group.first_position + token) - first);
        if (op_.block > 0) {
          keep_greatest(dots + lane, columns, first, seen, scores, group.pitch);
        } else {
          inner_.weigh_heads(dots + lane, columns, seen, weights + lane, lanes_, scores + first);
        }
      }
    }
  }

  void keep_greatest(const float* dots, int stride, int first_entry, int count, float* scores, ptrdiff_t pitch) const {
    for (int entry = first_entry; entry < first_entry + count; ++entry, dots += stride) {
      float* score = scores + entry / op_.block;
      const bool is_first = entry % op_.block == 0;
      for (int head = 0; head < op_.heads; ++head, score += pitch) {
        *score = is_first ? dots[head] : std::max(*score, dots[head]);
      }
    }
  }

  void pick(const float* scores, int all, uint32_t* orders, float* out) const {
    const int count = candidates_.count;
    if (all <= count) {
      std::iota(out, out + all, 0.0F);
      std::fill(out + all, out + count, -1.0F);
      return;
    }
    const auto order_at = [&](int index) { return candidates_.order(bits_of_float(scores[index]), index, all); };
    for (int index = 0; index < all; ++index) orders[index] = order_at(index);
    std::nth_element(orders, orders + count - 1, orders + all, std::greater{});
    const uint32_t least = orders[count - 1];
    auto ties = std::count(orders, orders + count, least);
    for (int index = 0; index < all; ++index) {
      const uint32_t order = order_at(index);
      if (order > least || (order == least && ties-- > 0)) *out++ = static_cast<float>(index);
    }
  }

  ChooseKeys op_;
  const SparseKernels& inner_;
  CacheLayout layout_;
  Candidates candidates_;
  Matrix query_;
  Matrix weights_;
  Matrix key_;
  Matrix out_;
  int lanes_;  // For each token.
  int item_entries_;
  size_t thread_floats_ = 0;
  size_t score_floats_ = 0;
  float* scores_ = nullptr;  // Each thread's space follows.
};

}  // namespace

void add_choose_keys_kernels(KernelTable& table) {
  add_tiered<ChooseKeys>(table, "fp32, with an exact selection", kConstruct<ChooseKeysKernel>);
}

}  // namespace quire::cpu
