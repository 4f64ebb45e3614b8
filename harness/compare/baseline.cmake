# How ggml is built for each tier. CMake reads this after every project() command.
#
# llama-cpp-sys-2 alone would build for the oldest CPU of the architecture, which flatters lowbit.
# Plain variables take precedence over the cache entries that its build script sets.
if(NOT PROJECT_NAME STREQUAL "llama.cpp")
  return()
endif()

if(GGML_TIER STREQUAL "avx512")
  set(GGML_NATIVE ON)
elseif(GGML_TIER STREQUAL "avx2")
  add_compile_options(-march=x86-64-v3)
  foreach(feature SSE42 AVX AVX2 BMI2 F16C FMA)
    set(GGML_${feature} ON)
  endforeach()
elseif(GGML_TIER STREQUAL "i8mm")
  set(GGML_CPU_ARM_ARCH armv8.6-a+dotprod+fp16+i8mm)
  add_compile_options(-mtune=cortex-a510)
elseif(GGML_TIER STREQUAL "dotprod")
  set(GGML_CPU_ARM_ARCH armv8.2-a+dotprod+fp16)
  add_compile_options(-mtune=cortex-a55)
elseif(GGML_TIER STREQUAL "neon")
  add_compile_options(-mtune=cortex-a53)
elseif(GGML_TIER STREQUAL "armv7")
  add_compile_options(-mfpu=neon-fp16 -marm)
else()
  message(FATAL_ERROR "no baseline for the tier '${GGML_TIER}'")
endif()

# Only ggml is called. Leaving llama.cpp's own sources out saves most of the build.
function(empty_llama)
  file(WRITE ${CMAKE_BINARY_DIR}/empty.cpp "")
  set_property(TARGET llama PROPERTY SOURCES ${CMAKE_BINARY_DIR}/empty.cpp)
endfunction()
cmake_language(DEFER CALL empty_llama)
