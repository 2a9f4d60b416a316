// Turns a choice into launches.
#include "kernels/common/launch.cuh"
#include "kernels/common/repack.h"
#include "kernels/tile/kernels.h"
#include "kernels/tile/live.h"
#include "kernels/tile/run.h"

namespace spmm::tile {
namespace {

int64_t scan_bytes(const Problem& p) { return p.scans ? p.live_bytes() : 0; }

int64_t order_bytes(const Problem& p, const Choice& choice) {
  return choice.window != 0 ? int64_t{4} * p.groups() * kStrips : 0;
}

int64_t repack_bytes(const Problem& p, const Choice& choice) {
  const Lines lines = a_operand(p).lines;
  return choice.repack ? lines.count * repacked_pitch(lines.length, p.dtype) * lines.element_bytes
                       : 0;
}

Job make_job(const Problem& p) {
  const bool by_columns = p.out_col_stride != 1 && p.out_row_stride < p.out_col_stride;
  Result result{
      p.rows, p.width, p.out_row_stride, p.out_col_stride, p.input.row_stride, p.input.col_stride};
  if (by_columns) {
    std::swap(result.lines, result.length);
    std::swap(result.line_stride, result.element_stride);
    std::swap(result.input_line_stride, result.input_element_stride);
  }
  result.aligned = result.element_stride == 1 &&
                   result.line_stride % vector_elements(p.dtype) == 0 &&
                   reinterpret_cast<uintptr_t>(p.out) % kVectorBytes == 0;
  result.is_plain = p.input.data == nullptr && p.alpha == 1 && p.activation == Activation::kNone;
  return {p, w_operand(p), a_operand(p), result, by_columns};
}

}  // namespace

int loaded_generation() {
  const LoadedCode code = loaded_code();
  return code.is_sm90a ? kHopper : std::min(code.ptx_version, kAmpere);
}

int64_t scratch_bytes(const Problem& p, const Choice& choice) {
  return repack_bytes(p, choice) + scan_bytes(p) + order_bytes(p, choice) +
         (choice.math == Math::kSplit ? ceil_div(p.rows, kBlock) * p.strips() : 0);
}

void run(Problem p, const Choice& choice, const Gpu& gpu, void* scratch, cudaStream_t stream) {
  auto* memory = static_cast<uint8_t*>(scratch) + repack_bytes(p, choice);
  if (choice.repack) {
    const auto [lines, element_stride, along_k] = a_operand(p);
    p.a = repack({lines.data, 0, lines.stride, element_stride}, p.dtype, 1, lines.count,
                 lines.length, scratch, stream);
    if (along_k) std::swap(p.a.row_stride, p.a.col_stride);
  }
  Job job = make_job(p);
  if (p.scans && p.inner > 0) {
    auto* live = reinterpret_cast<uint32_t*>(memory);
    scan(p, live, stream);
    job.p.live = live;
    if (choice.window != 0) {
      auto* order = reinterpret_cast<int32_t*>(memory + scan_bytes(p));
      regroup(p, choice.window, live, order, stream);
      job.order = order;
    }
  }
  if (choice.math == Math::kSplit) job.redo = memory + scan_bytes(p) + order_bytes(p, choice);
  (choice.persistent ? launch_persistent : launch_lockstep)(job, choice, gpu, stream);
  if (job.redo == nullptr) return;
  job.is_redo = true;
  launch_lockstep(job, redo_choice(p, gpu), gpu, stream);
}

}  // namespace spmm::tile
