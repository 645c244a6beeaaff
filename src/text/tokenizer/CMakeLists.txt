pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8>=10.40)
quire_import_archives(utf8proc utf8proc)
quire_library(tokenizer RECURSE PUBLIC quire_base
              PRIVATE quire_checkpoint PkgConfig::pcre2 archives::utf8proc)
