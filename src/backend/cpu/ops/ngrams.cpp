#include <array>

#include "backend/cpu/ops/rows.h"
#include "runtime/stream_math.h"

namespace quire::cpu {
namespace {

// The tables are far larger than all other weights, and a step reads a few rows, so they stay in their mapped files.
// The state is the latest ids, newest first.
class NgramKernel {
 public:
  NgramKernel(const EmbedNgrams& op, KernelBuilder& builder)
      : op_(op),
        out_(builder.matrix(op.out)),
        page_bytes_(builder.pages.page_bytes),
        piece_(builder.pages.state_pieces[op.state].front()) {}

  void operator()(const ForwardPass& pass) const {
    pass.pool.for_each(pass.tokens, [&](int token, int /*thread*/) {
      const auto id_of = [&](int back) { return id_before(pass, token, back); };
      Strip strip;
      float* out = out_.row(token);
      for (size_t head = 0; head < op_.tables.size(); ++head) {
        const Tensor& table = *op_.tables[head];
        const uint64_t hash = hash_ngram(op_.multipliers.data(), op_.lengths[head], op_.separator, id_of);
        table.read(static_cast<int64_t>(hash % static_cast<uint64_t>(table.rows())), 1, strip);
        decode(table.encoding(), strip, out);
        out += table.columns();
      }
    });
    const auto count = static_cast<int>(op_.multipliers.size());
    for (const BatchSequence& sequence : pass.sequence_list()) {
      const int last = sequence.first_token + sequence.token_count - sequence.draft_tokens - 1;
      std::array<int32_t, kMaxNgram> ids{};
      for (int back = 0; back < count; ++back) ids[back] = id_before(pass, last, back);
      std::copy_n(ids.begin(), count, state_at(pass, sequence.new_state));
    }
  }

 private:
  int32_t* state_at(const ForwardPass& pass, int32_t first_page) const {
    const auto page = static_cast<size_t>(pass.batch.pages[first_page + piece_.page]);
    return reinterpret_cast<int32_t*>(pass.cache + page * page_bytes_ + piece_.offset);
  }

  int32_t id_before(const ForwardPass& pass, int token, int back) const {
    const BatchSequence& sequence = pass.sequence_of(token);
    const int index = token - back - sequence.first_token;
    if (index >= 0) return pass.batch.id(token - back);
    return sequence.first_position == 0 ? op_.separator : state_at(pass, sequence.old_state)[-index - 1];
  }

  EmbedNgrams op_;
  Matrix out_;
  size_t page_bytes_;
  StatePiece piece_;
};

}  // namespace

void add_ngram_kernels(KernelTable& table) {
  add_portable<EmbedNgrams>(table, "decodes rows from the mapped files", kConstruct<NgramKernel>);
}

}  // namespace quire::cpu
