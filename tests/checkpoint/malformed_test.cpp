#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <random>

#include "base/error.h"
#include "checkpoint/checkpoint.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

template <typename T>
std::string raw(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string counted(const std::string& text) { return raw<uint64_t>(text.size()) + text; }

// A llama file with an embedding of [4][32] in Q8_0, and a query matrix of [8][32] in F16.
struct GgufParts {
  uint32_t version = 3;
  uint64_t tensor_count = 2;
  uint32_t alignment = 32;
  std::string scores = raw<uint32_t>(6) + raw<uint64_t>(2) + raw(0.5F) + raw(1.5F);
  std::vector<uint64_t> dimensions = {32, 4};
  uint32_t type = 8;
  uint64_t offset = 512;

  std::string bytes() const {
    const auto size = [](const std::string& key, uint32_t value) {
      return counted(key) + raw<uint32_t>(4) + raw(value);
    };
    std::string file = "GGUF" + raw(version) + raw(tensor_count) + raw<uint64_t>(9);
    file += counted("general.architecture") + raw<uint32_t>(8) + counted("llama");
    file += size("general.alignment", alignment) + size("llama.context_length", 64);
    file += size("llama.embedding_length", 32) + size("llama.feed_forward_length", 64);
    file += size("llama.block_count", 1) + size("llama.attention.head_count", 4);
    file += counted("llama.attention.layer_norm_rms_epsilon") + raw<uint32_t>(6) + raw(1e-5F);
    file += counted("tokenizer.ggml.scores") + raw<uint32_t>(9) + scores;
    file += counted("blk.0.attn_q.weight") + raw<uint32_t>(2) + raw<uint64_t>(32) + raw<uint64_t>(8);
    file += raw<uint32_t>(1) + raw<uint64_t>(0);
    file += counted("token_embd.weight") + raw(static_cast<uint32_t>(dimensions.size()));
    for (const uint64_t extent : dimensions) file += raw(extent);
    file += raw(type) + raw(offset);
    file.resize((file.size() + 31) / 32 * 32);
    return file + std::string(kData, '\x11');
  }

  static constexpr size_t kData = 512 + 4 * 34;
};

// The same two matrices, with the query in GPTQ.
constexpr std::string_view kSafetensorsHeader = R"({"__metadata__":{"format":"pt"},
"model.embed_tokens.weight":{"dtype":"BF16","shape":[4,32],"data_offsets":[0,256]},
"model.layers.0.self_attn.q_proj.qweight":{"dtype":"I32","shape":[4,8],"data_offsets":[256,384]},
"model.layers.0.self_attn.q_proj.qzeros":{"dtype":"I32","shape":[1,1],"data_offsets":[384,388]},
"model.layers.0.self_attn.q_proj.scales":{"dtype":"F16","shape":[1,8],"data_offsets":[388,404]},
"model.layers.0.self_attn.q_proj.g_idx":{"dtype":"I32","shape":[32],"data_offsets":[404,532]}})";
constexpr size_t kSafetensorsData = 532;

std::string safetensors_bytes(std::string_view replaced = "", std::string_view replacement = "") {
  std::string header(kSafetensorsHeader);
  header.replace(header.find(replaced), replaced.size(), replacement);
  return counted(header) + std::string(kSafetensorsData, '\0');
}

class Malformed : public testing::Test {
 protected:
  Malformed() {
    fs::create_directories(folder_);
    std::ofstream(folder_ / "config.json") << R"({"quantization_config": {"quant_method": "gptq", "bits": 4}})";
  }
  ~Malformed() override { fs::remove_all(folder_); }

  // The error's message, or nothing where the file loads. Any other exception fails the test.
  std::string load(const std::string& file, const std::string& bytes) const {
    fs::remove(folder_ / file);
    std::ofstream(folder_ / file, std::ios::binary) << bytes;
    try {
      const auto checkpoint = open_checkpoint({.model = file.ends_with(".gguf") ? folder_ / file : folder_});
      decode_all(*checkpoint->matrix("model.embed_tokens.weight", 4, 32, MatrixRole::table));
      decode_all(*checkpoint->matrix("model.layers.0.self_attn.q_proj.weight", 8, 32, MatrixRole::projection));
      return "";
    } catch (const Error& error) {
      return error.what();
    }
  }

  void expect_error(const std::string& file, const std::string& bytes, const std::string& cause) const {
    EXPECT_THAT(load(file, bytes), testing::AllOf(testing::HasSubstr(file), testing::HasSubstr(cause)));
  }

