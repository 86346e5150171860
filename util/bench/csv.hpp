// Writes the results as comma-separated values, one line for each run.
#pragma once

#include <fstream>
#include <span>
#include <string>

#include "util/bench/case.hpp"

namespace tether::bench {

class CsvFile {
 public:
  explicit CsvFile(const std::string& path);

  void add(std::span<const Row> rows);

 private:
  void flush();

  std::string path_;
  std::ofstream file_;
};

}  // namespace tether::bench
