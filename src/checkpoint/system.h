#pragma once

#include <filesystem>
#include <string>

namespace quire {

// Empty where the variable is not set.
std::string environment(const char* name);

// The path that a variable names, with a leading "~" expanded; `otherwise` where it is not set.
std::filesystem::path environment_path(const char* name, const std::filesystem::path& otherwise);

// $XDG_CACHE_HOME, or ~/.cache.
std::filesystem::path user_cache_folder();

// Replaces `path` in one step, so that no reader sees half of `text`. Makes missing folders.
void replace_file(const std::filesystem::path& path, const std::string& text);

std::string lower_case(std::string text);
std::string trimmed(const std::string& text);
bool is_hex(const std::string& text, size_t digits);

}  // namespace quire