  void fuzz(const std::string& file, const std::string& seed, size_t data_bytes) const {
    constexpr int kRounds = 4000;
    constexpr uint64_t kEdges[] = {0, 1, 255, 1ULL << 31, 0xFFFFFFFF, 1ULL << 62, 1ULL << 63, ~0ULL};
    ASSERT_EQ(load(file, seed), "");
    for (size_t size = 0; size < seed.size(); ++size) ASSERT_NE(load(file, seed.substr(0, size)), "") << size;
    std::mt19937 random(1);
    int loaded = 0;
    for (int round = 0; round < kRounds; ++round) {
      std::string bytes = seed;
      for (size_t edits = 1 + random() % 2; edits > 0; --edits) {
        char* at = &bytes[random() % (seed.size() - data_bytes)];
        if (round % 3 == 0) std::memcpy(at, &kEdges[random() % std::size(kEdges)], 4 << random() % 2);
        if (round % 3 == 1) *at = static_cast<char>(*at ^ 1 << random() % 8);
        if (round % 3 == 2) *at = "0123456789-e.,[]"[random() % 16];
      }
      if (load(file, bytes).empty()) ++loaded;
    }
    // Both outcomes occur, so the edits do reach past the first check.
    EXPECT_GT(loaded, 0);
    EXPECT_LT(loaded, kRounds / 2);
  }

 private:
  fs::path folder_ = fs::temp_directory_path() / fmt::format("quire-malformed-{}", getpid());
};

// fault(37)
TEST_F(Malformed, GgufErrorsNameTheFileAndTheCause) {
  const auto expect = [this](const GgufParts& parts, const char* cause) {
    expect_error("m.gguf", parts.bytes(), cause);
  };
  expect({.version = 1}, "GGUF version 1");
  expect({.version = 3 << 24}, "big-endian");
  expect({.tensor_count = 1ULL << 40}, "claims 1099511627776 tensors");
  expect({.alignment = 0}, "'general.alignment' must be an integer from 1");
  expect({.alignment = 24}, "no power of two");
  expect({.scores = raw<uint32_t>(6) + raw(1ULL << 61)}, "array items");
  expect({.scores = raw<uint32_t>(99) + raw<uint64_t>(1)}, "unknown value type 99");
  expect({.dimensions = {32, 0}}, "a dimension of 0");
  expect({.dimensions = {32, 1, 1, 1, 4}}, "5 dimensions");
  expect({.dimensions = {1ULL << 40, 1ULL << 40}}, "overflows");
  expect({.dimensions = {1ULL << 31, 1ULL << 31}, .type = 0}, "overflows");
  expect({.dimensions = {48, 2}}, "Q8_0's blocks of 32 do not divide");
  expect({.dimensions = {32, 3}}, "has the shape [3, 32], but the config implies [4, 32]");
  expect({.type = 41}, "the type Q1_0");
  expect({.offset = 544}, "is truncated");
  expect({.offset = ~0ULL - 31}, "is truncated");
  expect({.offset = 8}, "no multiple of 32");
  expect_error("m.gguf", "<!DOCTYPE html>", "not a GGUF file");
}

// fault(37)
TEST_F(Malformed, GgufArraysKeepTheirOwnElementWidth) {
  EXPECT_EQ(load("m.gguf", GgufParts{.scores = raw<uint32_t>(0) + raw<uint64_t>(3) + "abc"}.bytes()), "");
}

// fault(37)
TEST_F(Malformed, SafetensorsErrorsNameTheFileAndTheCause) {
  const auto expect = [this](const char* replaced, const char* replacement, const char* cause) {
    expect_error("model.safetensors", safetensors_bytes(replaced, replacement), cause);
  };
  expect("[4,32]", "[0,32]", "its shape and type need 0");
  expect("[4,32]", "[-4,-32]", "a dimension of -4");
  expect("[4,32]", "[4294967296,4294967296]", "overflows");
  expect("[4,32]", "[32,4]", "has the shape [32, 4], but the config implies [4, 32]");
  expect("[0,256]", "[256,0]", "must be a start and an end");
  expect("[0,256]", "[1000,1256]", "is truncated");
  expect("[0,256]", "[0,18446744073709551615]", "must be a list of integers");
  expect("\"F16\"", "\"I16\"", "has the type I16");
  expect("[404,532]}}", "[404,532]}", "not valid JSON");
  expect_error("model.safetensors", "<!DOCTYPE html>", "not a safetensors file");
  expect_error("model.safetensors", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer");
  std::string bad_group = safetensors_bytes();
  bad_group.back() = 1;
  expect_error("model.safetensors", bad_group, "does not put the columns into groups of 32");
}

TEST_F(Malformed, FuzzedGgufLoadsOrFailsCleanly) { fuzz("m.gguf", GgufParts().bytes(), GgufParts::kData); }

TEST_F(Malformed, FuzzedSafetensorsLoadOrFailCleanly) {
  fuzz("model.safetensors", safetensors_bytes(), kSafetensorsData);
}

}  // namespace
}  // namespace quire
