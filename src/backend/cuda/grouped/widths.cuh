#pragma once

#include "backend/cuda/gemm/rings/hopper.cuh"

// More widths of wgmma, so that an expert's last group wastes little.
namespace quire::cuda::gemm {

#define QUIRE_SUMS48(i) QUIRE_SUMS32(i), QUIRE_SUMS16((i) + 32)
#define QUIRE_SUMS80(i) QUIRE_SUMS64(i), QUIRE_SUMS16((i) + 64)
#define QUIRE_SUMS96(i) QUIRE_SUMS64(i), QUIRE_SUMS32((i) + 64)
#define QUIRE_NAMES48 QUIRE_NAMES32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define QUIRE_NAMES80 QUIRE_NAMES64 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define QUIRE_NAMES96 QUIRE_NAMES80 ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"

QUIRE_DEFINE_PRODUCTS(16, 8, "{%8, %9, %10, %11}, %12", "%8, %9")
QUIRE_DEFINE_PRODUCTS(96, 48, "{%48, %49, %50, %51}, %52", "%48, %49")
QUIRE_DEFINE_PRODUCTS(160, 80, "{%80, %81, %82, %83}, %84", "%80, %81")
QUIRE_DEFINE_PRODUCTS(192, 96, "{%96, %97, %98, %99}, %100", "%96, %97")

}  // namespace quire::cuda::gemm
