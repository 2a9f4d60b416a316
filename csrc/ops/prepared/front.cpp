// The operators on prepared matrices that are the same on every device: autocast, plans, and what
// the policy would build and run.
#include <ATen/EmptyTensor.h>

#include "ops/prepared/general.h"

namespace spmm::ops {
namespace {

prepared::Device parse_device(at::OptionalIntArrayRef gpu, int64_t generation) {
  return {gpu ? std::optional(parse_gpu(kPrepared, *gpu)) : std::nullopt,
          static_cast<int>(generation), allows_tf32()};
}

template <c10::DeviceType kDevice>
std::vector<Tensor> autocast_all(at::TensorList given) {
  std::vector<Tensor> tensors = given.vec();
  for (Tensor& each : tensors) each = autocast_tensor<kDevice>(each);
  return tensors;
}

template <c10::DeviceType kDevice>
Tensor autocast_product(const PreparedArguments& a, KernelName path) {
  const c10::impl::ExcludeDispatchKeyGuard below(
      at::autocast::get_autocast_dispatch_key_from_device_type(kDevice));
  const std::vector<Tensor> tensors = autocast_all<kDevice>(a.tensors);
  const std::optional<Tensor> input = a.input ? autocast_tensor<kDevice>(*a.input) : a.input;
  return PreparedProduct::call(tensors, a.plan, a.rows, a.columns, autocast_tensor<kDevice>(a.b),
                               input, a.beta, a.alpha, a.reduce, a.activation, a.linear, path);
}

// The factors keep their precision.
template <c10::DeviceType kDevice>
Tensor autocast_prepared_general(at::TensorList tensors, at::IntArrayRef plan, int64_t rows,
                                 int64_t columns, const Tensor& b, const MaybeTensor& input,
                                 double beta, double alpha, const MaybeTensor& beta_tensor,
                                 const MaybeTensor& alpha_tensor, std::string_view reduce,
                                 bool linear) {
  const c10::impl::ExcludeDispatchKeyGuard below(
      at::autocast::get_autocast_dispatch_key_from_device_type(kDevice));
  return PreparedGeneral::call(autocast_all<kDevice>(tensors), plan, rows, columns,
                               autocast_tensor<kDevice>(b),
                               input ? autocast_tensor<kDevice>(*input) : input, beta, alpha,
                               beta_tensor, alpha_tensor, reduce, linear);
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
  for (const prepared::Choice& each : call.choices()) {
    const char* how = each.expands ? " (expanded)" : "";
    times.push_back(c10::str(each.path->name, how, " ", std::llround(each.time)));
  }
  const std::string reason = "the expected microseconds are " + c10::Join(", ", times);
  const prepared::Choice chosen = call.choose(std::nullopt);
  if (chosen.path->name != "csr" || !gpu) return {std::string(chosen.path->name), reason};
  const csr::Problem& p = call.csr().problem();
  const csr::Choice choice = choose_or_raise(
      kPrepared, std::nullopt, [&] { return csr::choose(p, *device.gpu, device.generation); });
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

std::tuple<double, int64_t> cost(at::IntArrayRef words, int64_t rows, int64_t columns,
                                 at::ScalarType dtype, bool linear, std::optional<int64_t> width,
                                 at::OptionalIntArrayRef gpu, int64_t generation,
                                 std::optional<int64_t> threads) {
  const Plan plan = Plan::read(words);
  csr::Problem p;
  p.dtype = parse_dtype(kPrepared, "values", at::detail::empty_cpu({0}, dtype));
  p.rows = rows;
  p.inner = columns;
  p.nnz = plan.nnz;
  p.may_expand = plan.may_repair;
  std::vector<prepared::Held> held;
  int64_t bytes = 0;
  for (const PlannedLayout& each : plan.layouts) {
    const auto& [layout, packed] = held.emplace_back(each.held);
    if (!layout->sizes(p, packed.numbers)) return {INFINITY, 0};
    bytes += layout->bytes(p, packed.numbers);
  }
  prepared::Device device = parse_device(gpu, generation);
  device.threads = threads;
  return {prepared::typical_time(p, held, plan.may_expand, device, linear, width), bytes};
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, AutocastCPU, m) {
  m.impl("_prepared_product", TORCH_FN(run_prepared<autocast_product<c10::DeviceType::CPU>>));
  m.impl("_prepared_general", TORCH_FN(autocast_prepared_general<c10::DeviceType::CPU>));
}

TORCH_LIBRARY_IMPL(spmm, AutocastCUDA, m) {
  m.impl("_prepared_product", TORCH_FN(run_prepared<autocast_product<c10::DeviceType::CUDA>>));
  m.impl("_prepared_general", TORCH_FN(autocast_prepared_general<c10::DeviceType::CUDA>));
}

TORCH_LIBRARY_IMPL(spmm, CompositeImplicitAutograd, m) {
  m.impl("_prepared_explain", TORCH_FN(explain));
  m.impl("_layout_parts", TORCH_FN(names_by_layout<&prepared::Layout::parts>));
  m.impl("_layout_paths", TORCH_FN(names_by_layout<&prepared::Layout::paths>));
  m.impl("_prepared_plan", TORCH_FN(Plan::write));
  m.impl("_prepared_cost", TORCH_FN(cost));
}

}  // namespace spmm::ops
