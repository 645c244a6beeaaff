#!/usr/bin/env bash
# Builds the CUDA module for sm_70 in build-sm70/, with conda-forge's nvcc 12.9, since CUDA 13 dropped that target.
set -euo pipefail
cd "$(dirname "$0")/.."

toolkit=${XDG_CACHE_HOME:-$HOME/.cache}/quire/cuda-12.9
if [[ ! -e $toolkit/installed ]]; then
  micromamba create --yes --quiet --prefix "$toolkit" --override-channels --channel conda-forge \
    cuda-version=12.9 cuda-nvcc-impl cuda-cudart-dev cuda-cudart-static libcublas-dev
  touch "$toolkit/installed"
fi

cmake --preset release -B build-sm70 -DQUIRE_TESTS=OFF -DQUIRE_CUDA_TARGETS=70 -DCUDAToolkit_ROOT="$toolkit" "$@"
cmake --build build-sm70 --parallel "${JOBS:-$(nproc)}" --target quire_cuda
