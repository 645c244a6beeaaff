target_sources(quire_cpu PRIVATE format.cpp kernels.cpp packed_matrix.cpp panel_writer.cpp product.cpp)
# Packing is most of the time that a start takes, and its loops need the vectoriser.
set_source_files_properties(packed_matrix.cpp panel_writer.cpp TARGET_DIRECTORY quire_cpu PROPERTIES COMPILE_OPTIONS -O3)

quire_tier_sources(TIERS portable avx2 avx512_vnni neon SOURCES float_gemm.cpp)
quire_tier_sources(TIERS portable avx2 avx_vnni avx512_vnni zen4 neon dotprod i8mm SOURCES integer_gemm.cpp)
quire_tier_sources(TIERS zen4 SOURCES bf16_gemm.cpp)
