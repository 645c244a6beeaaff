find_package(CURL 7.85 REQUIRED)

# Distributions give the image libraries different sonames, so they are linked statically. Two of the archives refer to
# `stderr` in a way that a shared library cannot hold. Only handlers that the decoders replace use it, so in these
# copies it has another name, which image/decode.cpp defines.
quire_import_archives(images webpdemux webp gif z)
foreach(library IN ITEMS jpeg png16)
  find_library(${library}_archive lib${library}.a REQUIRED)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${${library}_archive})
  set(copy ${CMAKE_CURRENT_BINARY_DIR}/lib${library}.a)
  execute_process(COMMAND ${CMAKE_OBJCOPY} -D --redefine-sym stderr=quire_unused_stderr ${${library}_archive} ${copy}.new
                  COMMAND_ERROR_IS_FATAL ANY)
  file(COPY_FILE ${copy}.new ${copy} ONLY_IF_DIFFERENT)
  list(APPEND renamed_archives ${copy})
endforeach()

quire_library(media RECURSE PUBLIC quire_checkpoint quire_tokenizer
              PRIVATE CURL::libcurl ${renamed_archives} archives::images)

# These run over every pixel, and need the vectoriser.
set_source_files_properties(image/resize.cpp processors/patches.cpp PROPERTIES COMPILE_OPTIONS -O3)
