// An endpoint as tether-stat sees it. tether-stat(1) has the lines. None has a payload, a key or an id.
#pragma once

#include "proto/engine.hpp"

namespace tether {

// Appends the lines that follow the endpoint's own.
void inspect(Engine& engine, const AddressTable* table, bool with_waits, std::string& lines);

}  // namespace tether
