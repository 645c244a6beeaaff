find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
quire_library(base RECURSE PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
              PRIVATE spdlog::spdlog_header_only OpenSSL::Crypto)
