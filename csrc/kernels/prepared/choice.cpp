#include "kernels/prepared/choice.h"

#include <algorithm>
#include <cmath>

#include "kernels/csr/choice.h"
#include "kernels/prepared/costs.h"
#include "kernels/prepared/cpu_costs.h"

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

// An estimate: the storage is read, and the slab is written. Each window of columns reads the CSR
// arrays again, mostly from L2.
double expanding_time(const csr::Problem& p, const Held& storage, const Device& device) {
  if (!device.gpu) return expanding_time_on_cpu(p, device);
  const double turns =
      storage.layout == &kCsr ? std::sqrt(ceil_div(p.inner, csr::kExpandedColumns)) : 1;
  const double reading = turns * real(storage.layout->bytes(p, storage.packed.numbers));
  const double moving =
      (reading + dense_elements(p) * element_bytes(p.dtype)) / device.gpu->bytes();
  // A thread block takes one row of the CSR arrays or four tiles in 0.2 us of a multiprocessor's
  // time, and several narrow rows in 0.55.
  const int rows = storage.layout == &kCsr ? csr::expanded_rows(p.rows, p.inner) : 1;
  const double blocks = storage.layout == &kCsr ? real(p.rows) / rows : real(tile_count(p)) / 4;
  return 3 + std::max(moving, (rows > 1 ? 0.55 : 0.2) * blocks / device.gpu->multiprocessors);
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
  if (p.inner == 0 || p.inner > csr::kMostExpandedColumns) return;
  const Packed slab{.parts = {kAnyData}};
  const Product dense{p, slab, device};
  for (const Path& path : kDense.paths) {
    if (!path.can_run(dense)) continue;
    visit(Choice{&storage, &path, true,
                 expanding_time(p, storage, device) + path.expected_time(dense)});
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
  // Lines count as 128 bytes at least, which keeps a slab's bands within a grid's limit.
  const int64_t line_bytes = std::max<int64_t>(p.inner * element_bytes(p.dtype), 128);
  return even_slab(std::max<int64_t>(p.rows, 1), line_bytes, kTileRows);
}

double typical_time(csr::Problem p, std::vector<Held> held, bool may_expand, const Device& device,
                    bool linear, std::optional<int64_t> width) {
  for (auto& [layout, packed] : held) {
    packed.parts.fill(kAnyData);
    if (layout->inform != nullptr) layout->inform(p, packed);
  }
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
