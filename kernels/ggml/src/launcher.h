// How the plug-in answers `with-lowbit`.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

namespace lowbit {

// Names a file of the launcher's. Each process that tries to join adds a line to it: JOINED, or why not.
constexpr char REPORT_VARIABLE[] = "LOWBIT_LAUNCHER_FILE";
constexpr char JOINED[] = "joined";

inline void append_to_report(const std::string &lines) {
    const char *path = std::getenv(REPORT_VARIABLE);
    const int file = path ? open(path, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
    if (file < 0) return;
    [[maybe_unused]] const auto written = write(file, lines.data(), lines.size());
    close(file);
}

}  // namespace lowbit
