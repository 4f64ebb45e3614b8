// What a bundle's programs run before their own `main`. The linker's `--wrap=main` gives the two names.

#include "../src/report.h"
#include "ggml-lowbit.h"

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" int __real_main(int count, char **arguments);

extern "C" int __wrap_main(int count, char **arguments) {
    ggml_lowbit_init();
    // These programs hide ggml's log unless they are asked for it.
    lowbit::print_line = lowbit::print_to_stderr;
    return __real_main(count, arguments);
}
// NOLINTEND(bugprone-reserved-identifier)
