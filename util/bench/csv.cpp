// Follows RFC 4180 in quoting, and keeps a spreadsheet from taking a name for a formula.
#include "util/bench/csv.hpp"

#include <cerrno>
#include <iomanip>
#include <sstream>
#include <system_error>

namespace tether::bench {
namespace {

std::string cell(std::string text) {
  if (text.find_first_of("=+-@\t\r") == 0) text.insert(0, 1, '\'');
  if (text.find_first_of(",;\"\r\n") == std::string::npos) return text;
  std::ostringstream quoted;
  quoted << std::quoted(text, '"', '"');
  return quoted.str();
}

}  // namespace

CsvFile::CsvFile(const std::string& path) : path_(path), file_(path) {
  file_ << "test,provider,plugin,variant,bytes,offset,fresh,posted,load,ranks,run,microseconds\n";
  flush();
}

void CsvFile::add(std::span<const Row> rows) {
  for (const auto& [subject, samples] : rows) {
    unsigned run = 0;
    for (const Sample& sample : samples) {
      const std::chrono::duration<double, std::micro> time = sample.per_message;
      file_ << traits(subject.test).name << ',' << cell(sample.provider.data()) << ',' << cell(subject.plugin)
            << ',' << sample.variant.data() << ',' << subject.size << ',' << subject.offset << ','
            << subject.fresh << ',' << subject.posted << ',' << subject.load.text() << ',' << subject.ranks
            << ',' << ++run << ',' << time.count() << '\n';
    }
  }
  flush();
}

void CsvFile::flush() {
  if (!file_.flush()) throw std::system_error(errno, std::generic_category(), "cannot write " + path_);
}

}  // namespace tether::bench
