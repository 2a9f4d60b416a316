// What lies behind torch_spmm.load's check of text.
#include "kernels/cpu/table.h"

#include <ATen/ops/empty.h>
#include <torch/library.h>

namespace spmm::ops {
namespace {

std::tuple<at::Tensor, std::vector<int64_t>, std::string> tidy_table(
    const at::Tensor& text, std::string_view fields, std::string_view separator,
    at::IntArrayRef bounds, double largest, int64_t most_entries) {
  const char* op = "spmm::_tidy_table";
  TORCH_CHECK(text.is_cpu() && text.scalar_type() == at::kByte && text.is_contiguous(), op,
              ": expected contiguous bytes on the CPU");
  const std::string_view lines(static_cast<const char*>(text.const_data_ptr()), text.numel());
  TORCH_CHECK(lines.ends_with('\n') || lines.ends_with('\r'), op, ": expected whole lines");
  TORCH_CHECK(fields.find_first_not_of("rcvix") == std::string_view::npos &&
                  fields.find_first_of("rcvi") != std::string_view::npos && separator.size() == 1 &&
                  std::string_view(" ,;|\t").find(separator) != std::string_view::npos &&
                  bounds.size() == 3 && bounds[1] < INT64_MAX && bounds[2] < INT64_MAX &&
                  largest >= 1 && std::isfinite(largest),
              op, ": expected a format as in table.h");
  const at::Tensor out = at::empty({2 * text.numel() + 32}, at::kByte);
  const cpu::TableSummary found = cpu::tidy_table(
      lines, {fields, separator[0], bounds[0], bounds[1], bounds[2], largest, most_entries},
      static_cast<char*>(out.mutable_data_ptr()));
  return {out.narrow(0, 0, found.bytes),
          {found.lines, found.entries, found.largest_index, found.line_of_largest,
           found.first_point, found.first_comma},
          found.fault};
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CompositeImplicitAutograd, m) {
  m.impl("_tidy_table", TORCH_FN(tidy_table));
}

}  // namespace spmm::ops
