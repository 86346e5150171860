// What the tests need from the sanitizers' runtime. In a plain build most of it does nothing.
#pragma once

#include <cstddef>

namespace tether::test {

void send_sanitizer_reports_to(int fd);

// Prints what has leaked so far, and says whether anything has.
bool report_leaks();

// The bytes that are allocated just now.
size_t heap_in_use();

// For a test that fails or is skipped, since it ends without running its destructors.
void excuse_leaks();

}  // namespace tether::test
