#include "capi/boundary.h"

#include <algorithm>

#include "base/terminal/log_sink.h"
#include "text/tokenizer/utf8.h"

namespace quire::capi {
namespace {

constexpr size_t kMaxStructBytes = 4096;
constexpr const char* kOutOfMemory = "out of memory";

thread_local std::string last_message;
thread_local const char* last_error = "";

quire_status note(quire_status status, const char* message) noexcept {
  try {
    last_error = last_message.assign(message).c_str();
  } catch (const std::bad_alloc&) {
    last_error = kOutOfMemory;
  }
  return status;
}

}  // namespace

quire_status status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid:
      return QUIRE_INVALID;
    case ErrorKind::unsupported:
      return QUIRE_UNSUPPORTED;
    case ErrorKind::not_found:
      return QUIRE_NOT_FOUND;
    case ErrorKind::exhausted:
      return QUIRE_EXHAUSTED;
    case ErrorKind::internal:
      break;
  }
  return QUIRE_INTERNAL;
}

quire_status note_exception() noexcept {
  try {
    throw;
  } catch (const Cancelled&) {
    return note(QUIRE_CANCELLED, "the callback cancelled the reply");
  } catch (const Error& error) {
    return note(status_of(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return note(QUIRE_EXHAUSTED, kOutOfMemory);
  } catch (const std::exception& error) {
    return note(QUIRE_INTERNAL, error.what());
  } catch (...) {
    return note(QUIRE_INTERNAL, "a callback threw an exception");
  }
}

std::string_view text_of(const char* text, std::string_view name) {
  const std::string_view view = &required(text, name);
  if (const size_t valid = valid_utf8_prefix(view); valid < view.size()) {
    fail("`{}` is not UTF-8 from byte {}", name, valid);
  }
  return view;
}

std::vector<std::string_view> texts_of(const char* const* texts, size_t count, std::string_view name) {
  std::vector<std::string_view> views;
  for (const char* text : list_of(texts, count, name)) {
    views.push_back(text_of(text, fmt::format("{}[{}]", name, views.size())));
  }
  return views;
}

void check_size(const void* theirs, size_t ours, std::string_view name, bool written) {
  const size_t size = *static_cast<const size_t*>(theirs);
  if (size < ours || size > kMaxStructBytes || size % alignof(size_t) != 0) {
    fail("the `size` of `{}` is {}; set it to the struct's sizeof, {}", name, size, ours);
  }
  const auto* bytes = static_cast<const char*>(theirs);
  if (!written && std::any_of(bytes + ours, bytes + size, [](char byte) { return byte != 0; })) {
    fail(ErrorKind::unsupported, "`{}` sets a member that Quire {} lacks", name, quire_version());
  }
}

quire_text* hand_over_text(const std::string& text) {
  return hand_over(quire_text{.text = text.data(), .length = text.size()}, Part{&quire_text::text, text.size()});
}

}  // namespace quire::capi

using namespace quire;
using namespace quire::capi;

const char* quire_version() { return QUIRE_VERSION; }

const char* quire_last_error() { return last_error; }

void quire_free(void* result) { std::free(result); }

quire_status quire_set_log(int32_t least_level, quire_log_callback callback, void* user_data) {
  static_assert(static_cast<int>(LogLevel::info) == QUIRE_LOG_INFO &&
                static_cast<int>(LogLevel::error) == QUIRE_LOG_ERROR);
  return guarded([&] {
    if (least_level < QUIRE_LOG_INFO || least_level > QUIRE_LOG_ERROR) {
      fail("`least_level` is {}, which is not a QUIRE_LOG_ level", least_level);
    }
    set_log_level(static_cast<LogLevel>(least_level));
    if (callback == nullptr) return set_log_sink({});
    set_log_sink([=](LogLevel level, const std::string& line) {
      if (static_cast<int32_t>(level) >= least_level) callback(user_data, static_cast<int32_t>(level), line.c_str());
    });
  });
}
