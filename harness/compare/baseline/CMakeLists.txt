# ggml as each tier is compared with it: the libraries in GGML_SOURCE, built for the CPU of GGML_TIER.
# A build for the oldest CPU of the architecture would flatter lowbit.
cmake_minimum_required(VERSION 3.20)
project(baseline C CXX)

set(BUILD_SHARED_LIBS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
# llama.cpp turns this on, though ggml by itself does not.
set(GGML_LLAMAFILE ON)
# The compiler's flags alone choose the instructions.
foreach(option NATIVE OPENMP CCACHE SSE42 AVX AVX2 BMI2 F16C FMA)
  set(GGML_${option} OFF)
endforeach()

# With no more than SSE2, ggml's dot products are its plain C.
set(flags_scalar -march=x86-64)
set(flags_ssse3 -mssse3)
set(flags_avx2 -march=x86-64-v3)
set(flags_avxvnni -march=alderlake)
set(flags_avx512 -march=native)
set(flags_armv7 -march=armv7-a -mfpu=neon-fp16 -marm)
set(flags_neon -mtune=cortex-a53)
set(flags_dotprod -march=armv8.2-a+dotprod+fp16 -mtune=cortex-a55)
set(flags_i8mm -march=armv8.6-a+dotprod+fp16+i8mm -mtune=cortex-a510)
if(NOT DEFINED flags_${GGML_TIER})
  message(FATAL_ERROR "no baseline for the tier '${GGML_TIER}'")
endif()
list(JOIN flags_${GGML_TIER} " " flags)
string(APPEND CMAKE_C_FLAGS " ${flags}")
string(APPEND CMAKE_CXX_FLAGS " ${flags}")

add_subdirectory(${GGML_SOURCE} ggml)
