// The guard in front of SciPy's reader, which stops at an odd character and says nothing. It checks
// lines of fields, and copies them in the one spelling that SciPy reads whole.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace spmm::io {

enum class Comments : uint8_t { kSkipped, kAreText, kRefused };

struct TableFormat {
  // One letter for each field. With a single field, a line may hold several entries.
  //   r, c  a row index and a column index
  //   n     a node's name, which is copied as it is
  //   v, i  a real value and an integer value
  //   t     an edge's type, which is copied as 1 for "undirected", and as 0 for "directed" or none
  //   x     anything, which is dropped
  //   w     a word, which is dropped; what may be a value is a fault
  std::string_view fields;
  char separator;          // a space stands for any blanks
  std::string_view marks;  // what may be the decimal mark: a point, a comma or both
  char group;              // what may stand between thousands, or 0
  Comments comments;
  int64_t least_index;
  int64_t most_row;
  int64_t most_column;
  double largest_value;  // finite values beyond it are faults
  int64_t most_entries;  // an entry beyond so many is a fault
};

// Which decimal mark a value has. A mark is doubtful if it could also group thousands, as in 1.200.
enum Spelling : uint8_t { kNoMark, kPoint, kComma, kDoubtfulPoint, kDoubtfulComma, kSpellings };

// Lines are counted from 0.
struct TableSummary {
  int64_t bytes = 0;  // how many were written
  int64_t lines = 0;  // how many were read without a fault
  int64_t entries = 0;
  int64_t largest_index = -1;
  int64_t line_of_largest = 0;
  std::array<int64_t, kSpellings> first_line_spelled{-1, -1, -1, -1, -1};
  std::string fault{};  // what is wrong with the line at which reading stopped
  // The letter of the field at fault; or '.' for a doubtful mark, '#' for a refused comment, ' '
  // for the number of fields, and 0 for anything else.
  char faulty_part = 0;
};

// The lines of `text` end with '\n'. Writes an entry to a line, with a space or a tab between its
// fields; or, where there are names, which may hold blanks, a field to a line.
TableSummary tidy_table(std::string_view text, const TableFormat& format, char* out);

// The most that tidy_table writes, with at most one field of type t. An index grows most: 1e9 has
// ten digits.
constexpr int64_t most_tidied_bytes(int64_t text_bytes) { return 3 * text_bytes + 32; }

}  // namespace spmm::io
