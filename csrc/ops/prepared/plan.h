// The plan: the integers that say which layouts a prepared matrix's tensors hold. Only this file
// writes and reads it.
//
// It is a bit for each way in which the matrix may be expanded, and the number of entries, and then
// for each layout its id, its version, the counts of its tensors and of its numbers, and those
// numbers. So a release can skip a layout that it does not know. The first layout is the storage;
// any others hold only indices.
#pragma once

#include "kernels/prepared/choice.h"
#include "ops/common/arguments.h"

namespace spmm::ops {

struct PlannedLayout {
  prepared::Held held;  // without its parts
  size_t first_tensor;
};

struct Plan {
  bool may_expand = false;  // for a dense product that takes b to be finite
  bool may_repair = false;  // for a CSR kernel that expands it, and repairs what is not finite
  int64_t nnz = 0;
  size_t tensors = 0;
  c10::SmallVector<PlannedLayout, 8> layouts;

  // Raises unless this release knows the storage.
  static Plan read(at::IntArrayRef words);

  // `numbers` has those of each named layout under "layout.number"; any that is missing is zero.
  static std::vector<int64_t> write(bool may_expand, bool may_repair, int64_t nnz,
                                    const std::vector<std::string>& names,
                                    const c10::Dict<std::string, int64_t>& numbers);
};

}  // namespace spmm::ops
