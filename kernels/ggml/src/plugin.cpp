// Reading the settings, and joining the CPU backend.

#include "plugin.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <locale>
#include <sstream>

#include "buffer.h"

namespace lowbit {

Settings settings;
bool speak_aloud;

void say(const std::string &line) {
    if (speak_aloud) {
        std::fprintf(stderr, "lowbit: %s\n", line.c_str());
    } else {
        GGML_LOG_INFO("lowbit: %s\n", line.c_str());
    }
}

namespace {

bool stay_out(const std::string &why) {
    say("not in use: " + why);
    return false;
}

// In lower case; empty if it is not set.
std::string variable(const char *name) {
    const char *value = std::getenv(name);
    std::string text = value ? value : "";
    for (char &letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    return text;
}

// Whether all of `text` is a number, whatever the program's locale.
bool read_number(const std::string &text, double &number) {
    std::istringstream stream(text);
    stream.imbue(std::locale::classic());
    return stream >> number && stream.eof();
}

bool read_tier() {
    const std::string cap = variable("LOWBIT_TIER");
    if (cap == "off") return stay_out("LOWBIT_TIER is off");
    must(lowbit_cpu_detect(&settings.cpu));
    if (!cap.empty() && lowbit_cpu_cap(&settings.cpu, cap.c_str()) != LOWBIT_OK) {
        std::string tiers = "off";
        for (size_t index = 0; lowbit_tier_name(index); index++)
            tiers.append(", ").append(lowbit_tier_name(index));
        return stay_out("LOWBIT_TIER must be one of: " + tiers);
    }
    if (cap != "scalar" && std::strcmp(lowbit_cpu_tier(&settings.cpu), "scalar") == 0) {
        return stay_out("this CPU has no vector tier, so ggml may be faster");
    }
    return true;
}

bool read_memory() {
    // Packed weights cannot be dropped and read again, as those of a mapped file can.
    const long pages = sysconf(_SC_PHYS_PAGES);
    settings.max_bytes =
        pages > 0 ? static_cast<uint64_t>(pages) * sysconf(_SC_PAGESIZE) / 4 * 3 : UINT64_MAX;
    const std::string text = variable("LOWBIT_MAX_MIB");
    if (text.empty()) return true;
    double mebibytes = 0;
    if (!read_number(text, mebibytes) || mebibytes < 0)
        return stay_out("LOWBIT_MAX_MIB must be a number of MiB");
    settings.max_bytes = static_cast<uint64_t>(std::min(mebibytes, 1e12) * (1 << 20));
    return true;
}

bool read_gpu() {
    const std::string text = variable("LOWBIT_BESIDE_GPU");
    settings.beside_gpu = text == "1";
    return text.empty() || text == "0" || text == "1" || stay_out("LOWBIT_BESIDE_GPU must be 0 or 1");
}

bool read_attention() {
    const std::string text = variable("LOWBIT_ATTENTION"), kind = text.substr(0, text.find(':'));
    settings.attention = text != "off";
    if (text.empty() || text == "off" || text == "full") return true;
    double share = 0;
    const bool known = (kind == "threshold" || kind == "mass") && kind != text;
    if (!known || !read_number(text.substr(kind.size() + 1), share) || share < 0 || share >= 1 ||
        static_cast<float>(share) == 1) {
        return stay_out("LOWBIT_ATTENTION must be off, full, threshold:EPS or mass:DELTA, from 0 to below 1");
    }
    settings.pruning = kind == "mass" ? LOWBIT_PRUNING_MASS : LOWBIT_PRUNING_THRESHOLD;
    settings.pruning_share = static_cast<float>(share);
    return true;
}

// Whether programs see the buffer type. The CPU backend fixes their list when the first one asks.
bool is_listed(ggml_backend_buffer_type_t type) {
    void *address = ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(type->device),
                                                      "ggml_backend_dev_get_extra_bufts");
    if (!address) return false;
    auto *listed = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(address)(type->device);
    while (*listed && *listed != type) listed++;
    return *listed != nullptr;
}

bool join(const Backend &backend) {
    ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    if (!cpu) return stay_out("ggml has no CPU backend");
    settings.backend = backend;
    // The first type that can multiply a weight gets it. Those for matrix engines keep their place.
    auto &types = backend.buffer_types();
    auto place = std::find_if(types.begin(), types.end(), [](ggml_backend_buffer_type_t type) {
        return type && std::strcmp(ggml_backend_buft_name(type), "CPU_REPACK") == 0;
    });
    place = types.insert(place, buffer_type(cpu));
    if (is_listed(*place)) return true;
    types.erase(place);
    return stay_out("it has to be loaded before the first model");
}

}  // namespace

bool configure() {
    static const bool wanted = read_tier() && read_memory() && read_gpu() && read_attention();
    return wanted;
}

bool install(const Backend &backend) {
    static const bool installed = configure() && join(backend);
    return installed;
}

}  // namespace lowbit
