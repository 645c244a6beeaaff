#pragma once

#include <kissfft/kiss_fftr.h>
#include <sndfile.h>
#include <soxr.h>

#include "base/modules/shared_library.h"

// These are loaded on first use. libsndfile and soxr are under the LGPL, so no archive or wheel holds their code.
namespace quire {

struct Sndfile : SharedLibrary {
  Sndfile() : SharedLibrary("libsndfile.so.1", "for audio, libsndfile", "libsndfile1") {}
  QUIRE_IMPORT(sf_open_virtual);
  QUIRE_IMPORT(sf_readf_float);
  QUIRE_IMPORT(sf_error);
  QUIRE_IMPORT(sf_close);
};

struct Soxr : SharedLibrary {
  Soxr() : SharedLibrary("libsoxr.so.0", "for audio, soxr", "libsoxr0") {}
  QUIRE_IMPORT(soxr_create);
  QUIRE_IMPORT(soxr_process);
  QUIRE_IMPORT(soxr_delete);
};

struct KissFft : SharedLibrary {
  KissFft() : SharedLibrary("libkissfft-float.so.131", "for audio, KissFFT", "libkissfft-float131") {}
  QUIRE_IMPORT(kiss_fftr_alloc);
  QUIRE_IMPORT(kiss_fftr);
};

template <typename Library>
const Library& library() {
  static const Library loaded;
  return loaded;
}

}  // namespace quire
