// Lines that are already plain, as nearly all are, are only scanned. Any other goes field by field.
#include "ops/io/table.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <optional>

namespace spmm::io {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\f' || c == '\v' || c == '\x1a'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

std::string_view trimmed(std::string_view text) {
  while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  return text;
}

// For a message, which must be valid UTF-8.
std::string shown(std::string_view field) {
  std::string text(field.substr(0, 40));
  std::replace_if(
      text.begin(), text.end(), [](char c) { return c < ' ' || c > '~'; }, '?');
  return "'" + text + (field.size() > 40 ? "...'" : "'");
}

std::string lowered(std::string_view field) {
  std::string text(field);
  for (char& c : text) {
    if (is_letter(c)) c |= 0x20;
  }
  return text;
}

bool is_non_finite(std::string_view lower) {
  return lower == "nan" || lower == "inf" || lower == "infinity";
}

// Whether nobody could have meant the field as a value. A sign, a truth value and a number after a
// currency's symbol all could be.
bool is_word(std::string_view field) {
  if (field.empty()) return true;
  if (static_cast<unsigned char>(field[0]) > 127) return std::ranges::none_of(field, is_digit);
  const std::string lower = lowered(field);
  return is_letter(field[0]) && !is_non_finite(lower) && lower != "true" && lower != "false";
}

// A spreadsheet's error, such as #N/A or #REF!, stands for a lost cell and starts no comment.
bool starts_with_cell_error(std::string_view text) {
  constexpr std::array kErrors{"#N/A", "#NAME?", "#REF!", "#VALUE!", "#NUM!", "#NULL!", "#DIV/0!"};
  return std::ranges::any_of(kErrors, [&](const char* error) { return text.starts_with(error); });
}

// Takes out the marks between thousands. Any that is misplaced stays, so the number is refused.
std::string ungrouped(std::string_view field, char group) {
  const size_t start = field.starts_with('-') || field.starts_with('+') ? 1 : 0;
  size_t at = start;
  while (at < field.size() && is_digit(field[at])) ++at;
  if (group == 0 || at == start || at > start + 3 || field[start] == '0') return std::string(field);
  std::string text(field.substr(0, at));
  for (; at + 3 < field.size() && field[at] == group; at += 4) {
    const std::string_view next = field.substr(at + 1, 4);
    if (std::ranges::find_if_not(next, is_digit) != next.begin() + 3) break;
    text += next.substr(0, 3);
  }
  return text += field.substr(at);
}

// A decimal number taken apart, exactly.
struct Number {
  bool negative = false;
  // Its digits stop short of the units, as in 1.23457E+06. R writes round numbers such as 1e+05 and
  // 1.2e+07 like that too, and those count as exact.
  bool is_rounded = false;
  Spelling spelling = kNoMark;
  std::string digits{};  // with no zero at either end
  int64_t exponent = 0;  // the power of ten of the last digit

  static std::optional<Number> parse(std::string_view text, std::string_view marks) {
    Number number;
    const auto take = [&](std::string_view any) {
      const bool found = !text.empty() && any.find(text[0]) != std::string_view::npos;
      if (found) text.remove_prefix(1);
      return found;
    };
    const auto take_sign = [&] { return !take("+") && take("-"); };
    number.negative = take_sign();
    for (; !text.empty(); text.remove_prefix(1)) {
      if (is_digit(text[0])) {
        number.digits += text[0];
        number.exponent -= static_cast<int>(number.spelling != kNoMark);
      } else if (number.spelling == kNoMark && marks.find(text[0]) != std::string_view::npos) {
        number.spelling = text[0] == '.' ? kPoint : kComma;
      } else {
        break;
      }
    }
    if (number.digits.empty()) return std::nullopt;
    if (text.empty() && number.exponent == -3 && number.magnitude() >= 1 &&
        number.magnitude() <= 3 && number.digits[0] != '0') {
      number.spelling = number.spelling == kPoint ? kDoubtfulPoint : kDoubtfulComma;
    }
    if (take("eEdD")) {
      const int sign = take_sign() ? -1 : 1;
      if (text.empty()) return std::nullopt;
      int64_t power = 0;
      for (; !text.empty() && is_digit(text[0]); text.remove_prefix(1)) {
        power = std::min(10 * power + (text[0] - '0'), int64_t{1} << 50);
      }
      number.exponent += sign * power;
    }
    if (!text.empty()) return std::nullopt;
    number.is_rounded =
        number.exponent > 0 && (number.digits.size() > 2 || number.magnitude() > 10);
    number.digits.erase(0, number.digits.find_first_not_of('0'));
    for (; number.digits.ends_with('0'); number.digits.pop_back()) ++number.exponent;
    if (number.digits.empty()) number.exponent = 0;
    return number;
  }

