// usage: operators [SCENE]
//
// Holds the plug-in's operators to ggml's CPU backend. A scene instead loads a model, for ci/steps/ggml to
// read what is said:
//
//   tied, untied, gpu           a small model, with each kind of head, or beside a GPU that it does not use
//   late                        the same after ggml has fixed its list of buffer types
//   together                    two models on two threads
//   unknown-type                much work on weights that lowbit has no kernel for
//   mapped, read                the memory of a large model, with and without a shared mapping
//   codebooks                   the memory of weights that are never rearranged
//   data-limit, address-limit   that model under a resource limit that ggml alone just meets
//   mlock, mmap+mlock           the memory that is locked
//   paged logits, paged reads   a mixture beyond LOWBIT_MAX_MIB: its results, and what it reads
//   paged FAULT                 its file is unreadable, overwritten or shortened, or gets a chmod
//   pruned KIND                 a head under LOWBIT_HEAD: tied, untied, unmapped, q6_k, q2_k or f16

#include <cinttypes>
#include <cstring>
#include <filesystem>

#include "graph.h"

#ifdef LINKED
#include "ggml-lowbit.h"
#endif

namespace {

// The plug-in's buffer type, if programs are offered it.
ggml_backend_buffer_type_t listed_type() {
    auto *type =
        cpu_function<ggml_backend_dev_get_extra_bufts_t>("ggml_backend_dev_get_extra_bufts")(cpu_device());
    while (*type && std::strcmp(ggml_backend_buft_name(*type), "CPU_LOWBIT") != 0) type++;
    return *type;
}

// Twice, as programs do.
ggml_backend_buffer_type_t plug_in() {
#ifdef LINKED
    const bool first = ggml_lowbit_init(), second = ggml_lowbit_init();
    CHECK(first == second && first == (listed_type() != nullptr));
#else
    ggml_backend_load_all();
    ggml_backend_load_all();
#endif
    return listed_type();
}

// Returns the result.
Floats check_case(const Case &test, ggml_backend_buffer_type_t type, const Floats &expected) {
    Graph graph;
    ggml_tensor *result = test.build(graph);
    graph.load(type);
    Floats actual = compute(result, 1);
    const double error = error_of(actual, expected);
    const bool is_near = test.by == By::LOWBIT || test.by == By::LOWBIT_UNPACKED;
    require(is_near                   ? error > 0 && error <= MAX_ERROR
            : test.by == By::OPERATOR ? error <= MAX_OPERATOR_ERROR
                                      : actual == expected,
            test.name + ": the error is " + std::to_string(error));
    if (test.by == By::GGML) return actual;
    // The plug-in keeps its operator there. A lookup reads back the rows that a case has stored.
    require((result->op == GGML_OP_GET_ROWS && test.by == By::OPERATOR ? result->src[0] : result)->extra !=
                nullptr,
            test.name + ": ggml computed it");
    require(test.by == By::LOWBIT_UNPACKED || !graph.is_read_by_ggml(),
            test.name + ": the weights were copied");
    for (const int threads : {2, 3}) {
        require(compute(result, threads) == actual, test.name + ": other bits on more threads");
    }
    return actual;
}

}  // namespace

int main(int count, char **arguments) {
#ifndef LINKED
    // A CPU backend that is a module lies beside this program.
    if (!cpu_device())
        ggml_backend_load((std::filesystem::path(arguments[0]).parent_path() / "libggml-cpu.so").c_str());
#endif
    if (count > 2) {
        (std::strcmp(arguments[1], "paged") == 0 ? act_paged : act_pruned)(arguments[2], plug_in());
        return 0;
    }
    if (count > 1) {
        if (std::strcmp(arguments[1], "late") == 0) listed_type();
        act(arguments[1], plug_in());
        return 0;
    }

    std::vector<Case> cases;
    add_operators(cases);
    // Only these are the same in every version of ggml.
    const size_t digested = cases.size();
    for (Case &test : all_cases()) cases.push_back(std::move(test));
    std::vector<Floats> expected;
    for (const Case &test : cases) {
        Graph graph;
        ggml_tensor *result = test.build(graph);
        graph.load(ggml_backend_cpu_buffer_type());
        expected.push_back(compute(result, 1));
    }
    ggml_backend_buffer_type_t type = plug_in();
    require(type != nullptr, "the plug-in is not in use");
    uint64_t digest = 0;
    for (size_t index = 0; index < cases.size(); index++) {
        for (const uint8_t byte : bytes_of(check_case(cases[index], type, expected[index])))
            digest = index < digested ? (digest ^ byte) * 0x100000001b3 : digest;
    }
    test_ties();
    test_buffers(type);
    test_loading(type);
    test_memory_limits();
    std::printf("%zu graphs agree with ggml %s\noperators: %016" PRIx64 "\n", cases.size(), ggml_version(),
                digest);
}
