#include "ops/common/family.h"

#include <forward_list>
#include <string>

namespace spmm::ops {

const std::vector<at::Tag>& compilable_tags() {
  static const std::vector<at::Tag> tags{at::Tag::pt2_compliant_tag, at::Tag::flexible_layout};
  return tags;
}

void refuse_sparse(const char* shown, const c10::OperatorHandle& op, const c10::Stack& stack) {
  const std::vector<c10::Argument>& arguments = op.schema().arguments();
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::IValue& given = stack[stack.size() - arguments.size() + i];
    const char* name = arguments[i].name().c_str();
    if (given.isTensor()) check_dense(shown, {name, given.toTensor()});
    if (!given.isTensorList()) continue;
    for (const Tensor& each : given.toTensorVector()) check_dense(shown, {name, each});
  }
  TORCH_CHECK(false, shown, ": expected dense tensors");
}

Family::Family(torch::Library& library, const char* name) : library_(library) {
  static std::forward_list<std::string> modules;  // PyTorch keeps only pointers to their names
  library.set_python_module(modules.emplace_front(std::string("torch_spmm._ops.") + name).c_str());
}

}  // namespace spmm::ops
