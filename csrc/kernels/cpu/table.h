// The guard in front of SciPy's reader, which stops at an odd character and says nothing. It checks
// lines of fields, and copies them in the one spelling that SciPy reads whole.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace spmm::cpu {

struct TableFormat {
  // One letter for each field: r a row, c a column, v a real value, i an integer value, x anything,
  // which is dropped. With a single field, a line may hold several entries.
  std::string_view fields;
  char separator;  // a space stands for any blanks; with a semicolon, commas may be decimal marks
  int64_t least_index;
  int64_t most_row;
  int64_t most_column;
  double largest_value;  // finite ones beyond it are faults
  int64_t most_entries;  // the next is a fault
};

struct TableSummary {
  int64_t bytes = 0;  // written
  int64_t lines = 0;  // that were finished
  int64_t entries = 0;
  int64_t largest_index = -1;
  int64_t line_of_largest = 0;
  int64_t first_point = -1;  // the first lines with each decimal mark
  int64_t first_comma = -1;
  std::string fault{};  // of the first line that was not
};

// `text` ends with a line ending. Writes an entry to a line, with a space or a tab between its
// fields, in at most twice the bytes of `text`, plus 32.
TableSummary tidy_table(std::string_view text, const TableFormat& format, char* out);

}  // namespace spmm::cpu
