#include "kernels/cpu/csr.h"

#include "kernels/cpu/kernels.h"

namespace spmm::cpu {

std::optional<std::string> multiply(const csr::Problem& p, Kernel kernel) {
  const bool is_empty = p.batch * p.rows * p.width == 0;
  const bool checks_columns = !is_empty && (takes_dots(p) || takes_panels(p));
  if (auto fault = find_index_fault(p, !checks_columns); fault || is_empty) return fault;
  if (!checks_columns) {
    multiply_by_strips(p, kernel);
    return std::nullopt;
  }
  return column_fault(p, (takes_dots(p) ? multiply_by_dots : multiply_by_panels)(p, kernel));
}

}  // namespace spmm::cpu
