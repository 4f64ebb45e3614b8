#include "settings.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <locale>
#include <sstream>

#include "head/ids.h"
#include "report.h"

namespace lowbit {

Settings settings;

// Of ASCII, whatever the program's locale.
std::string lower_case(std::string text) {
    for (char &letter : text) letter = std::tolower(letter, std::locale::classic());
    return text;
}

namespace {

// In lower case; empty if it is not set.
std::string variable(const char *name) {
    const char *value = std::getenv(name);
    return lower_case(value ? value : "");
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
    const std::string text = variable("LOWBIT_MAX_MIB");
    if (text.empty()) return true;
    double mebibytes = 0;
    if (!read_number(text, mebibytes) || mebibytes < 0)
        return stay_out("LOWBIT_MAX_MIB must be a number of MiB");
    settings.max_bytes = static_cast<uint64_t>(std::min(mebibytes, 1e12) * (1 << 20));
    return true;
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

bool read_head() {
    const std::string text = variable("LOWBIT_HEAD"), kind = text.substr(0, text.find(':'));
    if (text.empty() || text == "full") return true;
    // A path keeps its letter case.
    const std::string argument = kind == text ? "" : std::getenv("LOWBIT_HEAD") + kind.size() + 1;
    if (kind == "subset" && !argument.empty()) {
        settings.head = Settings::SUBSET;
        const std::string problem = read_ids(argument, settings.subset);
        return problem.empty() || stay_out("LOWBIT_HEAD names " + argument + ": " + problem);
    }
    double count = 0;
    if (kind != "shortlist" || !read_number(argument, count) || count < 1 || count != std::floor(count))
        return stay_out("LOWBIT_HEAD must be full, subset:FILE, or shortlist:N with a whole N of at least 1");
    settings.head = Settings::SHORTLIST;
    settings.candidates = static_cast<size_t>(std::min(count, 1e9));
    return true;
}

}  // namespace

bool read_settings() { return read_tier() && read_memory() && read_attention() && read_head(); }

}  // namespace lowbit
