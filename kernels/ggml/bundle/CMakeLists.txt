# llama.cpp's programs with the plug-in linked in, from unpatched source. ci/bundle configures this project.
cmake_minimum_required(VERSION 3.20)
project(lowbit-bundle C CXX)

set(LLAMA_SOURCE "" CACHE PATH "The folder of llama.cpp's source")
set(LOWBIT_ROOT "" CACHE PATH "The folder of lowbit's source")
set(LOWBIT_LINKER "" CACHE FILEPATH "The program that links")

set(BUILD_SHARED_LIBS OFF CACHE BOOL "")
foreach(part COMMON TOOLS SERVER)
    set(LLAMA_BUILD_${part} ON CACHE BOOL "")
endforeach()
# The first two would fetch or link more. The rest keep ggml to the oldest CPU of the architecture, as only
# lowbit chooses its instructions when it runs.
foreach(option LLAMA_OPENSSL LLAMA_USE_PREBUILT_UI GGML_CCACHE GGML_NATIVE GGML_OPENMP
        GGML_SSE42 GGML_AVX GGML_AVX2 GGML_BMI2 GGML_FMA GGML_F16C)
    set(${option} OFF CACHE BOOL "")
endforeach()
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "armv7")
    # These products load half floats, which not every ARMv7 core can.
    set(GGML_LLAMAFILE OFF CACHE BOOL "")
endif()

# musl gives a thread 128 KiB of stack unless the program asks for more. llama.cpp expects glibc's megabytes.
set(CMAKE_CXX_LINK_EXECUTABLE
    "\"${LOWBIT_LINKER}\" <OBJECTS> -o <TARGET> <LINK_LIBRARIES> -lc++ -static -s -Wl,--gc-sections,-z,stack-size=8388608")

add_subdirectory("${LLAMA_SOURCE}" llama.cpp EXCLUDE_FROM_ALL)
add_subdirectory("${LOWBIT_ROOT}/kernels/ggml" lowbit EXCLUDE_FROM_ALL)

add_library(lowbit-start OBJECT "${LOWBIT_ROOT}/kernels/ggml/bundle/start.cpp")
target_include_directories(lowbit-start PRIVATE "${LOWBIT_ROOT}/kernels/capi/include")
target_link_libraries(lowbit-start PUBLIC ggml-lowbit)
target_compile_features(lowbit-start PRIVATE cxx_std_17)
# Only ci/extra/logits asks for this one.
add_executable(llama-digest EXCLUDE_FROM_ALL "${LOWBIT_ROOT}/ci/lib/llama-digest.cpp")
target_link_libraries(llama-digest PRIVATE llama)
target_compile_features(llama-digest PRIVATE cxx_std_17)
set_target_properties(llama-digest PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/bin")

foreach(program llama-bench llama-cli llama-completion llama-digest llama-server)
    target_link_libraries(${program} PRIVATE lowbit-start)
    target_compile_definitions(${program} PRIVATE main=main_of_program)
    target_compile_options(${program} PRIVATE -Wno-missing-prototypes)
endforeach()
