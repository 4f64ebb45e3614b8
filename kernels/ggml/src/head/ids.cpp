#include "ids.h"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstring>
#include <memory>
#include <string_view>

namespace lowbit {
namespace {

constexpr size_t MOST_LIST_BYTES = 256 << 20;
constexpr char SEPARATORS[] = " \t\v\f,;[]";

// The file's text with a line feed for each line end, no byte-order marks, and `?` for all that is not
// printable ASCII or a space. Only a comment can hold such letters, so UTF-8 needs no decoding.
std::string as_ascii(const std::string &bytes) {
    const bool is_little = bytes.rfind("\xff\xfe", 0) == 0,
               is_wide = is_little || bytes.rfind("\xfe\xff", 0) == 0;
    const auto byte = [&](size_t place) -> unsigned { return static_cast<unsigned char>(bytes[place]); };
    std::string text;
    for (size_t place = 0; place + is_wide < bytes.size(); place += is_wide ? 2 : 1) {
        unsigned letter = is_wide ? byte(place + is_little) << 8 | byte(place + !is_little) : byte(place);
        if (!is_wide && bytes.compare(place, 3, "\xef\xbb\xbf") == 0) letter = 0xfeff, place += 2;
        if (!is_wide && bytes.compare(place, 2, "\xc2\xa0") == 0) letter = 0xa0, place += 1;
        // A line feed ends the same line as the carriage returns before it.
        for (int count = 0; letter == '\n' && count < 2 && !text.empty() && text.back() == '\r'; count++)
            text.pop_back();
        // DOS tools end a file with Ctrl-Z.
        if (letter == 0xfeff || letter == 0x1a) continue;
        const bool is_kept =
            letter < 0x7f && (letter >= ' ' || letter == 0 || (letter >= '\t' && letter <= '\r'));
        text += letter == 0xa0 ? ' ' : is_kept ? static_cast<char>(letter) : '?';
    }
    std::replace(text.begin(), text.end(), '\r', '\n');
    return text;
}

std::string read_line(std::string_view line, std::vector<uint32_t> &ids) {
    const std::string_view content = line.substr(0, line.find('#')), comment = line.substr(content.size());
    // Taken for a comment, such a cell would hide the rest of its row.
    const std::string_view cell = comment.substr(0, comment.find_first_of(",;\t\""));
    for (const char *error : {"#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}) {
        if (cell == error) return std::string(cell) + " is a spreadsheet's error, not a token id";
    }
    const size_t first = content.find_first_not_of(" \t");
    for (size_t start = 0, end = 0; start < content.size(); start = end + 1) {
        end = std::min(content.find_first_of(SEPARATORS, start), content.size());
        std::string_view field = content.substr(start, end - start);
        field.remove_prefix(std::min(field.find_first_not_of("\"'"), field.size()));
        field = field.substr(0, field.find_last_not_of("\"'") + 1);
        if (field.empty()) continue;
        const std::string shown = '"' + std::string(field.substr(0, 24)) + '"';
        uint32_t id = 0;
        const auto [rest, error] = std::from_chars(field.data(), field.data() + field.size(), id);
        if (error != std::errc() || rest != field.data() + field.size())
            return shown + " is not a token id; write whole numbers, and # before a heading";
        // Splitting "12,045" would put two wrong ids in place of the right one.
        if (field.size() == 3 && field[0] == '0' && field.data() != content.data() + first)
            return shown + " looks like part of a larger number; remove the thousands separators";
        ids.push_back(id);
    }
    return "";
}

}  // namespace

std::string read_ids(const std::string &path, std::vector<uint32_t> &ids) {
    const std::unique_ptr<std::FILE, int (*)(std::FILE *)> file(std::fopen(path.c_str(), "rb"), std::fclose);
    std::string bytes;
    char chunk[4096];
    for (size_t count = 0; file && (count = std::fread(chunk, 1, sizeof chunk, file.get())) > 0;) {
        if (bytes.append(chunk, count).size() > MOST_LIST_BYTES) return "it is over the limit of 256 MiB";
    }
    if (!file || std::ferror(file.get())) return std::strerror(errno);
    const std::string text = as_ascii(bytes);
    if (text.find('\0') != std::string::npos)
        return "it is not a text file, or is in another encoding; save it as UTF-8";
    for (size_t start = 0, end = 0, number = 1; start < text.size(); start = end + 1, number++) {
        end = std::min(text.find('\n', start), text.size());
        const std::string problem = read_line(std::string_view(text).substr(start, end - start), ids);
        if (!problem.empty()) return "line " + std::to_string(number) + ": " + problem;
    }
    std::sort(ids.begin(), ids.end());
    ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
    return ids.empty() ? "it holds no ids" : "";
}

}  // namespace lowbit
