# The llama.cpp plug-in, as the target `ggml-lowbit`. docs/llama-cpp.md shows both ways to use it.
#
# - Added to a project after llama.cpp or ggml, it is a static library with `ggml_lowbit_init`.
# - By itself, as `install` configures it, it is a module for any llama.cpp, with the launcher `with-lowbit`.
cmake_minimum_required(VERSION 3.20)
project(ggml-lowbit CXX)

set(LOWBIT_RUST_TARGET "" CACHE STRING "The Rust target, such as aarch64-apple-ios; the host's if empty")
set(LOWBIT_LIBRARY "" CACHE FILEPATH "A static liblowbit that is already built; cargo builds one if empty")

get_filename_component(lowbit_root "${CMAKE_CURRENT_SOURCE_DIR}/../.." ABSOLUTE)
set(sources
    join report settings abi/ggml abi/probe head/ids head/pruned
    ops/attention ops/coverage ops/elementwise ops/factor ops/fallbacks ops/get_rows ops/key_order ops/mul_mat
    ops/mul_mat_id ops/operators ops/pruned_head ops/ranking ops/recurrent ops/reductions ops/rope ops/set_rows
    ops/weighted_values
    paging/guesser paging/pager paging/readers paging/slots
    weights/buffer weights/buffer_type weights/form weights/mapping weights/memory weights/offers weights/weights)
list(TRANSFORM sources REPLACE "(.+)" "src/\\1.cpp")

if(TARGET ggml-base)
    if(NOT TARGET ggml-cpu OR GGML_BACKEND_DL)
        message(FATAL_ERROR "ggml-lowbit links ggml's CPU backend. With GGML_BACKEND_DL, use kernels/ggml/install.")
    endif()
    add_library(ggml-lowbit STATIC ${sources} src/linked.cpp)
    target_include_directories(ggml-lowbit PUBLIC include)
    target_link_libraries(ggml-lowbit PUBLIC ggml PRIVATE ggml-cpu)
    get_target_property(ggml_source ggml-base SOURCE_DIR)
    file(STRINGS "${ggml_source}/../include/ggml.h" mentions REGEX "ggml_flash_attn_ext_rows")
    list(LENGTH mentions count)
    target_compile_definitions(ggml-lowbit PRIVATE "LOWBIT_GGML_LISTS_ROWS=$<BOOL:${count}>")
else()
    add_library(ggml-lowbit MODULE ${sources} src/loaded.cpp)
    add_executable(with-lowbit launcher/with-lowbit.cpp)
    target_compile_features(with-lowbit PRIVATE cxx_std_17)
    target_compile_options(with-lowbit PRIVATE -Wall -Wextra)
    if(APPLE)
        target_link_options(ggml-lowbit PRIVATE "LINKER:-dead_strip,-exported_symbol,_ggml_*")
    else()
        # The CPU backend keeps pointers into it, so it must never be unloaded. It brings its own C++ runtime:
        # the system's, once loaded, would take the place of a newer one that llama.cpp comes with.
        target_link_options(ggml-lowbit PRIVATE -static-libstdc++ -static-libgcc
            "LINKER:-z,nodelete,-z,defs,--as-needed,--gc-sections"
            "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/src/exports.map")
        target_link_options(with-lowbit PRIVATE -static-libstdc++ -static-libgcc "LINKER:--gc-sections")
    endif()
    install(TARGETS ggml-lowbit DESTINATION lib/lowbit)
    install(TARGETS with-lowbit DESTINATION bin)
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
# A fused multiply-add would give other bits than on a CPU that has none.
target_compile_options(ggml-lowbit PRIVATE -Wall -Wextra -ffp-contract=off)
target_include_directories(ggml-lowbit PRIVATE ../capi/include)
target_compile_definitions(ggml-lowbit PRIVATE _FILE_OFFSET_BITS=64)
target_link_libraries(ggml-lowbit PRIVATE "${library}" Threads::Threads ${CMAKE_DL_LIBS} m)
# As one unit it compiles in a third of the time, and its hook inlines.
set_target_properties(ggml-lowbit PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
    UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
