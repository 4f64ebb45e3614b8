#include "report.h"

#include <cmath>
#include <cstdio>

#include "abi/ggml.h"
#include "launcher.h"

namespace lowbit {

void print_to_stderr(const char *line) { std::fputs(line, stderr); }

void (*print_line)(const char *line) = print_to_stderr;

void say(const std::string &text) { print_line(("lowbit: " + text + "\n").c_str()); }

bool stay_out(const std::string &why) {
    say("not in use: " + why);
    append_to_report(why + "\n");
    return false;
}

void tell_launcher_of_joining() { append_to_report(std::string(JOINED) + "\n"); }

void fail(const std::string &why) {
    ggml.abort("lowbit", 0, "%s", why.c_str());
    std::abort();
}

std::string decimal(double value) {
    const long long tenths = std::llround(value * 10);
    return std::to_string(tenths / 10) + "." + std::to_string(tenths % 10);
}

}  // namespace lowbit
