// Addresses on the PCI bus, as drivers and sysfs spell them.
#include "base/pci.hpp"

#include <unistd.h>

#include <array>
#include <climits>

#include "base/text.hpp"

namespace tether {

std::optional<fi_pci_attr> parse_pci_address(std::string_view text) {
  constexpr std::string_view kShape = "0000:00:00.0";
  constexpr uint64_t kLastDevice = 31;
  constexpr uint64_t kLastFunction = 7;
  if (text.size() != kShape.size()) return std::nullopt;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool fits =
        kShape[i] == '0' ? std::isxdigit(static_cast<uint8_t>(text[i])) != 0 : text[i] == kShape[i];
    if (!fits) return std::nullopt;
  }
  const std::vector<std::string> fields = split(text, ":.");
  const auto field = [&](size_t index) { return parse_hex("0x" + fields[index]).value_or(0); };
  if (field(2) > kLastDevice || field(3) > kLastFunction) return std::nullopt;
  return fi_pci_attr{static_cast<uint16_t>(field(0)), static_cast<uint8_t>(field(1)),
                     static_cast<uint8_t>(field(2)), static_cast<uint8_t>(field(3))};
}

std::optional<fi_pci_attr> listed_pci_device(const std::string& address) {
  const auto parsed = parse_pci_address(address);
  return parsed && ::access(("/sys/bus/pci/devices/" + address).c_str(), F_OK) == 0 ? parsed : std::nullopt;
}

std::string pci_address_behind(const std::string& class_link) {
  std::array<char, PATH_MAX> path{};
  if (readlink(class_link.c_str(), path.data(), path.size() - 1) < 0) return {};
  std::string last;
  for (const std::string& folder : split(path.data(), "/")) {
    if (split(folder, ":").size() == 3) last = folder;
  }
  return last;
}

}  // namespace tether
