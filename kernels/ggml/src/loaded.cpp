// The entry for ggml_backend_load, and so for GGML_BACKEND_PATH, and that for LD_PRELOAD.
//
// The plug-in links no library of ggml's, so it uses the program's own and can find out which that is.

#include <dlfcn.h>

#include <cstring>

#include "ggml-version.h"
#include "plugin.h"

// The CPU backend may have been loaded privately, so the plug-in has its own copies of these.
ggml::cpu::tensor_traits::~tensor_traits() = default;
ggml::cpu::extra_buffer_type::~extra_buffer_type() = default;

namespace lowbit {
namespace {

// Uses only calls that no change to ggml's structs can break.
bool is_the_ggml_of_the_build() {
    const std::string built = GGML_VERSION " (" GGML_COMMIT ")";
    const std::string found = std::string(ggml_version()) + " (" + ggml_commit() + ")";
    // Outside a Git checkout a version has no commit, so a few things that it fixes are compared too.
    const auto is_named = [](ggml_op op, const char *name) {
        return std::strcmp(ggml_op_name(op), name) == 0;
    };
    if (found == built && is_named(GGML_OP_MUL_MAT_ID, "MUL_MAT_ID") &&
        is_named(GGML_OP_GET_ROWS, "GET_ROWS") && is_named(GGML_OP_FLASH_ATTN_EXT, "FLASH_ATTN_EXT")) {
        return true;
    }
    say("not in use: it was built for ggml " + built + ", but this is " + (found == built ? "another " : "") +
        found + "; build it again for this llama.cpp");
    return false;
}

template <class Function>
bool find(void *library, const char *name, Function &function) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    return function != nullptr;
}

// Looks in the library that the registered CPU backend came from.
bool find_backend(Backend &backend) {
    ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    Dl_info place{};
    const bool placed = cpu && dladdr(reinterpret_cast<void *>(cpu->iface.get_name), &place) != 0;
    void *library = placed ? dlopen(place.dli_fname, RTLD_NOW | RTLD_NOLOAD) : nullptr;
    if (library && find(library, "_Z39ggml_backend_cpu_get_extra_buffer_typesv", backend.buffer_types) &&
        find(library, "ggml_barrier", backend.barrier) &&
        find(library, "ggml_threadpool_chunk_set", backend.chunk_set) &&
        find(library, "ggml_threadpool_chunk_add", backend.chunk_add)) {
        return true;
    }
    say("not in use: no CPU backend is loaded that exports its extra buffer types");
    return false;
}

bool load() {
    speak_aloud = true;
    Backend backend{};
    return is_the_ggml_of_the_build() && configure() && find_backend(backend) && install(backend);
}

}  // namespace
}  // namespace lowbit

// ggml asks this first, and leaves a backend alone that answers 0.
extern "C" __attribute__((visibility("default"))) int ggml_backend_score() {
    static const bool in_use = lowbit::load();
    return in_use ? 1 : 0;
}

// A program whose CPU backend is linked in may never read GGML_BACKEND_PATH, but can be given the plug-in by
// LD_PRELOAD. So can its children, which need have nothing to do with ggml.
__attribute__((constructor)) static void join_if_preloaded() {
    if (dlsym(RTLD_DEFAULT, "ggml_backend_reg_count") && ggml_backend_reg_count() > 0) ggml_backend_score();
}

// A backend without devices: the work is done inside the CPU backend.
extern "C" __attribute__((visibility("default"))) ggml_backend_reg_t ggml_backend_init() {
    static ggml_backend_reg registration = [] {
        ggml_backend_reg made{};
        made.api_version = GGML_BACKEND_API_VERSION;
        made.iface.get_name = [](ggml_backend_reg_t) { return "lowbit"; };
        made.iface.get_device_count = [](ggml_backend_reg_t) -> size_t { return 0; };
        made.iface.get_device = [](ggml_backend_reg_t, size_t) -> ggml_backend_dev_t { return nullptr; };
        return made;
    }();
    return ggml_backend_score() != 0 ? &registration : nullptr;
}
