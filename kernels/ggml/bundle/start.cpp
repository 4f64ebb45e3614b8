// The start of each of a bundle's programs.

#include "../src/report.h"
#include "ggml-lowbit.h"

// The program's own `main`, which the build renames.
int main_of_program(int count, char **arguments);

int main(int count, char **arguments) {
    ggml_lowbit_init();
    // These programs hide ggml's log unless they are asked for it.
    lowbit::print_line = lowbit::print_to_stderr;
    return main_of_program(count, arguments);
}