  int64_t magnitude() const { return std::ssize(digits) + exponent; }

  // Of a whole number. One too large for any index gives the largest.
  int64_t as_index() const {
    if (magnitude() > 18) return INT64_MAX;
    const int64_t value = std::stoll("0" + digits + std::string(exponent, '0'));
    return negative ? -value : value;
  }
};

class Tidier {
 public:
  Tidier(std::string_view text, const TableFormat& format, char* out)
      : format_(format),
        at_(text.data()),
        end_(text.data() + text.size()),
        start_(out),
        out_(out),
        safe_magnitude_(static_cast<int>(std::log10(format.largest_value))),
        has_names_(format.fields.find('n') != std::string_view::npos),
        may_be_plain_(format.fields.size() <= 3 &&
                      format.fields.find_first_not_of("rcvi") == std::string_view::npos) {}

  TableSummary run() {
    while (at_ != end_) {
      if (may_be_plain_ && *at_ != '\n') copy_plain_lines();
      if (at_ == end_) break;
      const char* next = std::find(at_, end_, '\n');
      if (next != at_ && !copy_line({at_, next})) break;
      at_ = next + 1;
      ++summary_.lines;
    }
    summary_.bytes = out_ - start_;
    return summary_;
  }

 private:
  // The bytes before the end that the scan of a plain line may read, whatever the line holds.
  static constexpr int kReach = 256;

  struct Digits {
    uint64_t values;  // a byte for each
    int count;
  };

  // Up to eight.
  static Digits digits_at(const char* at) {
    static_assert(std::endian::native == std::endian::little);
    uint64_t word = 0;
    std::memcpy(&word, at, 8);
    word ^= 0x3030303030303030;
    return {word, std::countr_zero(((word + 0x7676767676767676) | word) & 0x8080808080808080) / 8};
  }

