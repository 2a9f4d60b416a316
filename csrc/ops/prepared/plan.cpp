#include "ops/prepared/plan.h"

#include "ops/prepared/ops.h"

namespace spmm::ops {
namespace {

template <typename Predicate>
const prepared::Layout* find_layout(const Predicate& is_wanted) {
  for (const prepared::Layout* layout : prepared::layouts()) {
    if (is_wanted(*layout)) return layout;
  }
  return nullptr;
}

}  // namespace

Plan Plan::read(at::IntArrayRef words) {
  const auto take = [&](int64_t count) {
    TORCH_CHECK(count >= 0 && count <= static_cast<int64_t>(words.size()), kPrepared,
                ": the plan is damaged");
    const at::IntArrayRef taken = words.slice(0, count);
    words = words.slice(count);
    return taken;
  };
  const at::IntArrayRef matrix = take(2);
  Plan plan{.may_expand = (matrix[0] & 1) != 0,
            .may_repair = (matrix[0] & 2) != 0,
            .nnz = matrix[1],
            .tensors = 0,
            .layouts = {}};
  do {
    const at::IntArrayRef head = take(4);
    const at::IntArrayRef numbers = take(head[3]);
    const auto tensors = static_cast<uint8_t>(head[2]);
    const prepared::Layout* layout = find_layout([&](const prepared::Layout& each) {
      return each.id == head[0] && each.version == head[1] && each.parts.size() == tensors &&
             each.numbers.size() == numbers.size();
    });
    TORCH_CHECK(layout != nullptr || !plan.layouts.empty(), kPrepared,
                ": this release cannot read version ", head[1], " of layout ", head[0],
                ". Upgrade torch_spmm");
    if (layout != nullptr) {
      plan.layouts.push_back({{layout}, plan.tensors});
      std::copy(numbers.begin(), numbers.end(), plan.layouts.back().held.packed.numbers.begin());
    }
    plan.tensors += tensors;
  } while (!words.empty());
  return plan;
}

std::vector<int64_t> Plan::write(bool may_expand, bool may_repair, int64_t nnz,
                                 const std::vector<std::string>& names,
                                 const c10::Dict<std::string, int64_t>& numbers) {
  std::vector<int64_t> words{(may_expand ? 1 : 0) | (may_repair ? 2 : 0), nnz};
  for (const std::string& name : names) {
    const prepared::Layout* layout =
        find_layout([&](const auto& each) { return each.name == name; });
    TORCH_CHECK(layout != nullptr, kPrepared, ": there is no layout '", name, "'");
    words.insert(words.end(), {layout->id, layout->version, std::ssize(layout->parts),
                               std::ssize(layout->numbers)});
    for (const std::string_view number : layout->numbers) {
      const auto found = numbers.find(c10::str(name, ".", number));
      words.push_back(found == numbers.end() ? 0 : found->value());
    }
  }
  return words;
}

}  // namespace spmm::ops
