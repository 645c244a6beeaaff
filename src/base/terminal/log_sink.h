#pragma once

#include <functional>
#include <string>

#include "base/log.h"

namespace quire {

// Sends every line, whatever its level, to `sink` and not to standard error: from any thread, one at a time. An empty
// one undoes that.
void set_log_sink(std::function<void(LogLevel level, const std::string& line)> sink);

// From now on the process outlives the reader of its standard error, and does not wait for one that stalls. It is for a
// server, whose work matters more than its log. Call it once.
void detach_log_from_reader();

}  // namespace quire
