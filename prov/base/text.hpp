// Text from people: reading values in any letter case, with spaces and with units, and showing it safely.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.hpp"

namespace tether {

std::string_view trim(std::string_view text);

// Trimmed and in lower case.
std::string normalize(std::string_view text);

// The items between `separators`, trimmed, without the empty ones.
std::vector<std::string> split(std::string_view text, std::string_view separators);

std::optional<uint64_t> parse_count(std::string_view text);

// "0x8001". Without its prefix it could be taken for decimal.
std::optional<uint64_t> parse_hex(std::string_view text);
// A count that may be large: "65536", "128k", "1M". As in a size, each multiple is a power of 1024.
std::optional<uint64_t> parse_amount(std::string_view text);
// "8192", "8k", "8 KiB", "0.1G". Every unit is a power of 1024.
std::optional<uint64_t> parse_size(std::string_view text);

// "30", "0.5 s", "500ms", "2 min", "5m". A bare number is seconds.
std::optional<Duration> parse_duration(std::string_view text);

// "0.25" or "25%".
std::optional<double> parse_chance(std::string_view text);

std::optional<bool> parse_switch(std::string_view text);

// Text from a user or a peer, in quotes, cut short and with control characters escaped.
std::string in_quotes(std::string_view text);

}  // namespace tether
