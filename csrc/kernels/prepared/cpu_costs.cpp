// The constants are nanoseconds on one core of an AMD EPYC (Zen 3). For another processor they say
// how the two products compare: ours is taken to need as many clocks as there, and PyTorch's to
// reach the limits of that processor's caches and arithmetic.
#include "kernels/prepared/cpu_costs.h"

#include <algorithm>

#include "kernels/cpu/csr.h"
#include "kernels/prepared/costs.h"

namespace spmm::prepared {
namespace {

using cpu::Kernel;

// Calls from Python on 32 x 32 weights: a SparseLinear takes 16,000 to 18,000, an nn.Linear 9000 to
// 11,000, and expanding adds 12,000 to 15,000.
constexpr double kOurCall = 19'000;
constexpr double kTheirCall = 9000;
constexpr double kExpandingCall = 15'000;
constexpr double kWaking = 8000;  // of our other threads; 4000 to 13,000 with one

// The threads that share a piece of work, which has room for `most`.
double threads_of(const Device& device, int64_t most = INT64_MAX) {
  return real(std::max<int64_t>(std::min(device.threads.value_or(1), most), 1));
}

double microseconds(const Device& device, double call, double work) {
  return ((device.threads ? call : 0) + work) / 1000;
}

// For a byte of weights, from the nearest level that may hold the dense ones between calls. MKL
// reads 46 GB/s from L3, no more from L2, and 21 from memory. For the best other cores, 100 from
// 2 MiB of L2 is an estimate. Eight cores may have an L3 to themselves.
double byte_time(const csr::Problem& p, const Device& device) {
  const double bytes = dense_elements(p) * element_bytes(p.dtype);
  const double threads = threads_of(device);
  const cpu::Processor& processor = cpu::this_processor();
  const double level3 = real(std::max<int64_t>(processor.level3_bytes, 32 << 20));
  if (bytes <= threads * (2 << 20) && !processor.has_slow_mkl) return 1.0 / 100;
  return bytes <= 1.5 * level3 * std::max(threads / 8, 1.0) ? 1.0 / 46 : 1.0 / 21;
}

// An entry takes 0.32 in float32 and 0.42 to 0.48 in the other dtypes, or 0.62 without AVX2; and a
// row 6 to 12. In blocks of short rows, an entry takes 0.08 more and a row 2.
double dots_time(const csr::Problem& p, Kernel kernel) {
  const double entry = kernel == Kernel::kPortable ? 0.7 : p.dtype == DType::kFloat32 ? 0.34 : 0.48;
  const int bytes = cpu::vector_bytes(kernel == Kernel::kPortable ? kernel : Kernel::kAvx2);
  if (cpu::has_short_rows(p, bytes / accumulator_bytes(p.dtype)))
    return real(p.nnz) * (entry + 0.08) + real(p.rows) * 2;
  return real(p.nnz) * entry + real(p.rows) * 10;
}

// With 30% kept, an entry takes 0.7 on lines of 16 bytes, 0.9 on 32, 1.1 on 64 and 1.55 on 128; the
// last becomes 1.8 with 12% and 2.3 with 3%, as lines are reused less. Packing takes 0.4 for each
// element, and a panel is packed by each thread that has some of its rows.
double panels_time(const csr::Problem& p, int64_t count, int width, Kernel kernel, double threads) {
  if (count == 0) return 0;
  const double line = width * accumulator_bytes(p.dtype);
  const double missing = std::max(1 - 4 * real(p.nnz) / std::max(dense_elements(p), 1.0), 0.0);
  const double loading = line / (kernel == Kernel::kPortable ? 90 : 128) * (1 + 0.7 * missing);
  const double multiplying = real(p.nnz) * (0.62 + loading) + real(p.rows) * (16 + line / 8);
  const double packing = real(p.inner) * line / 9;
  return (real(count) * multiplying + (real(count) + threads - 1) * packing) / threads;
}

}  // namespace

// A b by rows goes through strips, which take about as long as panels.
double csr_time_on_cpu(const csr::Problem& p, const Device& device) {
  const Kernel kernel = cpu::this_processor().widest;
  const double threads = threads_of(device, cpu::most_threads(p));
  double work = dots_time(p, kernel) / threads;
  if (p.width > 1) {
    const int widest = cpu::panel_width(p.width, p.dtype, kernel);
    const int64_t left = p.width % widest;
    work =
        panels_time(p, p.width / widest, widest, kernel, threads) +
        panels_time(p, left > 0 ? 1 : 0, cpu::panel_width(left, p.dtype, kernel), kernel, threads);
  }
  // From memory, an entry of 8 bytes takes 0.42 to 0.53.
  const double reading = 1.3 * real(p.nnz) * (4 + element_bytes(p.dtype)) * byte_time(p, device);
  const double call = kOurCall + (threads > 1 ? kWaking : 0);
  return microseconds(device, call, real(p.batch) * std::max(work, reading / threads));
}

// The slow MKL takes 0.17, 0.25, 0.34 and 0.51 for a float32 weight in L3 at batch 2, 4, 8 and 16.
// At batch 1 it uses one of two threads, and is taken to use half of more.
double dense_time_on_cpu(const csr::Problem& p, const Device& device) {
  const double reading = element_bytes(p.dtype) * byte_time(p, device);
  const double multiplying = columns(p) * cpu::this_processor().product_time(p.dtype);
  double element = std::max(reading, multiplying);
  double threads = threads_of(device);
  if (cpu::this_processor().has_slow_mkl && element_bytes(p.dtype) > 2) {
    if (p.width > 1) element = (p.width == 2 ? 1.4 : 1.8) * reading + multiplying;
    if (columns(p) == 1) threads = std::max(threads / 2, 1.0);
  } else if (cpu::this_processor().has_mkl && element_bytes(p.dtype) > 2 && p.width >= 4) {
    // It copies the weights first: on a Xeon, batch 4 takes 1.6 to 3 times as long as batch 1.
    element = 1.6 * reading + multiplying;
  }
  return microseconds(device, kTheirCall, dense_elements(p) * element / threads);
}

// At 4096 x 4096 in float32, an element takes 0.45, mostly in page faults, and an entry 0.9.
double expanding_time_on_cpu(const csr::Problem& p, const Device& device) {
  const double work = dense_elements(p) * element_bytes(p.dtype) * 0.11 + real(p.nnz) * 0.9;
  return microseconds(device, kOurCall - kTheirCall, kExpandingCall + work / threads_of(device));
}

}  // namespace spmm::prepared
