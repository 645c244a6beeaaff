#pragma once

#include <filesystem>
#include <string>

// What huggingface_hub's environment variables and files say.
namespace quire::hub {

// `download_dir`, unless it is empty.
std::filesystem::path cache_folder(const std::filesystem::path& download_dir);

// Why this thread may not reach the hub. Empty where it may.
std::string reason_to_stay_offline();
void use_only_cache_on_this_thread(std::string reason);

std::string endpoint();

// Makes `given` the process's token, whatever the variables say. An empty one undoes that.
void use_token(const std::string& given);

// Empty where there is none.
std::string token();

}  // namespace quire::hub
