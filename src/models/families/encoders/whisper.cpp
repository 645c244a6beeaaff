#include "models/families/encoders/whisper.h"

#include <algorithm>
#include <cmath>

#include "base/checked.h"
#include "checkpoint/tensors/host_tensor.h"
#include "models/blocks/decoder.h"
#include "models/families/families.h"

namespace quire {
namespace {

// Two convolutions of three taps, the second with a stride of two, make row t from frames 2t - 2 to 2t + 2.
constexpr int kTaps = 3;
constexpr int kStride = 2;
constexpr int kRowFrames = 2 * kTaps - 1;
constexpr NormStyle kNorm{NormKind::layer, 1e-5F, true};

AttentionOptions heads_of(const Config& c) {
  const int hidden = c.size("d_model");
  const int heads = c.size("decoder_attention_heads");
  if (hidden % heads != 0) fail("{}: d_model {} is not a multiple of its {} heads", c.origin(), hidden, heads);
  return {.heads = heads, .kv_heads = heads, .head_size = hidden / heads};
}

Value project(const Scope& scope, Value x) { return linear(scope, x, x.width(), {.bias = true}); }

Heads project_all(const Scope& scope, Value x) {
  return {project(scope["q_proj"], x), linear(scope["k_proj"], x, x.width()), project(scope["v_proj"], x)};
}

Value mlp(const Scope& layer, Value x, int inner, const Config& c) {
  const LinearOptions activated{true, activation_named(c, "activation_function", "gelu")};
  const Value widened = linear(layer["fc1"], norm(layer["final_layer_norm"], x, kNorm), inner, activated);
  return linear(layer["fc2"], widened, x.width(), {.bias = true});
}

Value attend_both_ways(Value query, int cache, int source_rows, const AttentionOptions& options) {
  return query.builder->record(Attention{.cache = cache,
                                         .heads = options.heads,
                                         .scale = static_cast<float>(1 / std::sqrt(options.head_size)),
                                         .bidirectional = source_rows == 0,
                                         .query = query.id,
                                         .source_rows = source_rows},
                               query.width());
}

Value write_cache(const Heads& heads, int cache, const AttentionOptions& options) {
  const PrepareAttention op{
      .cache = cache, .heads = options.heads, .query = heads.query.id, .key = heads.key.id, .value = heads.value.id};
  return heads.query.builder->record(op, heads.query.width());
}

// A convolution's weights are stored as [output][input][tap].
struct Convolution {
  Convolution(const Scope& scope, int output_count, int input_count)
      : outputs(output_count),
        inputs(input_count),
        weights(scope.vector("weight", checked_mul(outputs, checked_mul(inputs, kTaps, "a convolution's width"),
                                                   "a convolution's size"))),
        bias(scope.vector("bias", outputs)) {}

  // `x` holds one input for each of the taps from `first_tap`, side by side. The bias comes with the first tap.
  Value apply(Value x, int first_tap) const {
    std::vector<float> numbers;
    for (int output = 0; output < outputs; ++output) {
      for (int column = 0; column < x.width(); ++column) {
        numbers.push_back(weights[(output * inputs + column % inputs) * kTaps + first_tap + column / inputs]);
      }
    }
    Linear op{.weights = {host_tensor(fmt::format("{}[{}:]", weights.name, first_tap), outputs, std::move(numbers))},
              .in = x.id};
    if (first_tap == 0) op.bias = bias;
    return x.builder->record(std::move(op), outputs);
  }

