#include "kernels/prepared/choice.h"

#include <algorithm>
#include <cmath>

#include "kernels/prepared/costs.h"

namespace spmm::prepared {
namespace {

struct Width {
  int64_t columns;
  double weight;
};

// Sparse weights gain most on a few rows of input, so those widths count most.
constexpr Width kWidths[] = {{1, 1},  {2, 1},  {4, 1},     {8, 1},
                             {16, 1}, {32, 1}, {256, 0.5}, {2048, 0.5}};

// Stands for any aligned operand; the cost models never read through a pointer.
alignas(kVectorBytes) constexpr char kAnyData[1] = {};

// An estimate: the entries are read, once for each window of columns, and the slab is written.
double expanding_time(const csr::Problem& p, const Device& device) {
  if (!device.gpu) return dense_elements(p) / 2e3 + real(p.nnz) / 5e2;
  const double bytes = element_bytes(p.dtype);
  const double reading = real(p.nnz) * (4 + bytes) * std::sqrt(ceil_div(p.inner, kExpandedColumns));
  return 3 + (reading + dense_elements(p) * bytes) / kBytesPerMicrosecond;
}

template <typename Visit>
void for_choices(const csr::Problem& p, const Holding& holding, const Device& device,
                 const Visit& visit) {
  bool has_path = false;
  for (const Held& each : holding.held) {
    const Product product{p, each.packed, device};
    for (const Path& path : each.layout->paths) {
      if (!path.can_run(product)) continue;
      has_path = true;
      visit(Choice{&each, &path, false, path.expected_time(product)});
    }
  }
  const Held& storage = holding.held.front();
  if (storage.layout == &kDense || (has_path && !holding.may_expand)) return;
  if (p.inner == 0 || p.inner > kMostExpandedColumns) return;
  const Packed slab{.parts = {kAnyData}};
  const Product dense{p, slab, device};
  for (const Path& path : kDense.paths) {
    if (!path.can_run(dense)) continue;
    visit(Choice{&storage, &path, true, expanding_time(p, device) + path.expected_time(dense)});
  }
}

}  // namespace

std::vector<Choice> choices(const csr::Problem& problem, const Holding& holding,
                            const Device& device) {
  std::vector<Choice> all;
  for_choices(problem, holding, device, [&](const Choice& each) { all.push_back(each); });
  return all;
}

Choice choose(const csr::Problem& problem, const Holding& holding, const Device& device) {
  Choice best;
  for_choices(problem, holding, device, [&](const Choice& each) {
    const bool wins =
        best.path == nullptr || each.time * each.path->weight < best.time * best.path->weight;
    if (wins) best = each;
  });
  return best;
}

int64_t slab_rows(const csr::Problem& p) {
  const int64_t band_bytes = std::max<int64_t>(p.inner, 1) * kTileRows * element_bytes(p.dtype);
  const int64_t most = std::clamp<int64_t>(kSlabBytes / band_bytes, 1, 32'768);  // a grid's limit
  const int64_t bands = std::max<int64_t>(ceil_div(p.rows, kTileRows), 1);
  return ceil_div(bands, ceil_div(bands, most)) * kTileRows;
}

double typical_time(csr::Problem p, std::vector<Held> held, bool may_expand, const Device& device,
                    bool linear, std::optional<int64_t> width) {
  for (Held& each : held) each.packed.parts.fill(kAnyData);
  const Width given[] = {{width.value_or(0), 1}};
  double logarithms = 0;
  double weights = 0;
  for (const auto [columns, weight] : width ? std::span<const Width>(given) : kWidths) {
    p.width = columns;
    p.b = linear ? Dense{kAnyData, 0, 1, p.inner} : Dense{kAnyData, 0, columns, 1};
    const bool by_columns = linear && columns > 1;
    p.out_row_stride = by_columns ? 1 : columns;
    p.out_col_stride = by_columns ? p.rows : 1;
    const Choice own = choose(p, {held, false}, device);
    if (own.path == nullptr || own.expands) return INFINITY;
    logarithms += weight * std::log(choose(p, {held, may_expand}, device).time);
    weights += weight;
  }
  return std::exp(logarithms / weights);
}

}  // namespace spmm::prepared
