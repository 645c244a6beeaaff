#include <algorithm>
#include <cstring>
#include <optional>

#include "backend/cpu/ops/rows.h"
#include "runtime/group_pooling.h"

// Compress and RotateHeads.
namespace quire::cpu {
namespace {

static_assert(sizeof(RunningMean) == Compress::kFloatsPerColumn * sizeof(float));

void turn_pair(float* pair, float cosine, float sine) {
  const float first = pair[0];
  pair[0] = first * cosine - pair[1] * sine;
  pair[1] = pair[1] * cosine + first * sine;
}

// `cache` is latent, with one head. This may overwrite `numbers`.
void write_entry(const CacheLayout& cache, const ForwardPass& pass, const BatchSequence& run, int position,
                 float* numbers) {
  const auto page = static_cast<size_t>(pass.batch.pages[run.page_table(cache.group) + position / kTile]);
  store_key(cache, numbers, pass.cache + page * cache.page_bytes + cache.first_head_offset, cache.slot_of(position));
}

class CompressKernel {
 public:
  CompressKernel(const Compress& op, KernelBuilder& builder, const TierKernels& inner)
      : inner_(inner.rows),
        spans_{op.stride, op.series()},
        epsilon_(op.epsilon),
        frequencies_(op.frequencies),
        rotation_scale_(op.rotation_scale),
        bias_(builder.constant(op.bias)),
        norm_(builder.constant(op.norm)),
        values_(builder.matrix(op.values)),
        gates_(builder.matrix(op.gates)),
        out_(builder.matrix(op.out)),
        size_(values_.width / op.series()),
        page_bytes_(builder.pages.page_bytes),
        pieces_(builder.pages.state_pieces[op.state]) {
    if (op.cache >= 0) cache_ = cache_layout(builder, op.cache);
  }

  void operator()(const ForwardPass& pass) const {
    for_each_row(pass.pool, pass.tokens, values_.width, [&](int token) {
      const BatchSequence& run = pass.sequence_of(token);
      const int position = pass.batch.positions[token];
      if (out_.width > 0 && (position + 1) % spans_.stride != 0) std::fill_n(out_.row(token), size_, 0.0F);
      spans_.share_out(
          run, position, [&](int entry) { finish(pass, run, entry); },
          [&](int entry, int end) {
            const std::vector<RunningMean> means = pool(pass, run, entry, end);
            std::memcpy(piece(pass, run.new_state, entry), means.data(), sizeof(RunningMean) * means.size());
          });
    });
  }

 private:
  std::byte* piece(const ForwardPass& pass, int32_t state, int entry) const {
    const StatePiece place = pieces_[entry % spans_.series];
    return pass.cache + static_cast<size_t>(pass.batch.pages[state + place.page]) * page_bytes_ + place.offset;
  }

  std::vector<RunningMean> pool(const ForwardPass& pass, const BatchSequence& run, int entry, int end) const {
    std::vector<RunningMean> means(size_);
    if (spans_.start_of(entry) < run.first_position) {
      std::copy_n(reinterpret_cast<const RunningMean*>(piece(pass, run.old_state, entry)), size_, means.begin());
    }
    for (int position = std::max(spans_.start_of(entry), run.first_position); position < end; ++position) {
      const int token = run.first_token + position - run.first_position;
      const int first = spans_.part_for(entry, position) * size_;
      const int first_bias = position % spans_.stride * values_.width + first;
      for (int column = 0; column < size_; ++column) {
        const float gate = gates_.width == 0 ? 0 : gates_.row(token)[first + column];
        means[column].add(gate + (bias_ == nullptr ? 0 : bias_[first_bias + column]),
                          values_.row(token)[first + column]);
      }
    }
    return means;
  }

  void finish(const ForwardPass& pass, const BatchSequence& run, int entry) const {
    const int last = spans_.end_of(entry) - 1;
    std::vector<float> pooled(round_up(size_, kTile));
    std::ranges::transform(pool(pass, run, entry, last + 1), pooled.begin(), &RunningMean::mean);
    std::vector<float> numbers = pooled;
    if (norm_ != nullptr) {
      inner_.normalise({.epsilon = epsilon_, .width = size_, .weight = norm_}, pooled.data(), numbers.data());
    }
    float* pair = numbers.data() + size_ - 2 * frequencies_.size();
    for (const float frequency : frequencies_) {
      const Rotation rotation = portable_rotation(entry * spans_.stride, frequency);
      turn_pair(std::exchange(pair, pair + 2), rotation.cosine * rotation_scale_, rotation.sine * rotation_scale_);
    }
    if (out_.width > 0) std::copy_n(numbers.begin(), size_, out_.row(run.first_token + last - run.first_position));
    if (cache_) write_entry(*cache_, pass, run, last, numbers.data());
  }

  const RowKernels& inner_;
  EntrySpans spans_;
  float epsilon_;
  std::vector<float> frequencies_;
  float rotation_scale_;
  const float* bias_;
  const float* norm_;
  Matrix values_;
  Matrix gates_;
  Matrix out_;
  int size_;
  size_t page_bytes_;
  std::vector<StatePiece> pieces_;  // Each is a RunningMean for each column.
  std::optional<CacheLayout> cache_;
};

class RotateHeadsKernel {
 public:
  RotateHeadsKernel(const RotateHeads& op, KernelBuilder& builder, const TierKernels& inner)
      : inner_(inner.rows),
        normalises_(op.normalises),
        direction_(op.undoes ? -1 : 1),
        epsilon_(op.epsilon),
        key_norm_(builder.constant(op.key_norm)),
        in_(builder.matrix(op.in)),
        key_(builder.matrix(op.key)),
        rotations_(builder.matrix(op.rotations)),
        out_(builder.matrix(op.out)),
        size_(out_.width / op.heads) {
    if (op.cache >= 0) cache_ = cache_layout(builder, op.cache);
  }

  void operator()(const ForwardPass& pass) const {
    for_each_row(pass.pool, pass.rows(out_), out_.width, [&](int row) {
      for (int first = 0; first < out_.width; first += size_) {
        transform(in_.row(row) + first, normalises_, nullptr, row, out_.row(row) + first);
      }
      if (!cache_) return;
      std::vector<float> key(round_up(size_, kTile));
      transform(key_.row(row), true, key_norm_, row, key.data());
      write_entry(*cache_, pass, pass.sequence_of(row), pass.batch.positions[row], key.data());
    });
  }

 private:
  void transform(const float* in, bool normalises, const float* weight, int row, float* out) const {
    if (normalises) {
      inner_.normalise({.epsilon = epsilon_, .width = size_, .weight = weight}, in, out);
    } else {
      std::copy_n(in, size_, out);
    }
    const float* rotations = rotations_.row(row);
    const ptrdiff_t pairs = rotations_.width / 2;
    for (ptrdiff_t i = 0; i < pairs; ++i) {
      turn_pair(out + size_ - 2 * (pairs - i), rotations[i], direction_ * rotations[pairs + i]);
    }
  }

  const RowKernels& inner_;
  bool normalises_;
  float direction_;
  float epsilon_;
  const float* key_norm_;
  Matrix in_;
  Matrix key_;
  Matrix rotations_;
  Matrix out_;
  int size_;
  std::optional<CacheLayout> cache_;
};

}  // namespace

void add_compressor_kernels(KernelTable& table) {
  add_tiered<Compress>(table, "fp32, a token at a time", kConstruct<CompressKernel>);
  add_tiered<RotateHeads>(table, "fp32", kConstruct<RotateHeadsKernel>);
}

}  // namespace quire::cpu
