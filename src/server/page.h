#pragma once

#include <span>
#include <string_view>

namespace quire::server {

struct HttpResponse;

struct PageFile {
  std::string_view name;
  std::string_view content;
};

// The web page's files, which are inside the binary.
std::span<const PageFile> page_files();

// The page is at "/", and the rest of its files under "/page/". Null for any other route.
const PageFile* find_page_file(std::string_view route);

HttpResponse serve_page_file(const PageFile& file);

}  // namespace quire::server
