// What the plug-in tells the user, and the launcher.
#pragma once

#include <lowbit.h>

#include <string>

namespace lowbit {

// Where whole lines go. By default that is stderr, as a program that knows nothing of the plug-in may have
// silenced ggml's log.
extern void (*print_line)(const char *line);
void print_to_stderr(const char *line);

void say(const std::string &text);

// Says why the plug-in is not in use, tells the launcher, and returns false.
bool stay_out(const std::string &why);
void tell_launcher_of_joining();

// Ends the program as ggml does, for a fault in a callback that has no way to fail.
[[noreturn]] void fail(const std::string &why);

// For calls whose arguments the plug-in has checked.
inline void must(lowbit_status status) {
    if (status != LOWBIT_OK) fail(lowbit_last_error());
}

// With one decimal, whatever the program's locale.
std::string decimal(double value);
inline std::string mebibytes(uint64_t bytes) { return decimal(static_cast<double>(bytes) / (1 << 20)); }

}  // namespace lowbit
