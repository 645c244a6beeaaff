#include "runtime/steps/feed_sender.h"

#include <algorithm>

#include "base/error.h"
#include "program/program.h"
#include "runtime/steps/row_copies.h"

namespace quire {
namespace {

size_t fed_bytes(const FedRows& feed) {
  return (feed.rows.size() - static_cast<size_t>(std::ranges::count(feed.rows, nullptr))) * feed.row_bytes();
}

}  // namespace

FeedSender::FeedSender(const Program& program) {
  for (const Op& op : program.ops) {
    if (const auto* feed = std::get_if<Feed>(&op)) {
      int& width = widths_.at(static_cast<size_t>(feed->source));
      width = std::max(width, feed->first_column + program.value(feed->out).width);
    }
  }
}

size_t FeedSender::most_bytes(const Program& program) {
  size_t token_bytes = 0;
  for (const Op& op : program.ops) {
    if (const auto* feed = std::get_if<Feed>(&op)) {
      const ValueInfo& out = program.value(feed->out);
      token_bytes +=
          sizeof(int32_t) + static_cast<size_t>(out.width) * size_of(feed->in == kNoValue ? DType::f32 : out.type);
    }
  }
  return token_bytes * static_cast<size_t>(program.max_tokens);
}

size_t FeedSender::message_bytes(const Batch& batch, size_t padded_tokens) {
  size_t bytes = 0;
  for (const FedRows& feed : batch.feeds) {
    if (!feed.rows.empty()) bytes += sizeof(int32_t) * padded_tokens + fed_bytes(feed);
  }
  return bytes;
}

void FeedSender::check(const Batch& batch) const {
  for (size_t source = 0; source < widths_.size(); ++source) {
    const FedRows& feed = batch.feeds[source];
    if (feed.rows.empty() || (feed.rows.size() == batch.tokens.size() && feed.width >= widths_[source])) continue;
    fail(ErrorKind::internal, "a batch of {} tokens feeds {} rows of {} to a program that reads {} numbers of each",
         batch.tokens.size(), feed.rows.size(), feed.width, widths_[source]);
  }
}

void FeedSender::append(const Batch& batch, Staging& staging, BatchView& view) {
  for (size_t source = 0; source < batch.feeds.size(); ++source) {
    const FedRows& feed = batch.feeds[source];
    if (feed.rows.empty()) continue;
    const auto row_of = staging.append_filled<int32_t>(static_cast<size_t>(view.tokens), -1);
    const auto rows = staging.place<std::byte>(fed_bytes(feed));
    std::vector<RowCopy> copies;
    for (size_t token = 0; token < feed.rows.size(); ++token) {
      if (feed.rows[token] == nullptr) continue;
      row_of.host[token] = static_cast<int32_t>(copies.size());
      copies.push_back({&rows.host[copies.size() * feed.row_bytes()], feed.rows[token]});
    }
    copy_rows(copies, feed.row_bytes());
    view.feeds[source] = {row_of.device, {rows.device, feed.width, feed.width, feed.type}};
  }
}

}  // namespace quire
