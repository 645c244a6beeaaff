#include "cli/commands/sample_ops.h"

#include <utility>

namespace quire {
namespace {

constexpr int kWidth = 4096;
constexpr int kHeads = 32;
constexpr int kHeadSize = kWidth / kHeads;

class Samples {
 public:
  explicit Samples(const Numerics& numerics) : numerics_(numerics) {}

  std::vector<Program> all() && {
    add_weight_ops();
    add_row_ops();
    add_stream_ops();
    for (const DType type : {numerics_.cache, DType::f8_e4m3, DType::i8}) {
      for (const int head_size : {64, 128, 256}) add_attention({.kv_heads = 8, .head_size = head_size, .type = type});
    }
    add_attention({.kv_heads = 1, .head_size = 576, .type = numerics_.cache, .latent_size = 512});
    add_sparse_ops();
    add_compressor_ops();
    add_recurrent_ops();
    return std::move(programs_);
  }

 private:
  ValueId value(int width = kWidth) { return next_.add_value({width, numerics_.activations}); }
  ValueId floats(int width) { return next_.add_value({width, DType::f32}); }
  static std::vector<float> ones(int count) { return std::vector(static_cast<size_t>(count), 1.0F); }

  void add(Op op) {
    next_.dtype = numerics_.dtype;
    next_.ops.push_back(std::move(op));
    next_.max_tokens = 512;
    next_.max_outputs = 64;
    programs_.push_back(std::exchange(next_, {}));
  }

  void add_weight_ops() {
    std::vector<TensorPtr> weights;
    for (const Encoding& encoding : known_encodings(kWidth))
      weights.push_back(random_tensor("", kWidth, kWidth, encoding));
    for (const TensorPtr& weight : weights) add(Linear{.weights = {weight}, .in = value(), .out = value()});
    for (const TensorPtr& weight : weights) add(Embed{.table = weight, .out = value()});
    for (const TensorPtr& weight : weights) {
      add(Experts{.experts = std::vector(8, Experts::Expert{weight, weight, weight}),
                  .in = value(),
                  .routes = floats(4),
                  .out = value()});
    }
    const TensorPtr head = random_tensor("", kHeadSize, kHeadSize, dense_encoding(numerics_.dtype));
    add(HeadLinear{std::vector(kHeads, head), value(), value()});
    next_.adapters = {.slots = 1, .max_rank = 16, .type = numerics_.dtype, .sites = {{"", kWidth, kWidth}}};
    add(Adapt{.targets = {{0, value()}}, .in = value(), .out = value()});
  }

  void add_row_ops() {
    add(Feed{.in = value(), .out = value()});
    add(Add{value(), value(), value()});
    add(Scale{.factor = 2, .in = value(), .out = value()});
    add(Affine{.in = value(), .out = value()});
    add(Shuffle{std::vector<int32_t>(kWidth), value(), value(), value()});
    add(Norm{.weight = ones(kWidth), .in = value(), .out = value()});
    add(Gate{Activation::silu, value(), value(), value()});
    add(Route{.logits = floats(8), .out = floats(4)});
    add(SparseMixer{.logits = floats(8), .out = floats(4)});
    add(Rotations{.frequencies = ones(kHeadSize / 2), .out = floats(kHeadSize)});
    add(Gather{value(), value()});
    add(FrameConvolution{1, ones(kWidth), value(), value()});
    add(NearAttention{kHeads, 1, 1, ones(kWidth), value(), value(), value(), value()});
    add(Combine{.ranks = {0, 1}, .in = value(), .out = value()});
    add(Handover{.in = value(), .out = value()});
    add(SelectOutputs{value(), next_.add_value({kWidth, numerics_.activations, Rows::outputs})});
    add(MergeRows{value(), next_.add_value({4 * kWidth, numerics_.activations, Rows::outputs})});
  }

  void add_stream_ops() {
    constexpr int kStreams = 4;
    constexpr int kAll = kStreams * kWidth;
    add(WeighStreams{kStreams, 1, 1, 1, ones(kStreams * kAll), ones(kStreams), ones(kStreams), value(kAll),
                     floats(kStreams)});
    add(ReadStreams{.norm = ones(kWidth), .in = value(kAll), .out = value()});
    add(GateStreams{value(kAll), value(kAll), value()});
    add(WriteStreams{.in = value(kAll), .added = value(), .gates = value(kStreams), .out = value(kAll)});
    add(MatchStreams{value(kAll), value(kAll), value(), value(kAll)});
    add(AttendResiduals{1, ones(kWidth), ones(kWidth), {value(), value()}, value()});
    next_.states = {{1, 1}};
    add(EmbedNgrams{0, 0, {1}, {random_tensor("", 1, kWidth, dense_encoding(numerics_.dtype))}, {1}, value()});
  }

  void add_compressor_ops() {
    add(RotateHeads{.heads = kHeads, .in = value(), .rotations = floats(kHeadSize), .out = value()});
    next_.states = {{1, Compress::kFloatsPerColumn * kHeadSize}};
    add(Compress{.stride = 4, .values = value(kHeadSize), .out = value(kHeadSize)});
  }

  void add_attention(const CacheInfo& cache) {
    const int kv_width = cache.kv_heads * cache.head_size;
    next_.caches = {cache};
    add(PrepareAttention{.heads = kHeads,
                         .query = value(kHeads * cache.head_size),
                         .key = value(kv_width),
                         .value = cache.latent_size > 0 ? kNoValue : value(kv_width),
                         .rotations = floats(cache.head_size - cache.latent_size),
                         .out = value(kHeads * cache.head_size)});
    next_.caches = {cache};
    add(Attention{
        .heads = kHeads, .query = value(kHeads * cache.head_size), .out = value(kHeads * cache.value_size())});
  }

  void add_sparse_ops() {
    next_.caches = {
        {.kv_heads = 1, .head_size = kHeadSize, .type = numerics_.cache, .latent_size = kHeadSize, .stride = 1}};
    add(ChooseKeys{.heads = kHeads, .query = value(), .weights = value(kHeads), .out = floats(2048)});
    next_.caches = {{.kv_heads = 1, .head_size = 576, .type = numerics_.cache, .latent_size = 512, .stride = 1}};
    add(SparseAttention{
        .cache = 0, .heads = kHeads, .query = value(kHeads * 576), .chosen = floats(2048), .out = value(kHeads * 512)});
  }

  void add_recurrent_ops() {
    constexpr int kTaps = 4;
    next_.states = {{kWidth / ShortConvolution::kChannels, (kTaps - 1) * ShortConvolution::kChannels}};
    add(ShortConvolution{.taps = kTaps, .weights = ones(kWidth * kTaps), .in = value(), .out = value()});
    next_.states = {{kHeads, StateSpace::piece_floats(kHeadSize, kHeadSize, numerics_.activations)}};
    add(StateSpace{0, kHeads, kHeads, ones(kHeads), ones(kHeads), ones(kHeads), 0, 1, value(), value(), value(),
                   value(kHeads), value(), value()});
    next_.states = {{kHeads, kHeadSize * kHeadSize}};
    add(DeltaRule{0, kHeads, kHeads, ones(kHeads), ones(kHeads), value(), value(), value(), value(kHeads),
                  value(kHeads), value()});
  }

  Numerics numerics_;
  Program next_;
  std::vector<Program> programs_;
};

}  // namespace

std::vector<Program> sample_ops(const Numerics& numerics) { return Samples(numerics).all(); }

}  // namespace quire
