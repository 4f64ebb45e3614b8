// The entries of the shared library: for preloading, for GGML_BACKEND_PATH, and for a program that calls it.
//
// It imports nothing from ggml, so it loads into any program. Once it learns of a CPU backend, it looks
// every function up in the library that holds that backend, or in those that this one depends on.

#include <dlfcn.h>
#ifdef __APPLE__
#include <mach-o/dyld.h>
#else
#include <link.h>
#endif

#include <map>
#include <mutex>

#include "abi/probe.h"
#include "join.h"
#include "report.h"

#define LOWBIT_EXPORT extern "C" __attribute__((visibility("default")))

namespace lowbit {
namespace {

// The handles are never closed, because the plug-in keeps pointers into these libraries.
void *library_at(const void *address) {
    Dl_info place{};
    if (dladdr(address, &place) == 0) return nullptr;
    void *library = dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    // The program itself cannot be opened by its name.
    return library ? library : dlopen(nullptr, RTLD_LAZY);
}

std::vector<std::string> loaded_libraries() {
    std::vector<std::string> paths;
#ifdef __APPLE__
    for (uint32_t index = 0; index < _dyld_image_count(); index++)
        paths.emplace_back(_dyld_get_image_name(index));
#else
    const auto add = [](dl_phdr_info *library, size_t, void *list) {
        if (library->dlpi_name)
            static_cast<std::vector<std::string> *>(list)->emplace_back(library->dlpi_name);
        return 0;
    };
    dl_iterate_phdr(add, &paths);
#endif
    return paths;
}

bool is_own(const void *function) {
    Dl_info theirs{}, ours{};
    return dladdr(function, &theirs) != 0 && dladdr(&ggml, &ours) != 0 && theirs.dli_fbase == ours.dli_fbase;
}

template <class Function>
bool find(void *library, const char *name, Function *&function) {
    void *found = library ? dlsym(library, name) : nullptr;
    function = found && !is_own(found) ? reinterpret_cast<Function *>(found) : nullptr;
    return function != nullptr;
}

// Also looks in libraries that were loaded privately, as Python's are, and all on Android.
template <class Function>
bool find_anywhere(const char *name, Function *&function) {
    for (const std::string &path : loaded_libraries()) {
        void *library = dlopen(path.empty() ? nullptr : path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
        if (find(library, name, function)) return true;
        if (library) dlclose(library);
    }
    return false;
}

// Fills `ggml`, or says what is missing.
bool find_functions(void *library) {
    const auto lacks = [](const std::string &name) {
        return stay_out("this ggml does not export " + name +
                        ", so it is too old, too new, or built to hide it");
    };
#define LOWBIT_FIND(result, name, parameters) \
    if (!find(library, "ggml_" #name, ggml.name)) return lacks("ggml_" #name);
    LOWBIT_GGML_FUNCTIONS(LOWBIT_FIND)
    ggml.lists_rows = dlsym(library, "ggml_flash_attn_ext_rows") != nullptr;
    return find(library, "_Z39ggml_backend_cpu_get_extra_buffer_typesv", ggml.extra_buffer_types) ||
           lacks("ggml_backend_cpu_get_extra_buffer_types");
}

// Joins this CPU backend, if it is the first.
bool join_backend(Registration *cpu) {
    static Registration *const first = cpu;
    static const bool in_use = find_functions(library_at(first)) && join();
    return cpu == first ? in_use
                        : stay_out("the program has a second copy of ggml, and only the first is served");
}

// The CPU backend in ggml's registry. Of a build's many CPU backends, only that one may suit this machine.
Registration *registered_cpu() {
    Registration *(*by_name)(const char *) = nullptr;
    return find_anywhere("ggml_backend_reg_by_name", by_name) ? by_name("CPU") : nullptr;
}

}  // namespace
}  // namespace lowbit

LOWBIT_EXPORT bool ggml_lowbit_init() {
    lowbit::Registration *cpu = lowbit::registered_cpu();
    return cpu ? lowbit::join_backend(cpu) : lowbit::stay_out("no shared ggml has registered a CPU backend");
}

// ggml_backend_load asks this first, and leaves a backend alone that answers 0.
LOWBIT_EXPORT int ggml_backend_score() { return ggml_lowbit_init() ? 1 : 0; }

// A backend without devices: the work is done inside the CPU backend.
LOWBIT_EXPORT lowbit::Registration *ggml_backend_init() {
    static lowbit::Registration *const made = ggml_lowbit_init() ? lowbit::empty_registration() : nullptr;
    return made;
}

#ifdef __APPLE__

// Apple's linker binds each call to one library, so an inserted library cannot stand in for a function. It
// joins a CPU backend that the program is linked with, and leaves the others to GGML_BACKEND_PATH.
__attribute__((constructor)) static void join_if_linked() {
    if (!dlsym(RTLD_DEFAULT, "ggml_backend_cpu_reg")) return;
    if (lowbit::Registration *cpu = lowbit::registered_cpu()) lowbit::join_backend(cpu);
}

#else

// When the plug-in is preloaded, this stands in for ggml's function. llama.cpp calls it to ask the CPU
// backend for its buffer types, which is the last moment to join, however and whenever ggml was loaded.
// In a program without ggml nothing calls it.
LOWBIT_EXPORT void *ggml_backend_reg_get_proc_address(lowbit::Registration *backend, const char *name) {
    using namespace lowbit;
    using Original = void *(Registration *, const char *);
    // Never destroyed, as ggml may be used while the program exits.
    static auto &originals = *new std::map<Registration *, Original *>;
    static auto &mutex = *new std::recursive_mutex;
    std::unique_lock<std::recursive_mutex> lock(mutex);
    Original *&known = originals[backend];
    if (!known) {
        void *library = library_at(backend);
        if (!find(library, __func__, known) && !find_anywhere(__func__, known)) return nullptr;
        Registration *(*cpu)() = nullptr;
        if (find(library, "ggml_backend_cpu_reg", cpu) && cpu() == backend) join_backend(backend);
    }
    Original *const original = known;
    lock.unlock();
    return original(backend, name);
}

#endif
