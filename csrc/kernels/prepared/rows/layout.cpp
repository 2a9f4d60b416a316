// The plan of rows, beside the CSR arrays; csr/plan.h describes its parts. It has no path of its
// own, but tells the CSR kernels what they would otherwise search for, or could not know.
#include <algorithm>

#include "kernels/prepared/layout.h"

namespace spmm::prepared {
namespace {

constexpr Part kParts[] = {{"tasks", Element::kInt32},
                           {"shares", Element::kInt32},
                           {"work_rows", Element::kInt32},
                           {"window_starts", Element::kInt32}};
// The first four count the elements of the parts.
constexpr std::string_view kNumbers[] = {"tasks",         "shares", "work_rows",
                                         "window_starts", "pieces", "is_reordered"};

std::optional<Sizes> sizes(const csr::Problem& /*problem*/, const Numbers& numbers) {
  const auto [tasks, shares, work_rows, window_starts, pieces, is_reordered] = numbers;
  const auto is_count = [](int64_t number) { return 0 <= number && number <= INT32_MAX; };
  if (!std::ranges::all_of(numbers, is_count) || pieces > tasks) return std::nullopt;
  return Sizes{tasks, shares, work_rows, window_starts};
}

// A part counts only if it has the size that these arrays need.
void inform(csr::Problem& p, const Packed& packed) {
  const auto [tasks, shares, work_rows, window_starts, pieces, is_reordered] = packed.numbers;
  const auto part = [&](size_t index, bool suits) {
    return suits ? static_cast<const int32_t*>(packed.parts.at(index)) : nullptr;
  };
  p.plan = {.tasks = part(0, tasks >= std::max<int64_t>(p.rows, 4) && shares > 1),
            .shares = part(1, true),
            .work_rows = part(2, work_rows == ceil_div(p.nnz + p.rows, csr::kWorkStep)),
            .window_starts = part(3, window_starts == p.rows * ceil_div(p.inner, csr::kWindow)),
            .task_count = static_cast<int>(tasks / 4),
            .share_count = static_cast<int>(shares - 1),
            .pieces = static_cast<int>(pieces),
            .is_reordered = is_reordered != 0};
}

}  // namespace

extern const Layout kRowPlan{.name = "row_plan",
                             .id = 7,
                             .version = 1,
                             .parts = kParts,
                             .numbers = kNumbers,
                             .sizes = sizes,
                             .inform = inform};

}  // namespace spmm::prepared
