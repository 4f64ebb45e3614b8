# The llama.cpp plug-in, as the target `ggml-lowbit`. docs/llama-cpp.md shows both ways to use it.
#
# - Added to a project after llama.cpp or ggml, it is a static library with `ggml_lowbit_init`.
# - By itself, as `build` configures it, it is the module that GGML_BACKEND_PATH names.
cmake_minimum_required(VERSION 3.20)
project(ggml-lowbit CXX)

set(LOWBIT_RUST_TARGET "" CACHE STRING "The Rust target, such as aarch64-apple-ios; the host's if empty")
set(LOWBIT_LIBRARY "" CACHE FILEPATH "A static liblowbit that is already built; cargo builds one if empty")

get_filename_component(lowbit_root "${CMAKE_CURRENT_SOURCE_DIR}/../.." ABSOLUTE)
set(sources attention buffer choice get_rows mapping mul_mat mul_mat_id operators plugin weights)
list(TRANSFORM sources REPLACE "(.+)" "src/\\1.cpp")

if(TARGET ggml-base)
    if(NOT TARGET ggml-cpu OR GGML_BACKEND_DL)
        message(FATAL_ERROR "ggml-lowbit links ggml's CPU backend. With GGML_BACKEND_DL, use kernels/ggml/build.")
    endif()
    get_target_property(ggml_private ggml-base SOURCE_DIR)
    add_library(ggml-lowbit STATIC ${sources} src/linked.cpp)
    target_include_directories(ggml-lowbit PUBLIC include)
    target_link_libraries(ggml-lowbit PUBLIC ggml PRIVATE ggml-cpu)
else()
    set(GGML_SOURCE "" CACHE PATH "The ggml folder of a llama.cpp")
    set(GGML_BUILD "" CACHE PATH "Where CMake built that folder")
    if(NOT EXISTS "${GGML_BUILD}/src/ggml-version.h")
        message(FATAL_ERROR "Add this folder after llama.cpp's, or build it with kernels/ggml/build.")
    endif()
    set(ggml_private "${GGML_SOURCE}/src")
    add_library(ggml-lowbit MODULE ${sources} src/loaded.cpp)
    target_include_directories(ggml-lowbit SYSTEM PRIVATE "${GGML_SOURCE}/include" "${GGML_BUILD}/src")
    if(APPLE)
        target_link_options(ggml-lowbit PRIVATE "LINKER:-undefined,dynamic_lookup,-dead_strip")
    else()
        # The CPU backend keeps pointers into it, so it must never be unloaded. Bound lazily, it can be
        # preloaded into a program without ggml.
        target_link_options(ggml-lowbit PRIVATE "LINKER:-z,nodelete,-z,lazy,--gc-sections,--exclude-libs,ALL")
    endif()
endif()

if(LOWBIT_LIBRARY)
    set(library "${LOWBIT_LIBRARY}")
else()
    if(CMAKE_CROSSCOMPILING AND NOT LOWBIT_RUST_TARGET)
        message(FATAL_ERROR "Set LOWBIT_RUST_TARGET to the Rust name of the target.")
    endif()
    find_program(LOWBIT_CARGO cargo HINTS "$ENV{HOME}/.cargo/bin" REQUIRED NO_CMAKE_FIND_ROOT_PATH)
    set(LOWBIT_CARGO_FOLDER "${CMAKE_CURRENT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds")
    cmake_path(SET library NORMALIZE "${LOWBIT_CARGO_FOLDER}/${LOWBIT_RUST_TARGET}/release/liblowbit_capi.a")
    add_custom_target(lowbit-cargo
        COMMAND "${LOWBIT_CARGO}" rustc --release --locked --package lowbit-capi --crate-type staticlib
            --target-dir "${LOWBIT_CARGO_FOLDER}" "$<$<BOOL:${LOWBIT_RUST_TARGET}>:--target=${LOWBIT_RUST_TARGET}>"
        WORKING_DIRECTORY "${lowbit_root}" BYPRODUCTS "${library}" COMMAND_EXPAND_LISTS VERBATIM USES_TERMINAL)
    add_dependencies(ggml-lowbit lowbit-cargo)
endif()

find_package(Threads REQUIRED)
target_compile_features(ggml-lowbit PRIVATE cxx_std_17)
target_compile_options(ggml-lowbit PRIVATE -Wall -Wextra)
target_include_directories(ggml-lowbit PRIVATE ../capi/include)
target_include_directories(ggml-lowbit SYSTEM PRIVATE "${ggml_private}")
target_link_libraries(ggml-lowbit PRIVATE "${library}" Threads::Threads ${CMAKE_DL_LIBS} m)
# As one unit it compiles in a third of the time, and its hook inlines.
set_target_properties(ggml-lowbit PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
    UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
