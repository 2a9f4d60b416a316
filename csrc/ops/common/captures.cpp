#include "ops/common/captures.h"

#include <c10/util/Synchronized.h>

#include <unordered_set>

namespace spmm::ops {
namespace {

c10::Synchronized<std::unordered_set<const void*>>& captured_addresses() {
  static c10::Synchronized<std::unordered_set<const void*>> addresses;
  return addresses;
}

}  // namespace

void note_captured(at::TensorList tensors) {
  captured_addresses().withLock([&](auto& addresses) {
    for (const at::Tensor& each : tensors) addresses.insert(each.const_data_ptr());
  });
}

bool was_captured(const at::Tensor& tensor) {
  return captured_addresses().withLock(
      [&](auto& addresses) { return addresses.contains(tensor.const_data_ptr()); });
}

}  // namespace spmm::ops
