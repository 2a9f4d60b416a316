// What lies behind torch_spmm.load's check of text.
#include "ops/io/table.h"

#include <ATen/ops/empty.h>
#include <torch/library.h>

namespace spmm::ops {
namespace {

// `decimal` is "." or "," where the other mark groups thousands, ".," where either may be the
// decimal mark, and empty where numbers have a point and no groups. Without `comments`, one is a
// fault.
std::tuple<at::Tensor, std::vector<int64_t>, std::string> tidy_table(
    const at::Tensor& text, std::string_view fields, std::string_view separator,
    std::string_view decimal, std::optional<bool> comments, at::IntArrayRef bounds, double largest,
    int64_t most_entries) {
  const char* op = "spmm::_tidy_table";
  TORCH_CHECK(text.is_cpu() && text.scalar_type() == at::kByte && text.is_contiguous(), op,
              ": expected contiguous bytes on the CPU");
  const std::string_view lines(static_cast<const char*>(text.const_data_ptr()), text.numel());
  TORCH_CHECK(lines.ends_with('\n'), op, ": expected whole lines");
  TORCH_CHECK(fields.find_first_not_of("rcnvitxw") == std::string_view::npos &&
                  fields.find_first_of("rcnvi") != std::string_view::npos &&
                  fields.find('t') == fields.rfind('t') && separator.size() == 1 &&
                  std::string_view(" ,;|\t").find(separator) != std::string_view::npos &&
                  std::string_view(".,").find(decimal) != std::string_view::npos &&
                  bounds.size() == 3 && bounds[1] < INT64_MAX && bounds[2] < INT64_MAX &&
                  largest >= 1 && std::isfinite(largest),
              op, ": expected a format as in table.h");
  io::TableFormat format{.fields = fields,
                         .separator = separator[0],
                         .marks = decimal.empty() ? "." : decimal,
                         .group = 0,
                         .comments = io::Comments::kRefused,
                         .least_index = bounds[0],
                         .most_row = bounds[1],
                         .most_column = bounds[2],
                         .largest_value = largest,
                         .most_entries = most_entries};
  if (decimal.size() == 1) format.group = decimal == "." ? ',' : '.';
  if (comments) format.comments = *comments ? io::Comments::kSkipped : io::Comments::kAreText;

  const at::Tensor out = at::empty({io::most_tidied_bytes(text.numel())}, at::kByte);
  const io::TableSummary found =
      io::tidy_table(lines, format, static_cast<char*>(out.mutable_data_ptr()));
  std::vector<int64_t> numbers{found.lines, found.entries, found.largest_index,
                               found.line_of_largest, found.faulty_part};
  numbers.insert(numbers.end(), found.first_line_spelled.begin(), found.first_line_spelled.end());
  return {out.narrow(0, 0, found.bytes), numbers, found.fault};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(spmm, m) {
  // Checks lines of numbers, and spells them plainly for SciPy; see table.h.
  m.def(
      "_tidy_table(Tensor text, str fields, str separator, str decimal, bool? comments, "
      "int[] bounds, float largest, int most_entries) -> (Tensor, int[], str)",
      torch::dispatch(c10::DispatchKey::CompositeImplicitAutograd, TORCH_FN(tidy_table)));
}

}  // namespace spmm::ops