  // Of at least one digit. Neighbouring digits join into pairs, those into fours, and those into
  // one.
  static int64_t value_of(Digits digits) {
    uint64_t word = digits.values << (64 - 8 * digits.count);
    word = (word * 10 + (word >> 8)) & 0x00ff00ff00ff00ff;
    word = (word * 100 + (word >> 16)) & 0x0000ffff0000ffff;
    return static_cast<uint32_t>(word * 10'000 + (word >> 32));
  }

  // Past at most 24 of them.
  static const char* past_digits(const char* at) {
    const int first = digits_at(at).count;
    const int second = digits_at(at + 8).count;
    const int third = digits_at(at + 16).count;
    return at + (first + first / 8 * (second + second / 8 * third));
  }

  const char* past_plain_value(const char* at, bool is_integer) const {
    at += static_cast<int>(*at == '-');
    const char* first = at;
    at = past_digits(at);
    int64_t magnitude = at - first;
    if (magnitude == 0) return nullptr;
    Spelling spelling = kNoMark;
    if (!is_integer && *at == '.') {
      at = past_digits(at + 1);
      const bool may_group = at - first == magnitude + 4 && magnitude <= 3 && *first != '0';
      spelling = may_group && (*at | 0x20) != 'e' ? kDoubtfulPoint : kPoint;
    }
    // The first value of each spelling goes field by field, where it is checked and noted.
    if (summary_.first_line_spelled[spelling] < 0) return nullptr;
    if (!is_integer && (*at == 'e' || *at == 'E')) {
      const bool negative = *++at == '-';
      at += static_cast<int>(negative || *at == '+');
      if (!is_digit(*at)) return nullptr;
      int power = *at++ - '0';
      if (is_digit(*at)) power = 10 * power + (*at++ - '0');
      magnitude += negative ? -power : power;
    }
    return magnitude <= safe_magnitude_ ? at : nullptr;
  }

  const char* past_plain_index(const char* at, char kind, int64_t& largest) const {
    const Digits first = digits_at(at);
    if (first.count == 0) return nullptr;
    int64_t index = value_of(first);
    at += first.count;
    for (int more = 0; first.count == 8 && more < 10 && is_digit(*at); ++more) {
      index = 10 * index + (*at++ - '0');
    }
    largest = std::max(largest, index);
    return index >= format_.least_index && index <= most_index(kind) ? at : nullptr;
  }

  // Gives the start of the next line, or null if this one is not plain.
  const char* past_plain_line(const char* at, int64_t& largest) const {
    for (size_t i = 0; i < format_.fields.size(); ++i) {
      if (i != 0) {
        if (*at != format_.separator && !(*at == '\t' && format_.separator == ' ')) return nullptr;
        ++at;
      }
      const char kind = format_.fields[i];
      at = kind == 'v' || kind == 'i' ? past_plain_value(at, kind == 'i')
                                      : past_plain_index(at, kind, largest);
      if (at == nullptr) return nullptr;
    }
    return *at == '\n' ? at + 1 : nullptr;
  }

  void copy_plain_lines() {
    const char* at = at_;
    int64_t largest = summary_.largest_index;
    while (end_ - at >= kReach && summary_.entries < format_.most_entries) {
      const char* next = past_plain_line(at, largest);
      if (next == nullptr) break;
      note_index(largest);
      ++summary_.entries;
      ++summary_.lines;
      at = next;
    }
    char* copied = out_;
    out_ = std::copy(at_, at, out_);
    if (format_.separator != ' ') std::replace(copied, out_, format_.separator, ' ');
    at_ = at;
  }

  int64_t most_index(char kind) const {
    return kind == 'r' ? format_.most_row : format_.most_column;
  }

  void note_index(int64_t index) {
    if (index <= summary_.largest_index) return;
    summary_.largest_index = index;
    summary_.line_of_largest = summary_.lines;
  }

  bool fail(std::string cause, char part = 0) {
    summary_.faulty_part = part;
    summary_.fault = std::move(cause);
    return false;
  }

  // Cuts the next field off a line, and takes it out of any quotes.
  std::string_view take_field(std::string_view& line) const {
    if (format_.separator == ' ') line = trimmed(line);
    size_t length = 0;
    for (bool quoted = false; length < line.size(); ++length) {
      const char c = line[length];
      if (!quoted && (format_.separator == ' ' ? is_blank(c) : c == format_.separator)) break;
      quoted ^= c == '"';
    }
    const std::string_view field = trimmed(line.substr(0, length));
    line.remove_prefix(std::min(length + 1, line.size()));
    const bool in_quotes = field.size() >= 2 && field.front() == '"' && field.back() == '"';
    return in_quotes ? trimmed(field.substr(1, field.size() - 2)) : field;
  }

  // Spreadsheets leave empty cells.
  bool is_spent(std::string_view rest) const {
    const auto* first = std::find_if(rest.begin(), rest.end(), [&](char c) {
      return !is_blank(c) && c != format_.separator && c != '"';
    });
    return first == rest.end();
  }

  // Up to any comment, which starts the line or follows a blank.
  static std::string_view uncommented(std::string_view line) {
    bool quoted = false;
    for (size_t i = 0; i < line.size(); ++i) {
      quoted ^= line[i] == '"';
      const bool marks = line[i] == '#' || line[i] == '%' || line.substr(i, 2) == "//";
      if (!marks || quoted || (i != 0 && !is_blank(line[i - 1]))) continue;
      const bool is_percentage =
          trimmed(line.substr(i)) == "%" && !trimmed(line.substr(0, i)).empty();
      if (!is_percentage && !starts_with_cell_error(line.substr(i))) {
        return line.substr(0, i);
      }
    }
    return line;
  }

  bool copy_line(std::string_view line) {
    while (!line.empty() && is_blank(line.back())) line.remove_suffix(1);
    if (format_.comments != Comments::kAreText) {
      const std::string_view before = uncommented(line);
      if (format_.comments == Comments::kRefused && before.size() != line.size()) {
        return fail(shown(line.substr(before.size())) + " may be a comment or a name", '#');
      }
      line = before;
    }
    if (std::count(line.begin(), line.end(), '"') % 2 != 0) return fail("a quote is not closed");
    const size_t count = format_.fields.size();
    const auto expected = [&] { return "expected " + std::to_string(count) + " fields, but "; };
    // A line may end before fields that can be empty. Between blanks, any field could be the one
    // that is missing, so there it may not.
    const size_t needed =
        format_.separator == ' ' ? count : format_.fields.find_last_not_of("xwt") + 1;
    while (!is_spent(line)) {
      if (summary_.entries == format_.most_entries) return fail("more entries than were declared");
      for (size_t i = 0; i < count; ++i) {
        if (i < needed && (format_.separator == ' ' ? trimmed(line).empty() : is_spent(line))) {
          return fail(expected() + "found " + std::to_string(i), ' ');
        }
        if (!copy_field(take_field(line), format_.fields[i])) return false;
      }
      out_[-1] = '\n';
      ++summary_.entries;
      if (count > 1 && !is_spent(line)) {
        return fail(expected() + shown(trimmed(line)) + " follows them", ' ');
      }
    }
    return true;
  }

  bool copy_field(std::string_view field, char kind) {
    if (kind == 'x') return true;
    if (kind == 'w') return is_word(field) || fail(shown(field) + " may be a weight or not", kind);
    if (kind == 't') {
      const std::string type = lowered(field);
      if (type != "undirected" && type != "directed" && !type.empty()) {
        return fail("expected Directed or Undirected, but got " + shown(field), kind);
      }
      *out_++ = type == "undirected" ? '1' : '0';
    } else if (kind == 'n') {
      if (field.empty()) return fail("a node has no name");
      // Within quotes, two quotes stand for one.
      for (size_t i = 0; i < field.size(); i += field.substr(i, 2) == "\"\"" ? 2 : 1) {
        *out_++ = field[i];
      }
    } else if (!(kind == 'r' || kind == 'c' ? copy_index(field, kind) : copy_value(field, kind))) {
      return false;
    }
    *out_++ = has_names_ ? '\n' : ' ';
    return true;
  }

  bool copy_index(std::string_view field, char kind) {
    const std::string name = kind == 'r' ? "row" : "column";
    const auto number = Number::parse(ungrouped(field, format_.group), format_.marks);
    if (number && format_.marks.size() > 1 &&
        (number->spelling == kDoubtfulComma ||
         (number->spelling == kDoubtfulPoint &&
          (format_.separator == ';' || number->exponent < 0)))) {
      return fail("the mark in the " + name + " index " + shown(field) + " may group thousands",
                  '.');
    }
    if (!number || number->exponent < 0) {
      return fail("expected a " + name + " index, but got " + shown(field), kind);
    }
    if (number->is_rounded) {
      return fail("expected a " + name + " index with all its digits, but got " + shown(field));
    }
    const int64_t index = number->as_index();
    if (index < format_.least_index || index > most_index(kind)) {
      return fail("the " + name + " index " + shown(field) + " is not between " +
                      std::to_string(format_.least_index) + " and " +
                      std::to_string(most_index(kind)),
                  kind);
    }
    note_index(index);
    out_ = std::to_chars(out_, out_ + 20, index).ptr;
    return true;
  }

  bool copy_value(std::string_view field, char kind) {
    std::string text = lowered(ungrouped(field, format_.group));
    if (text.starts_with('+') && !text.starts_with("+-") && !text.starts_with("++"))
      text.erase(0, 1);
    if (kind == 'i' ||
        !is_non_finite(std::string_view(text).substr(text.starts_with('-') ? 1 : 0))) {
      const auto number = Number::parse(text, format_.marks);
      if (!number || (kind == 'i' && number->exponent < 0)) {
        const bool has_marks = std::ranges::count(text, '.') + std::ranges::count(text, ',') > 0 &&
                               text.find_first_not_of("-0123456789.,") == std::string::npos;
        return fail(
            (kind == 'i' ? "expected an integer, but got " : "expected a number, but got ") +
                shown(field),
            has_marks ? '.' : kind);
      }
      std::replace(text.begin(), text.end(), 'd', 'e');
      std::replace(text.begin(), text.end(), ',', '.');
      int64_t& first = summary_.first_line_spelled[number->spelling];
      if (first < 0) first = summary_.lines;
      double value = 0;
      const bool fits_double =
          std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc{};
      if (!fits_double || std::abs(value) > format_.largest_value) {
        return fail("the value " + shown(field) + " is too " +
                    (number->magnitude() > 0 ? "large" : "small") + " for the dtype");
      }
    }
    out_ = std::copy(text.begin(), text.end(), out_);
    return true;
  }

  const TableFormat& format_;
  const char* at_;
  const char* end_;
  char* start_;
  char* out_;
  int safe_magnitude_;  // a value with no more digits before its point fits
  bool has_names_;
  bool may_be_plain_;
  TableSummary summary_;
};

}  // namespace

TableSummary tidy_table(std::string_view text, const TableFormat& format, char* out) {
  return Tidier(text, format, out).run();
}

}  // namespace spmm::io
