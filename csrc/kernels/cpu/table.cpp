// Lines that are already plain, as nearly all are, are only scanned. Any other goes field by field.
#include "kernels/cpu/table.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <optional>

namespace spmm::cpu {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\f' || c == '\v' || c == '\x1a'; }
bool ends_line(char c) { return c == '\n' || c == '\r'; }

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

// A decimal number taken apart, exactly.
struct Number {
  bool negative = false;
  bool is_rounded = false;  // its digits stop short of the units, as in 1.23457E+06
  char mark = 0;
  std::string digits{};  // with no zero at either end
  int64_t exponent = 0;  // of the last of them

  static std::optional<Number> parse(std::string_view text, bool allows_comma) {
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
        number.exponent -= static_cast<int>(number.mark != 0);
      } else if (number.mark == 0 && (text[0] == '.' || (allows_comma && text[0] == ','))) {
        number.mark = text[0];
      } else {
        break;
      }
    }
    if (number.digits.empty()) return std::nullopt;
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
    number.is_rounded = number.exponent > 0;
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
        safe_magnitude_(static_cast<int>(std::log10(format.largest_value))) {}

  TableSummary run() {
    while (at_ != end_) {
      copy_plain_lines();
      if (at_ == end_) break;
      const char* next = std::find_if(at_, end_, ends_line);
      if (!copy_line({at_, next})) break;
      at_ = next + (next[0] == '\r' && next + 1 != end_ && next[1] == '\n' ? 2 : 1);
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
    if (!is_integer && *at == '.' && format_.separator != ';') at = past_digits(at + 1);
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
    if (*at == '\n') return at + 1;
    return at[0] == '\r' && at[1] == '\n' ? at + 2 : nullptr;
  }

  void copy_plain_lines() {
    if (format_.fields.size() > 3 || format_.fields.find('x') != std::string_view::npos) return;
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
    if (std::memchr(at_, '\r', at - at_) != nullptr) out_ = std::remove(copied, out_, '\r');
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

  bool fail(std::string cause) {
    summary_.fault = std::move(cause);
    return false;
  }

  // Cuts the next field off a line, and takes it out of any quotes.
  std::string_view take_field(std::string_view& line) const {
    line = trimmed(line);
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
      const bool is_percentage = line[i] == '%' && i != 0 && trimmed(line.substr(i + 1)).empty() &&
                                 !trimmed(line.substr(0, i)).empty();
      if (marks && !quoted && !is_percentage && (i == 0 || is_blank(line[i - 1]))) {
        return line.substr(0, i);
      }
    }
    return line;
  }

  bool copy_line(std::string_view line) {
    line = uncommented(line);
    if (std::count(line.begin(), line.end(), '"') % 2 != 0) return fail("a quote is not closed");
    const size_t count = format_.fields.size();
    while (!is_spent(line)) {
      if (summary_.entries == format_.most_entries) return fail("more entries than were declared");
      for (size_t i = 0; i < count; ++i) {
        const char kind = format_.fields[i];
        if (kind != 'x' && is_spent(line)) {
          return fail("expected " + std::to_string(count) + " fields, but found " +
                      std::to_string(i));
        }
        const std::string_view field = take_field(line);
        if (kind == 'x') continue;
        if (!(kind == 'r' || kind == 'c' ? copy_index(field, kind) : copy_value(field, kind))) {
          return false;
        }
        *out_++ = ' ';
      }
      out_[-1] = '\n';
      ++summary_.entries;
      if (count > 1 && !is_spent(line)) {
        return fail("expected " + std::to_string(count) + " fields, but " + shown(trimmed(line)) +
                    " follows them");
      }
    }
    return true;
  }

  bool copy_index(std::string_view field, char kind) {
    const std::string name = kind == 'r' ? "row" : "column";
    const auto number = Number::parse(field, false);
    // 1.000 may be a thousand.
    const bool is_grouped = field.size() > 4 && field.find('.') == field.size() - 4 &&
                            field.find_first_of("eEdD") == std::string_view::npos;
    if (!number || number->exponent < 0 || number->is_rounded ||
        (is_grouped && format_.separator == ';')) {
      return fail("expected a " + name + " index, but got " + shown(field));
    }
    const int64_t index = number->as_index();
    if (index < format_.least_index || index > most_index(kind)) {
      return fail("the " + name + " index " + shown(field) + " is not between " +
                  std::to_string(format_.least_index) + " and " + std::to_string(most_index(kind)));
    }
    note_index(index);
    out_ = std::to_chars(out_, out_ + 20, index).ptr;
    return true;
  }

  bool copy_value(std::string_view field, char kind) {
    std::string text(field.substr(field.starts_with('+') && !field.starts_with("+-") ? 1 : 0));
    for (char& c : text) {
      if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
    }
    const std::string_view word = std::string_view(text).substr(text.starts_with('-') ? 1 : 0);
    if (kind == 'i' || (word != "nan" && word != "inf" && word != "infinity")) {
      const auto number = Number::parse(field, format_.separator == ';');
      if (!number || (kind == 'i' && number->exponent < 0)) {
        return fail(
            (kind == 'i' ? "expected an integer, but got " : "expected a number, but got ") +
            shown(field));
      }
      std::replace(text.begin(), text.end(), 'd', 'e');
      std::replace(text.begin(), text.end(), ',', '.');
      int64_t& first = number->mark == '.' ? summary_.first_point : summary_.first_comma;
      if (number->mark != 0 && first < 0) first = summary_.lines;
      double value = 0;
      if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc{}) {
        value = number->magnitude() > 0 ? INFINITY : 0;
        text = "0";
      }
      if (std::abs(value) > format_.largest_value) {
        return fail("the value " + shown(field) + " is too large for the dtype");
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
  TableSummary summary_;
};

}  // namespace

TableSummary tidy_table(std::string_view text, const TableFormat& format, char* out) {
  return Tidier(text, format, out).run();
}

}  // namespace spmm::cpu
