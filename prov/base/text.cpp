// Text from people: reading values in any letter case, with spaces and with units, and showing it safely.
#include "base/text.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <initializer_list>

namespace tether {
namespace {

constexpr std::string_view kSpace = " \t\r\n";

struct Unit {
  std::initializer_list<std::string_view> spellings;
  double scale;
};

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

// A number that is not negative, times its unit. The result fits any 64-bit integer.
std::optional<double> parse_quantity(std::string_view text, std::initializer_list<Unit> units) {
  constexpr double kLargest = 1e18;
  const std::string clean = normalize(text);
  const char* const end = clean.data() + clean.size();
  double number = 0;
  const auto [rest, error] = std::from_chars(clean.data(), end, number);
  if (error != std::errc{} || !(number >= 0)) return std::nullopt;
  for (const Unit& unit : units) {
    if (is_one_of(trim({rest, end}), unit.spellings) && number * unit.scale <= kLargest) {
      return number * unit.scale;
    }
  }
  return std::nullopt;
}

// "0.1G" is rounded. "1.5" is refused, since its writer has most likely left out the unit.
std::optional<uint64_t> in_whole_units(std::string_view text, std::initializer_list<Unit> units) {
  const auto quantity = parse_quantity(text, units);
  if (!quantity) return std::nullopt;
  const bool has_no_multiple = parse_quantity(text, {*units.begin()}).has_value();
  if (has_no_multiple && *quantity != std::floor(*quantity)) return std::nullopt;
  return static_cast<uint64_t>(std::llround(*quantity));
}

}  // namespace

std::string_view trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::string normalize(std::string_view text) {
  std::string result(trim(text));
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');  // tolower would follow the locale
  }
  return result;
}

std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> items;
  while (!text.empty()) {
    const size_t length = std::min(text.find_first_of(separators), text.size());
    if (const auto item = trim(text.substr(0, length)); !item.empty()) items.emplace_back(item);
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return items;
}

std::optional<uint64_t> parse_count(std::string_view text) {
  text = trim(text);
  uint64_t count = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), count);
  if (error != std::errc{} || rest != text.end()) return std::nullopt;
  return count;
}

std::optional<uint64_t> parse_hex(std::string_view text) {
  text = trim(text);
  if (!text.starts_with("0x") && !text.starts_with("0X")) return std::nullopt;
  uint64_t number = 0;
  const auto [rest, error] = std::from_chars(text.begin() + 2, text.end(), number, 16);
  if (error != std::errc{} || rest != text.end()) return std::nullopt;
  return number;
}

std::optional<uint64_t> parse_amount(std::string_view text) {
  return in_whole_units(text,
                        {{{""}, 1}, {{"k", "ki"}, 0x1p10}, {{"m", "mi"}, 0x1p20}, {{"g", "gi"}, 0x1p30}});
}

std::optional<uint64_t> parse_size(std::string_view text) {
  return in_whole_units(text, {{{"", "b", "byte", "bytes"}, 1},
                               {{"k", "kb", "ki", "kib"}, 0x1p10},
                               {{"m", "mb", "mi", "mib"}, 0x1p20},
                               {{"g", "gb", "gi", "gib"}, 0x1p30},
                               {{"t", "tb", "ti", "tib"}, 0x1p40}});
}

std::optional<Duration> parse_duration(std::string_view text) {
  const auto nanoseconds =
      parse_quantity(text, {{{"ms", "msec", "msecs", "millisecond", "milliseconds"}, 1e6},
                            {{"", "s", "sec", "secs", "second", "seconds"}, 1e9},
                            {{"m", "min", "mins", "minute", "minutes"}, 60e9},
                            {{"h", "hr", "hrs", "hour", "hours"}, 3600e9},
                            {{"d", "day", "days"}, 86400e9}});
  if (!nanoseconds) return std::nullopt;
  return Duration(std::llround(*nanoseconds));
}

std::optional<double> parse_chance(std::string_view text) {
  const auto percent = parse_quantity(text, {{{""}, 100}, {{"%"}, 1}});
  if (!percent || *percent > 100) return std::nullopt;
  return *percent / 100;
}

std::optional<bool> parse_switch(std::string_view text) {
  const std::string word = normalize(text);
  if (is_one_of(word, {"1", "y", "yes", "on", "true"})) return true;
  if (is_one_of(word, {"0", "n", "no", "off", "false"})) return false;
  return std::nullopt;
}

std::string in_quotes(std::string_view text) {
  constexpr size_t kLongest = 100;
  std::string result = "\"";
  for (const char c : text.substr(0, kLongest)) {
    if (c >= ' ' && c <= '~' && c != '"' && c != '\\') {
      result += c;
    } else {
      std::array<char, 5> escape{};
      std::snprintf(escape.data(), escape.size(), "\\x%02x", static_cast<unsigned char>(c));
      result += escape.data();
    }
  }
  return result + (text.size() > kLongest ? "...\"" : "\"");
}

}  // namespace tether
