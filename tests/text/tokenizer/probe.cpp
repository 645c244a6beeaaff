// Loads the tokenizer at argv[1], then answers each line of JSON on standard input with one on standard output.
#include <ctime>
#include <iostream>
#include <thread>

#include "base/error.h"
#include "base/json.h"
#include "text/tokenizer/detokenizer.h"
#include "text/tokenizer/tokenizer.h"

namespace quire {
namespace {

std::vector<TokenId> encode(const Tokenizer& tokenizer, const Json& call) {
  std::vector<ByteRange> plain;
  for (const Json& range : call.value("plain", Json::array())) plain.push_back({range[0], range[1]});
  std::string text = call.value("text", "");
  for (const Json& byte : call.value("bytes", Json::array())) text += byte.get<char>();
  return tokenizer.encode(text, call.value("add_special_tokens", false), plain);
}

Json encode_on_threads(const Tokenizer& tokenizer, const Json& call) {
  std::vector<std::vector<TokenId>> results(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (auto& ids : results) threads.emplace_back([&] { ids = encode(tokenizer, call); });
  }
  return results;
}

Json time_encoding(const Tokenizer& tokenizer, const Json& call) {
  const std::clock_t start = std::clock();
  const std::vector<TokenId> ids = encode(tokenizer, call);
  const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  return {{"cpu_seconds", seconds}, {"text", tokenizer.decode(ids, false)}};
}

Json stream(const Tokenizer& tokenizer, const Json& call) {
  const auto prompt = call.value("prompt", std::vector<TokenId>());
  Detokenizer detokenizer(tokenizer, call.value("skip_special_tokens", false), prompt);
  std::vector<std::string> pieces;
  for (const TokenId id : call["ids"]) pieces.push_back(detokenizer.push(id, id == call.value("keep", -1)));
  pieces.push_back(detokenizer.finish());
  return pieces;
}

Json describe_token(const Tokenizer& tokenizer, TokenId id) {
  const std::string_view bytes = tokenizer.bytes(id);
  return {{"spelling", tokenizer.spelling(id)},
          {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())},
          {"special", tokenizer.is_special(id)},
          {"found", tokenizer.find(tokenizer.spelling(id)).value_or(-1)}};
}

Json answer(const Tokenizer& tokenizer, const Json& call) {
  const std::string name = call["call"];
  if (name == "encode") return encode(tokenizer, call);
  if (name == "encode_pair") {
    const auto [ids, second_segment] =
        tokenizer.encode_pair(call["first"].get<std::string>(), call["second"].get<std::string>(), call["max_tokens"]);
    return {ids, second_segment};
  }
  if (name == "encode_on_threads") return encode_on_threads(tokenizer, call);
  if (name == "time_encoding") return time_encoding(tokenizer, call);
  if (name == "decode") return tokenizer.decode(call["ids"].get<std::vector<TokenId>>(), call["skip_special_tokens"]);
  if (name == "stream") return stream(tokenizer, call);
  if (name == "token") return describe_token(tokenizer, call["id"]);
  return {{"size", tokenizer.size()},
          {"bos", tokenizer.bos().value_or(-1)},
          {"eos", tokenizer.eos().value_or(-1)},
          {"end_tokens", tokenizer.end_tokens()},
          {"named_tokens", tokenizer.named_tokens()}};
}

}  // namespace
}  // namespace quire

int main(int /*argc*/, char** argv) {
  std::ios::sync_with_stdio(false);
  std::shared_ptr<const quire::Tokenizer> tokenizer;
  for (std::string line; std::getline(std::cin, line);) {
    quire::Json reply;
    try {
      if (!tokenizer) tokenizer = quire::load_tokenizer(argv[1]);
      reply["result"] = quire::answer(*tokenizer, quire::parse_json(line, "the call"));
    } catch (const quire::Error& error) {
      reply["error"] = error.what();
    }
    std::cout << quire::dump_json(reply) << '\n' << std::flush;
  }
}
