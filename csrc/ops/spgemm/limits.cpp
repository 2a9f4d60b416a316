// The limits that steer sparse times sparse on a GPU, and what they choose for given rows.
#include "ops/spgemm/limits.h"

#include <map>

#include "kernels/spgemm/problem.h"
#include "ops/common/arguments.h"
#include "ops/spgemm/ops.h"

namespace spmm::ops {
namespace {

using spgemm::Limits;

std::string method_of(const spgemm::Row& row, int value_bytes, const Limits& limits) {
  const spgemm::Worker worker = spgemm::choose_worker(row, limits);
  if (worker == spgemm::Worker::kNone) return "empty";
  if (worker == spgemm::Worker::kLane) return "lane";
  if (worker == spgemm::Worker::kSort) return value_bytes == 0 ? "hash" : "sort";
  if (spgemm::choose_pieces(row, true, limits) > 1) return "pieces";
  constexpr spgemm::Order kOrder = spgemm::Order::kCanonical;
  const int level = spgemm::choose_level(row, kOrder, value_bytes, limits);
  const spgemm::Plan plan = spgemm::plan_table(row, kOrder, level, value_bytes, limits);
  const std::string table = plan.table == spgemm::Table::kHash    ? "hash"
                            : plan.table == spgemm::Table::kDense ? "dense"
                            : plan.depth == 1                     ? "bitmap"
                                                                  : "trie";
  return plan.whole ? table : table + " in windows";
}

c10::Dict<std::string, int64_t> methods(const Tensor& rows, int64_t value_bytes, bool counting,
                                        at::IntArrayRef gpu, const LimitSettings& settings) {
  const char* op = "torch_spmm.explain";
  TORCH_CHECK(rows.dim() == 2 && rows.size(1) == 4 && (value_bytes == 4 || value_bytes == 8), op,
              ": expected four numbers for each row, and values of 4 or 8 bytes");
  const int bytes = static_cast<int>(value_bytes);
  const Tensor numbers = rows.to(at::kCPU, at::kLong).clamp(0, UINT32_MAX);
  const auto products = numbers.select(1, 1).sum().item<double>();
  const Limits limits = limits_with(&settings, rows.size(0), products, bytes, parse_gpu(op, gpu));
  const auto table = numbers.accessor<int64_t, 2>();
  std::map<std::string, int64_t> counts;
  for (int64_t i = 0; i < table.size(0); ++i) {
    const auto at = [&](int j) { return static_cast<uint32_t>(table[i][j]); };
    const uint32_t span = std::min<uint32_t>(at(2), spgemm::kMaxColumns);
    ++counts[method_of({at(0), at(1), span, std::min(at(3), span)}, counting ? 0 : bytes, limits)];
  }
  c10::Dict<std::string, int64_t> result;
  for (const auto& [name, count] : counts) result.insert(name, count);
  return result;
}

}  // namespace

Limits limits_with(const LimitSettings* settings, int64_t rows, double products, int value_bytes,
                   const Gpu& gpu) {
  Limits limits = spgemm::limits_for(rows, products, value_bytes, gpu);
  if (settings == nullptr) return limits;
  constexpr std::array<std::string_view, 7> kNames{
      "warp_bytes",     "lane_products", "sort_products", "thread_products",
      "piece_products", "dense_columns", "bitmap_words"};
  constexpr std::array kMembers{&Limits::warp_bytes,     &Limits::lane_products,
                                &Limits::sort_products,  &Limits::thread_products,
                                &Limits::piece_products, &Limits::dense_columns,
                                &Limits::bitmap_words};
  for (const auto& setting : *settings) {
    limits.*kMembers.at(parse_name<size_t>(kSpgemm, "a limit", setting.key(), kNames)) =
        static_cast<int>(std::clamp<int64_t>(setting.value(), -1, INT32_MAX));
  }
  TORCH_CHECK(spgemm::is_sound(limits, value_bytes, gpu), kSpgemm,
              ": these limits are out of range, or do not fit the shared memory");
  return limits;
}

TORCH_LIBRARY_IMPL(spmm, CompositeImplicitAutograd, m) {
  m.impl("_spgemm_methods", TORCH_FN(methods));
}

}  // namespace spmm::ops
