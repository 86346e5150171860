// What the tests need from the sanitizers' runtime. In a plain build all of it does nothing.
#pragma once

namespace tether::test {

void send_sanitizer_reports_to(int fd);

// Prints what has leaked so far, and says whether anything has.
bool report_leaks();

// For a test that fails or is skipped, since it ends without running its destructors.
void excuse_leaks();

}  // namespace tether::test
