// The operators on prepared matrices that are the same on every device: autocast, plans, and what
// the policy would build and run.
#include "ops/prepared/call.h"

namespace spmm::ops {
namespace {

prepared::Device parse_device(at::OptionalIntArrayRef gpu, int64_t generation) {
  return {gpu ? std::optional(parse_gpu(kPrepared, *gpu)) : std::nullopt,
          static_cast<int>(generation), allows_tf32()};
}

// Of the matrix, only the storage is cast. A copy in another layout is cast if it is chosen.
template <c10::DeviceType kDevice>
Tensor autocast_product(const PreparedArguments& a, KernelName path) {
  const c10::impl::ExcludeDispatchKeyGuard below(
      at::autocast::get_autocast_dispatch_key_from_device_type(kDevice));
  const prepared::Layout& storage = *Plan::read(a.plan).layouts[0].held.layout;
  std::vector<Tensor> tensors = a.tensors.vec();
  for (size_t i = 0; storage.is_plain && i < std::min(storage.parts.size(), tensors.size()); ++i) {
    tensors[i] = autocast_tensor<kDevice>(tensors[i]);
  }
  const std::optional<Tensor> input = a.input ? autocast_tensor<kDevice>(*a.input) : a.input;
  return PreparedProduct::call(tensors, a.plan, a.rows, a.columns, autocast_tensor<kDevice>(a.b),
                               input, a.beta, a.alpha, a.reduce, a.activation, a.linear, path);
}

std::vector<std::string> explain(at::TensorList tensors, at::IntArrayRef plan, int64_t rows,
                                 int64_t columns, const Tensor& b,
                                 const std::optional<Tensor>& bias, std::string_view reduce,
                                 bool linear, at::OptionalIntArrayRef gpu, int64_t generation) {
  const prepared::Device device = parse_device(gpu, generation);
  const PreparedArguments arguments{tensors, plan, rows, columns, b, reduce, linear, bias};
  PreparedCall call(arguments, device);
  if (call.csr().output_is_empty()) return {"none", "the result is empty"};

  std::vector<std::string> times;
  for (const prepared::Held& held : call.held()) {
    const prepared::Product product = call.product(held);
    for (const prepared::Path& path : held.layout->paths) {
      if (!path.can_run(product)) continue;
      times.push_back(c10::str(path.name, " ", std::llround(path.expected_time(product))));
    }
  }
  const std::string reason = "the expected microseconds are " + c10::Join(", ", times);
  const prepared::Choice chosen = call.choose(std::nullopt);
  if (chosen.held->layout != &prepared::kCsr || !gpu)
    return {std::string(chosen.path->name), reason};
  const csr::Problem& p = call.csr().problem();
  const csr::Choice choice =
      choose_or_raise(kPrepared, std::nullopt, [&] { return csr::choose(p, *device.gpu); });
  return {std::string(choice.name()), reason + "; " + choice.describe(p)};
}

// For each layout, the names of one of its lists.
template <auto kList>
c10::Dict<std::string, c10::List<std::string>> names_by_layout() {
  c10::Dict<std::string, c10::List<std::string>> result;
  for (const prepared::Layout* layout : prepared::layouts()) {
    const c10::List<std::string> names;
    for (const auto& each : layout->*kList) names.push_back(std::string(each.name));
    result.insert(std::string(layout->name), names);
  }
  return result;
}

std::vector<int64_t> make_plan(const Tensor& values, const std::vector<std::string>& layouts,
                               const c10::Dict<std::string, int64_t>& numbers) {
  return Plan::write(parse_dtype(kPrepared, "values", values), values.numel(), layouts, numbers);
}

std::vector<std::string> worth_holding(at::IntArrayRef words, int64_t rows, int64_t columns,
                                       std::optional<int64_t> width, at::OptionalIntArrayRef gpu,
                                       int64_t generation) {
  const Plan plan = Plan::read(words);
  csr::Problem matrix;
  matrix.dtype = plan.dtype;
  matrix.rows = rows;
  matrix.inner = columns;
  matrix.nnz = plan.nnz;
  std::vector<prepared::Held> candidates;
  for (const PlannedLayout& each : plan.layouts) candidates.push_back(each.held);
  std::vector<std::string> names;
  for (const prepared::Layout* layout :
       prepared::worth_holding(matrix, candidates, parse_device(gpu, generation), width)) {
    names.emplace_back(layout->name);
  }
  return names;
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, AutocastCPU, m) {
  m.impl("_prepared_product", TORCH_FN(run_prepared<autocast_product<c10::DeviceType::CPU>>));
}

TORCH_LIBRARY_IMPL(spmm, AutocastCUDA, m) {
  m.impl("_prepared_product", TORCH_FN(run_prepared<autocast_product<c10::DeviceType::CUDA>>));
}

TORCH_LIBRARY_IMPL(spmm, CompositeImplicitAutograd, m) {
  m.impl("_prepared_explain", TORCH_FN(explain));
  m.impl("_layout_parts", TORCH_FN(names_by_layout<&prepared::Layout::parts>));
  m.impl("_layout_paths", TORCH_FN(names_by_layout<&prepared::Layout::paths>));
  m.impl("_prepared_plan", TORCH_FN(make_plan));
  m.impl("_worth_holding", TORCH_FN(worth_holding));
}

}  // namespace spmm::ops
