#pragma once

#include <curl/curl.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "cli/client/connection.h"
#include "serving/input/field.h"

namespace quire::client {

using Receiver = std::function<void(std::string_view bytes)>;

// One HTTP request, whose body goes to `receive`.
class Transfer {
 public:
  Transfer(const Connection& connection, const std::string& url, Receiver receive);
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  CURL* curl() const { return curl_.get(); }

  // Empty on success.
  std::string failure(CURLcode code) const;

 private:
  long status() const;
  static size_t write(const char* data, size_t one, size_t size, void* self);

  Receiver receive_;
  std::string refusal_;
  std::string thrown_;
  std::shared_ptr<curl_slist> headers_;
  std::shared_ptr<CURL> curl_;
};

// Gives `take` each of the chunks in a stream of OpenAI's, and fails on an error among them.
Receiver chunk_reader(std::function<void(const Field& chunk)> take);

}  // namespace quire::client
