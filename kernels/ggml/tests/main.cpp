// usage: operators [load | load-beside-gpu | load-late]
//
// Holds the plug-in's operators to ggml's CPU backend, or prints which weights of a small model it takes.

#include <cstring>

#include "graph.h"

#ifdef LINKED
#include "ggml-lowbit.h"
#endif

namespace {

// ggml's own tests allow this between two of its backends.
constexpr double MAX_ERROR = 5e-4;

// The plug-in's buffer type, if programs are offered it.
ggml_backend_buffer_type_t listed_type() {
    ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    void *list = ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(cpu),
                                                   "ggml_backend_dev_get_extra_bufts");
    auto *type = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(list)(cpu);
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

double error_of(const Floats &actual, const Floats &expected) {
    double misses = 0, energy = 0;
    for (size_t at = 0; at < expected.size(); at++) {
        misses += std::pow(actual[at] - expected[at], 2);
        energy += std::pow(expected[at], 2);
    }
    return misses / energy;
}

void check_case(const Case &test, ggml_backend_buffer_type_t type, const Floats &expected) {
    Graph graph;
    ggml_tensor *result = test.build(graph);
    graph.load(type);
    const Floats actual = graph.compute(result, 1);
    const double error = error_of(actual, expected);
    require(test.by == By::LOWBIT ? error > 0 && error <= MAX_ERROR : actual == expected,
            test.name + ": the error is " + std::to_string(error));
    if (test.by == By::GGML) return;
    require(!graph.has_second_copy(), test.name + ": the weights were copied");
    for (const int threads : {2, 3}) {
        require(graph.compute(result, threads) == actual, test.name + ": other bits on more threads");
    }
}

}  // namespace

int main(int count, char **arguments) {
    if (count > 1) {
        if (std::strcmp(arguments[1], "load-beside-gpu") == 0) add_a_gpu();
        if (std::strcmp(arguments[1], "load-late") == 0) listed_type();
        ggml_backend_buffer_type_t type = plug_in();
        std::printf("taken:%s.\n", type ? load_a_model(type).c_str() : " nothing");
        return 0;
    }

    const std::vector<Case> cases = all_cases();
    std::vector<Floats> expected;
    for (const Case &test : cases) {
        Graph graph;
        ggml_tensor *result = test.build(graph);
        graph.load(ggml_backend_cpu_buffer_type());
        expected.push_back(graph.compute(result, 1));
    }
    ggml_backend_buffer_type_t type = plug_in();
    require(type != nullptr, "the plug-in is not in use");
    for (size_t index = 0; index < cases.size(); index++) check_case(cases[index], type, expected[index]);
    test_buffers(type);
    CHECK(load_a_model(type) == " embedding matrix experts");
    std::printf("%zu graphs agree with ggml %s\n", cases.size(), ggml_version());
}
