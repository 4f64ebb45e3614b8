// with-lowbit runs a program with the plug-in loaded, and says so if it ended without using it.

#include <sys/resource.h>
#include <sys/wait.h>
#ifdef __APPLE__
#include <mach-o/dyld.h>
#else
#include <sys/prctl.h>
#endif

#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <sstream>

#include "../src/launcher.h"

namespace {

constexpr char USAGE[] = R"(usage: with-lowbit PROGRAM [ARGUMENT...]

Runs a program of llama.cpp's, or one that loads it, on the lowbit kernels.

  with-lowbit llama-server -m model.gguf
  with-lowbit python app.py

LOWBIT_TIER        the highest tier to use, or off
LOWBIT_ATTENTION   off, full, threshold:EPS or mass:DELTA
LOWBIT_HEAD        full, shortlist:N or subset:FILE
LOWBIT_MAX_MIB     the most memory for weights; the rest stay in the file, and experts are paged
)";

// The statuses with which `env` reports the same failures.
constexpr int OWN_FAILURE = 125, CANNOT_RUN = 126, NOT_FOUND = 127;
// These are passed on to the program.
constexpr int SIGNALS[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

volatile sig_atomic_t child;

void complain(const std::string &text) { std::fputs(("with-lowbit: " + text + "\n").c_str(), stderr); }

[[noreturn]] void give_up(const std::string &why) {
    complain(why);
    std::exit(OWN_FAILURE);
}

std::string variable(const char *name) {
    const char *value = std::getenv(name);
    return value ? value : "";
}

void append_to(const char *name, const std::string &entry) {
    const std::string before = variable(name);
    setenv(name, (before.empty() ? entry : before + ":" + entry).c_str(), 1);
}

// The folder of the plug-in, beside this program's, so that the installed tree can be moved.
std::string plugin_folder() {
    char self[PATH_MAX] = "/proc/self/exe", resolved[PATH_MAX];
#ifdef __APPLE__
    uint32_t size = sizeof self;
    _NSGetExecutablePath(self, &size);
#endif
    if (!realpath(self, resolved)) give_up(std::string("cannot find its own file: ") + std::strerror(errno));
    const std::string path = resolved;
    return path.substr(0, path.rfind('/', path.rfind('/') - 1)) + "/lib/lowbit";
}

void ask_for_plugin() {
    const std::string folder = plugin_folder(), name = "libggml-lowbit.so", path = folder + "/" + name;
    if (access(path.c_str(), R_OK) != 0) give_up("cannot read " + path + ": " + std::strerror(errno));
    if (path.find_first_of(":;") != std::string::npos)
        give_up("the system cannot preload from a folder with a colon or a semicolon in its path: " + folder);
#ifdef __APPLE__
    append_to("DYLD_INSERT_LIBRARIES", path);
    setenv("GGML_BACKEND_PATH", path.c_str(), 0);
#else
    // LD_PRELOAD is also split at spaces, which LD_LIBRARY_PATH is not.
    const bool has_space = path.find(' ') != std::string::npos;
    if (has_space) append_to("LD_LIBRARY_PATH", folder);
    append_to("LD_PRELOAD", has_space ? name : path);
#endif
}

// The file in which the plug-in answers; empty if none can be made.
std::string make_report() {
    for (const std::string &folder : {variable("TMPDIR"), std::string("/tmp"), std::string("/dev/shm")}) {
        std::string path = folder + "/with-lowbit.XXXXXX";
        const int file = folder.empty() || folder[0] != '/' ? -1 : mkstemp(path.data());
        if (file < 0) continue;
        close(file);
        return path;
    }
    return "";
}

// A signal from the terminal has no sender, and has reached the program already.
void pass_on(int signal, siginfo_t *origin, void *) {
    const int saved = errno;
    if (origin->si_pid != 0) kill(child, signal);
    errno = saved;
}

// Starts the program, and returns how it ended.
int run(char **command, const std::string &report) {
    sigset_t passed, before;
    sigemptyset(&passed);
    for (const int signal : SIGNALS) sigaddset(&passed, signal);
    sigprocmask(SIG_BLOCK, &passed, &before);
    std::signal(SIGCHLD, SIG_DFL);
    child = fork();
    if (child < 0) give_up(std::string("cannot start a process: ") + std::strerror(errno));
    if (child == 0) {
#ifndef __APPLE__
        // A server must not outlive a launcher that was killed.
        prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
        sigprocmask(SIG_SETMASK, &before, nullptr);
        setenv(lowbit::REPORT_VARIABLE, report.c_str(), 1);
        execvp(command[0], command);
        const int error = errno;
        complain("cannot run " + std::string(command[0]) + ": " + std::strerror(error));
        // There is nothing more to report.
        unlink(report.c_str());
        _exit(error == ENOENT ? NOT_FOUND : CANNOT_RUN);
    }
    struct sigaction action = {};
    action.sa_sigaction = pass_on;
    action.sa_flags = SA_SIGINFO | SA_RESTART;
    for (const int signal : SIGNALS) sigaction(signal, &action, nullptr);
    sigprocmask(SIG_SETMASK, &before, nullptr);
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    sigprocmask(SIG_BLOCK, &passed, nullptr);
    return status;
}

// Whether ggml is part of the program's own file, which then holds the name of one of its buffers.
bool has_ggml_built_in(const std::string &program) {
    std::string path = program;
    std::istringstream folders(program.find('/') == std::string::npos ? variable("PATH") : "");
    for (std::string folder; std::getline(folders, folder, ':');) {
        path = (folder.empty() ? "." : folder) + "/" + program;
        if (access(path.c_str(), X_OK) == 0) break;
    }
    std::ifstream file(path, std::ios::binary);
    const std::string name = "CPU_Mapped";
    for (std::string text; std::getline(file, text, '\0');) {
        if (text.size() >= name.size() && text.compare(text.size() - name.size(), name.size(), name) == 0)
            return true;
    }
    return false;
}

void judge(const std::string &program, const std::string &report) {
    std::ifstream file(report);
    if (!file) return;
    unlink(report.c_str());
    std::string why;
    bool is_joined = false;
    for (std::string line; std::getline(file, line);) {
        // This launcher may itself run under one.
        lowbit::append_to_report(line + "\n");
        is_joined |= line == lowbit::JOINED;
        why = line;
    }
    if (is_joined) return;
    if (why.empty() && has_ggml_built_in(program)) {
        why = "its ggml is linked statically. Use a llama.cpp that was built with -DBUILD_SHARED_LIBS=ON";
    } else if (why.empty()) {
        why =
            "it loaded no model through a shared libggml. If it started another program that did, that one "
            "has "
            "ggml linked statically, or did not inherit the environment";
    }
    complain(program + " ended without using lowbit: " + why);
}

}  // namespace

int main(int count, char **arguments) {
    const std::string first = count > 1 ? arguments[1] : "";
    char **command = arguments + (first == "--" ? 2 : 1);
    if (first == "-h" || first == "--help") return std::fputs(USAGE, stdout) < 0;
    if (!command[0] || (first != "--" && first[0] == '-')) return std::fputs(USAGE, stderr), 2;

    ask_for_plugin();
    const std::string report = make_report();
    if (report.empty()) complain("no temporary file can be made, so it cannot tell whether lowbit gets used");
    const int status = run(command, report);
    judge(command[0], report);
    if (WIFEXITED(status)) return WEXITSTATUS(status);

    // It ends by the same signal, so that a shell sees what it would have seen, but leaves no core of its
    // own.
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    sigset_t none;
    sigemptyset(&none);
    std::signal(WTERMSIG(status), SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    std::raise(WTERMSIG(status));
    return 128 + WTERMSIG(status);
}