  int outputs;
  int inputs;
  WeightVector weights;
  WeightVector bias;
};

}  // namespace

Value whisper_convolutions(const Scope& encoder, Builder& b, int bands, int hidden, int rows) {
  const Convolution first(encoder["conv1"], hidden, bands);
  const Convolution second(encoder["conv2"], hidden, hidden);
  const Value frames = b.record(Feed{}, kRowFrames * bands);
  const auto under_tap = [&](int tap) { return first.apply(frames.columns(tap * bands, kTaps * bands), 0); };

  // The first tap of the first row lies on the second convolution's padding.
  std::vector<float> is_inside(checked_mul(rows, hidden, "the size of the encoder's positions"), 1);
  std::fill_n(is_inside.begin(), hidden, 0);
  const Value inside = embed(b, host_tensor("conv2.padding", rows, std::move(is_inside)), EmbedIndex::position);
  Value sum = second.apply(gated(Activation::gelu, under_tap(0), inside), 0);
  for (int tap = 1; tap < kTaps; ++tap) sum += second.apply(activate(Activation::gelu, under_tap(tap)), tap);
  return activate(Activation::gelu, sum);
}

std::shared_ptr<const SourceRows> whisper_source(std::vector<float> features, int bands) {
  features.insert(features.begin(), size_t{kRowFrames / 2} * bands, 0);
  features.resize(features.size() + bands);
  const Digest digest = Sha256().update(std::as_bytes(std::span(features))).finish();
  return std::make_shared<SourceRows>(SourceRows{std::move(features), kRowFrames * bands, kStride * bands, digest});
}

Value whisper(Builder& b, const Config& c) {
  require_setting(c, "scale_embedding", "false");
  const int hidden = c.size("d_model");
  const int rows = c.size("max_source_positions");
  const int positions = c.size("max_target_positions");
  const AttentionOptions options = heads_of(c);
  if (c.size("encoder_attention_heads") != options.heads || positions > rows) {
    fail(ErrorKind::unsupported, "{}: the encoder must have the decoder's heads, and at least its positions",
         c.origin());
  }
  const Scope decoder = b["model.decoder"];
  const TensorPtr embedding = decoder["embed_tokens"].matrix(c.size("vocab_size"), hidden, MatrixRole::table);
  Value x = embed(b, embedding);
  x += embed(b, decoder["embed_positions"].matrix(positions, hidden, MatrixRole::table), EmbedIndex::position);
  for (int index = 0; index < c.size("decoder_layers"); ++index) {
    const Scope layer = decoder["layers"][index];
    const Scope own = layer["self_attn"];
    const Heads heads = project_all(own, norm(layer["self_attn_layer_norm"], x, kNorm));
    x += project(own["out_proj"], attend(own, heads, options));
    const Value query = project(layer["encoder_attn.q_proj"], norm(layer["encoder_attn_layer_norm"], x, kNorm));
    x += project(layer["encoder_attn.out_proj"], attend_both_ways(query, index, rows, options));
    x += mlp(layer, x, c.size("decoder_ffn_dim"), c);
  }
  return output_head(b["proj_out"], norm(decoder["layer_norm"], x, kNorm), embedding,
                     c.flag("tie_word_embeddings", true));
}

// Every layer keeps its keys and values in the first cache of the source's pages, until the decoder's replace them.
void whisper_encoder(Builder& b, const Config& c) {
  const Scope encoder = b["model.encoder"];
  const AttentionOptions options = heads_of(c);
  Value x = whisper_convolutions(encoder, b, c.size("num_mel_bins"), c.size("d_model"), c.size("max_source_positions"));
  x += embed(b, encoder["embed_positions"].matrix(c.size("max_source_positions"), x.width(), MatrixRole::table),
             EmbedIndex::position);
  for (int index = 0; index < c.size("encoder_layers"); ++index) {
    const Scope layer = encoder["layers"][index];
    const Heads heads = project_all(layer["self_attn"], norm(layer["self_attn_layer_norm"], x, kNorm));
    x += project(layer["self_attn.out_proj"], attend_both_ways(write_cache(heads, 0, options), 0, 0, options));
    x += mlp(layer, x, c.size("encoder_ffn_dim"), c);
  }
  x = norm(encoder["layer_norm"], x, kNorm);
  for (int index = 0; index < c.size("decoder_layers"); ++index) {
    const Scope cross = b["model.decoder.layers"][index]["encoder_attn"];
    const Value key = linear(cross["k_proj"], x, x.width());
    write_cache({key, key, project(cross["v_proj"], x)}, index, options);  // Its queries go unread.
  }
}

}  // namespace quire
