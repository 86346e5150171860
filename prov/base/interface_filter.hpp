// FI_TETHER_IFACE: the interfaces that a user wants, and those that are excluded.
#pragma once

#include <arpa/inet.h>
#include <fnmatch.h>

#include <algorithm>
#include <vector>

#include "base/ip.hpp"
#include "base/text.hpp"

namespace tether {

struct InterfaceFilter {
  // A name, a pattern, a subnet or an IP address.
  struct Entry {
    static std::optional<Entry> parse(const std::string& text) {
      const size_t slash = text.find('/');
      const std::string host = text.substr(0, slash);
      std::array<std::byte, Ip::kV6Bytes> bytes{};
      const size_t length = inet_pton(AF_INET, host.c_str(), bytes.data()) == 1    ? Ip::kV4Bytes
                            : inet_pton(AF_INET6, host.c_str(), bytes.data()) == 1 ? Ip::kV6Bytes
                                                                                   : 0;
      if (slash == std::string::npos && length == 0) return Entry{text, std::nullopt};
      const auto bits = slash == std::string::npos ? 8 * length : parse_count(text.substr(slash + 1));
      if (length == 0 || !bits || *bits > 8 * length) return std::nullopt;
      return Entry{text, Subnet{Ip(Bytes(bytes).first(length)), *bits}};
    }

    bool matches(const std::string& interface, const Ip& ip) const {
      if (is_domain_name) return interface == text;
      return subnet ? subnet->contains(ip) : fnmatch(text.c_str(), interface.c_str(), FNM_CASEFOLD) == 0;
    }

    std::string text;
    std::optional<Subnet> subnet;
    bool is_domain_name = false;  // it comes from the program, and is never a pattern
  };

  // All that follows a ^ is excluded.
  static std::optional<InterfaceFilter> parse(std::string_view text) {
    InterfaceFilter filter;
    const size_t caret = std::min(text.find('^'), text.size());
    const auto add = [](std::string_view part, std::vector<Entry>& entries) {
      return std::ranges::all_of(split(part, "^, \t"), [&](const std::string& item) {
        const auto entry = Entry::parse(item);
        if (entry) entries.push_back(*entry);
        return entry.has_value();
      });
    };
    const bool is_valid =
        add(text.substr(0, caret), filter.wanted) && add(text.substr(caret), filter.excluded);
    if (!is_valid || (caret < text.size() ? filter.excluded.empty() : filter.empty())) return std::nullopt;
    return filter;
  }

  // For a domain that has an interface's name: what this filter allows of that one interface.
  InterfaceFilter narrowed_to(const std::string& interface) const {
    return {{{interface, std::nullopt, true}}, excluded, wanted};
  }

  bool empty() const { return wanted.empty() && excluded.empty(); }
  // Excluding eth0 also excludes its aliases, such as eth0:1.
  bool excludes(const std::string& interface, const Ip& ip) const {
    return (!bounds.empty() && !matches_any(bounds, interface, ip)) || matches_any(excluded, interface, ip) ||
           matches_any(excluded, interface.substr(0, interface.find(':')), ip);
  }
  bool allows(const std::string& interface, const Ip& ip) const {
    return (wanted.empty() || matches_any(wanted, interface, ip)) && !excludes(interface, ip);
  }

  std::vector<Entry> wanted;  // best first; empty for all
  std::vector<Entry> excluded;
  std::vector<Entry> bounds;  // what was wanted before narrowed_to(); all else is excluded

 private:
  static bool matches_any(const std::vector<Entry>& entries, const std::string& interface, const Ip& ip) {
    return std::ranges::any_of(entries, [&](const Entry& entry) { return entry.matches(interface, ip); });
  }
};

}  // namespace tether
