// Tells which path a prepared matrix's product would take.
#include "ops/prepared_call.h"

namespace spmm::ops {
namespace {

std::vector<std::string> explain(const Tensor& crow, const Tensor& col, const Tensor& values,
                                 at::TensorList packed, at::IntArrayRef plan, const Tensor& b,
                                 const std::optional<Tensor>& bias, std::string_view reduce,
                                 bool linear, at::OptionalIntArrayRef card, int64_t generation) {
  const std::optional<Gpu> gpu = card ? std::optional(parse_gpu(kPrepared, *card)) : std::nullopt;
  const PreparedArguments arguments{crow, col, values, packed, plan, b, reduce, linear, bias};
  PreparedCall call(arguments, gpu, static_cast<int>(generation));
  const csr::Problem& p = call.csr().problem();
  if (call.csr().output_is_empty()) return {"none", "the result is empty"};

  std::string reason = "the expected microseconds are";
  for (size_t i = 0; i < prepared::kPathNames.size(); ++i) {
    const auto path = static_cast<prepared::Path>(i);
    if (!prepared::can_run(path, p, call.layouts())) continue;
    reason += c10::str(i > 0 ? ", " : " ", prepared::kPathNames.at(i), " ",
                       std::llround(prepared::expected_time(path, p, call.layouts(), gpu)));
  }
  const prepared::Path path = call.choose(std::nullopt);
  if (path != prepared::Path::kCsr || !gpu)
    return {std::string(prepared::kPathNames.at(static_cast<size_t>(path))), reason};
  const csr::Choice choice =
      choose_or_raise(kPrepared, std::nullopt, [&] { return csr::choose(p, *gpu); });
  return {std::string(choice.name()), reason + "; " + choice.describe(p)};
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CompositeImplicitAutograd, m) {
  m.impl("_prepared_explain", TORCH_FN(explain));
}

}  // namespace spmm::ops
