#include "engine/load/memory_sharing.h"

#include <gmock/gmock.h>

#include "base/error.h"

namespace quire {
namespace {

using testing::ElementsAre;

MemoryNeeds model_on_card(size_t fixed, size_t least_cache, size_t most_cache) {
  return {.device = "card", .budget = 1000, .fixed = fixed, .least_cache = least_cache, .most_cache = most_cache};
}

TEST(MemorySharing, WhatOneModelDoesNotNeedGoesToTheOthers) {
  const std::vector models = {model_on_card(300, 100, 700), model_on_card(50, 10, 30), model_on_card(100, 20, 900)};
  EXPECT_TRUE(fit_together(models));
  EXPECT_THAT(share_caches(models), ElementsAre(300, 30, 220));
}

TEST(MemorySharing, SharesAreLeftForModelsToCome) {
  const std::vector models = {model_on_card(500, 100, 500)};
  EXPECT_THAT(share_caches(models, 3), ElementsAre(200));
  EXPECT_THAT(share_caches(models), ElementsAre(500));
}

TEST(MemorySharing, TheLongestContextsAreShortenedFirst) {
  const std::vector models = {model_on_card(400, 600, 600), model_on_card(400, 20, 600)};
  EXPECT_FALSE(fit_together(models));
  EXPECT_THAT(share_caches(models), ElementsAre(180, 20));
}

TEST(MemorySharing, HalfOfTheHostsSpareMemoryStaysFree) {
  std::vector models = {model_on_card(100, 10, 450), model_on_card(100, 10, 450)};
  for (MemoryNeeds& model : models) model.is_on_host = true;
  EXPECT_THAT(share_caches(models), ElementsAre(200, 200));
}

TEST(MemorySharing, WeightsThatDoNotFitAreRefused) {
  const std::vector models = {model_on_card(600, 1, 400), model_on_card(600, 1, 400)};
  EXPECT_FALSE(fit_together(models));
  EXPECT_THAT([&] { share_caches(models); }, testing::ThrowsMessage<Error>(testing::HasSubstr("--models-max")));
}

}  // namespace
}  // namespace quire
