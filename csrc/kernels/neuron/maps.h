// Neurons on feature maps in channels-last order, with the pool or the sum that follows them.
#pragma once

#include "kernels/neuron/sequence.h"

namespace spmm::neuron {

// How spikes are stored: in the neurons' own dtype, or narrower.
enum class Stored : uint8_t { kOwn, kByte, kHalf };

// A pool along one axis. The defaults pool nothing.
struct Window {
  int inputs = 1;
  int size = 1;
  int stride = 1;
  int padding = 0;

  SPMM_HOST_DEVICE int outputs() const { return (inputs + 2 * padding - size) / stride + 1; }
};

// Its sequence is contiguous, and a batch row is rows x columns x channels.
struct Maps {
  Window rows;
  Window columns;
  int channels = 0;
  int divisor = 0;  // of a window's sum; 0 takes its maximum

  // These two are steps x batch x pooled rows x pooled columns x channels.
  const void* residual = nullptr;  // is added last, if there is one
  void* out = nullptr;
  Stored residual_type = Stored::kOwn;
  Stored out_type = Stored::kOwn;
};

constexpr int kMapVector = 4;   // channels that a thread takes
constexpr int kMapSteps = 32;   // that one launch takes
constexpr int kMapSumBits = 5;  // of the count of a window's spikes

// Whether the kernel takes it. Every array must also start on a whole vector.
inline bool suits_kernel(const Sequence& s, const Maps& maps) {
  for (int i = 0; i < kParameters; ++i) {
    const int64_t period = s.parameters[i].period;
    if (period != 1 && !(period == maps.channels && (i == kScale || i == kBias))) return false;
  }
  const bool can_count = int64_t{maps.rows.size} * maps.columns.size < 1 << kMapSumBits;
  return s.rule.fits(2) && maps.channels % kMapVector == 0 && (maps.divisor == 0 || can_count) &&
         s.neurons() < int64_t{1} << 31;
}

// A batch norm in evaluation, after a scale and a shift. Each array has an element for each
// channel.
struct Norm {
  DType dtype = DType::kFloat32;  // of the four arrays of the norm itself
  int64_t channels = 0;
  const void* mean = nullptr;
  const void* variance = nullptr;
  const void* weight = nullptr;  // may be null, as may those below
  const void* bias = nullptr;
  double epsilon = 0;
  const void* scale = nullptr;  // these have the accumulator's type
  const void* shift = nullptr;
};

}  // namespace spmm::neuron
