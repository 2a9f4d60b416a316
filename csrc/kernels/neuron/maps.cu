// A batch norm, all steps of the neurons, and the pool or the sum that follows, in one pass over
// feature maps in channels-last order.
//
// A thread makes four channels of one pooled pixel. It takes each neuron of the window through up
// to 32 steps, and keeps their spikes as the bits of a word. Where windows overlap, each computes
// the shared neurons again, from the caches; only one of them stores the state. Bound by device
// memory.
#include "kernels/common/divisor.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/common/numeric.cuh"
#include "kernels/neuron/kernels.h"

namespace spmm::neuron {
namespace {

constexpr int kThreads = 128;  // an estimate, as is the next
constexpr int kInFlight = 4;   // steps loaded together
constexpr int N = kMapVector;

struct Grid {
  Divisor vectors;  // of channels
  Divisor columns;
  Divisor rows;
  int threads;
};

// The pixels of one axis that an output goes through: its window, and those whose state it stores.
struct Reach {
  int first;
  int window_end;
  int own_end;

  __device__ Reach(const Window& w, int output) {
    const int start = output * w.stride - w.padding;
    first = max(start, 0);
    window_end = min(start + w.size, w.inputs);
    own_end = start + w.stride + w.size > w.inputs + w.padding ? w.inputs : start + w.stride;
  }

  __device__ int end() const { return max(window_end, own_end); }
};

template <typename T>
__device__ Pack<T, N> load_vector(const void* array, int64_t place) {
  return *reinterpret_cast<const Pack<T, N>*>(static_cast<const T*>(array) + place);
}

template <typename T>
__device__ void store_vector(void* array, int64_t place, const Pack<T, N>& values) {
  *reinterpret_cast<Pack<T, N>*>(static_cast<T*>(array) + place) = values;
}

// Calls `body` with the Type in which spikes are stored.
template <typename T, typename Body>
__device__ void dispatch_stored(Stored stored, Body&& body) {
  if (stored == Stored::kByte) return body(Type<uint8_t>{});
  if (stored == Stored::kHalf) return body(Type<__half>{});
  body(Type<T>{});
}

template <typename To, typename From>
__device__ To converted(From value) {
  if constexpr (std::is_same_v<From, uint8_t> || std::is_same_v<To, uint8_t>) {
    return static_cast<To>(value);
  } else {
    return narrow<To>(widen(value));
  }
}

// kBits is the length of a window's count of spikes; with one bit it only says that there was one.
// With one variable the reset must be immediate, which halves the instructions of a step.
template <typename T, int kCount, int kBits>
__global__ void __launch_bounds__(kThreads)
    maps_kernel(const __grid_constant__ Sequence s, const __grid_constant__ Maps m,
                const Grid grid) {
  using Scalar = Accumulator<T>;
  await_previous_kernel();
  admit_next_kernel();
  const unsigned thread = blockIdx.x * kThreads + threadIdx.x;
  if (thread >= grid.threads) return;
  const auto [pixel, vector] = grid.vectors.divide(thread);
  const auto [line, column] = grid.columns.divide(pixel);
  const auto [image, row] = grid.rows.divide(line);
  const Reach rows(m.rows, row), columns(m.columns, column);
  const int steps = static_cast<int>(s.steps);

  Rule rule = s.rule;
  if constexpr (kCount == 1) rule.timing = Timing::kImmediate;
  Parameters<Scalar> p;
  s.load_parameters(p, 0);
  Scalar scale[N], bias[N];
#pragma unroll
  for (int i = 0; i < N; ++i) {
    scale[i] = s.parameters[kScale].at<Scalar>(vector * N + i);
    bias[i] = s.parameters[kBias].at<Scalar>(vector * N + i);
  }
  // Where spikes are negative, the largest of a window is a spike only if all are.
  const uint32_t flip = kBits == 1 && p[kGain] < 0 ? ~0u : 0;
  uint32_t counts[N][kBits] = {};  // for each step, one bit in each word

#pragma unroll 1
  for (int y = rows.first; y < rows.end(); ++y) {
#pragma unroll 1
    for (int x = columns.first; x < columns.end(); ++x) {
      const int neuron =
          ((image * m.rows.inputs + y) * m.columns.inputs + x) * m.channels + vector * N;
      Scalar state[N][kCount];
#pragma unroll
      for (int v = 0; v < kCount; ++v) {
        const auto given = s.first[v] != nullptr ? load_vector<Scalar>(s.first[v], neuron)
                                                 : Pack<Scalar, N>::filled(s.resting<Scalar>(v, 0));
#pragma unroll
        for (int i = 0; i < N; ++i) state[i][v] = given.at[i];
      }
      uint32_t spikes[N] = {};
#pragma unroll 1
      for (int first = 0; first < steps; first += kInFlight) {
        Pack<T, N> inputs[kInFlight];
#pragma unroll
        for (int t = 0; t < kInFlight; ++t) {
          if (first + t < steps)
            inputs[t] = load_vector<T>(s.x.data, (first + t) * s.neurons() + neuron);
        }
#pragma unroll
        for (int t = 0; t < kInFlight && first + t < steps; ++t) {
#pragma unroll
          for (int i = 0; i < N; ++i) {
            if (step(rule, p, state[i], scale[i] * widen(inputs[t].at[i]) + bias[i])) {
              spikes[i] |= 1u << (first + t);
            }
          }
        }
      }
      if (y < rows.own_end && x < columns.own_end) {
#pragma unroll
        for (int v = 0; v < kCount; ++v) {
          Pack<Scalar, N> reached;
#pragma unroll
          for (int i = 0; i < N; ++i) reached.at[i] = state[i][v];
          if (rule.has(v)) store_vector(s.last[v], neuron, reached);
        }
      }
      if (y >= rows.window_end || x >= columns.window_end) continue;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        uint32_t carry = spikes[i] ^ flip;
#pragma unroll
        for (int bit = 0; bit + 1 < kBits; ++bit) {
          const uint32_t before = counts[i][bit];
          counts[i][bit] = before ^ carry;
          carry &= before;
        }
        counts[i][kBits - 1] |= carry;
      }
    }
  }

#pragma unroll 1
  for (int first = 0; first < steps; first += kInFlight) {
    const auto place = [&](int t) { return (int64_t{first + t} * grid.threads + thread) * N; };
    Pack<Scalar, N> results[kInFlight] = {};
    if (m.residual != nullptr) {
      dispatch_stored<T>(m.residual_type, [&]<typename Held>(Type<Held>) {
        Pack<Held, N> held[kInFlight] = {};
#pragma unroll
        for (int t = 0; t < kInFlight; ++t) {
          if (first + t < steps) held[t] = load_vector<Held>(m.residual, place(t));
        }
#pragma unroll
        for (int j = 0; j < kInFlight * N; ++j) {
          results[j / N].at[j % N] = converted<Scalar>(held[j / N].at[j % N]);
        }
      });
    }
#pragma unroll
    for (int j = 0; j < kInFlight * N; ++j) {
      int count = 0;
#pragma unroll
      for (int bit = 0; bit < kBits; ++bit) {
        count |= ((counts[j % N][bit] ^ flip) >> (first + j / N) & 1) << bit;
      }
      if (count == 0) continue;
      results[j / N].at[j % N] += kBits == 1 ? p[kGain] : count * p[kGain] / m.divisor;
    }
    dispatch_stored<T>(m.out_type, [&]<typename Out>(Type<Out>) {
#pragma unroll
      for (int t = 0; t < kInFlight && first + t < steps; ++t) {
        Pack<Out, N> out;
#pragma unroll
        for (int i = 0; i < N; ++i) out.at[i] = converted<Out>(results[t].at[i]);
        store_vector(m.out, place(t), out);
      }
    });
  }
}

template <typename T>
auto kernel_for(const Sequence& s, const Maps& m) {
  const bool is_plain = s.rule.fits(1) && s.rule.timing == Timing::kImmediate;
  if (m.divisor == 0) return is_plain ? maps_kernel<T, 1, 1> : maps_kernel<T, 2, 1>;
  return is_plain ? maps_kernel<T, 1, kMapSumBits> : maps_kernel<T, 2, kMapSumBits>;
}

int stored_bytes(Stored stored, DType dtype) {
  return stored == Stored::kByte ? 1 : stored == Stored::kHalf ? 2 : element_bytes(dtype);
}

template <typename Pointer>
Pointer after(Pointer array, int64_t bytes) {
  return array == nullptr ? nullptr
                          : reinterpret_cast<Pointer>(reinterpret_cast<uintptr_t>(array) + bytes);
}

}  // namespace

void run_maps(const Sequence& whole, const Maps& maps, const Context& context) {
  const int64_t outputs =
      whole.batch * maps.rows.outputs() * maps.columns.outputs() * maps.channels;
  const Grid grid{Divisor(maps.channels / N), Divisor(maps.columns.outputs()),
                  Divisor(maps.rows.outputs()), static_cast<int>(outputs / N)};
  // Windows share neurons, so a launch must not store the state where it loads it.
  const int64_t launches = ceil_div(whole.steps, kMapSteps);
  void* spare[kVariables] = {};
  for (int v = 0; v < kVariables && launches > 1; ++v) {
    if (whole.rule.has(v))
      spare[v] = context.allocate(whole.neurons() * accumulator_bytes(whole.dtype));
  }
  Sequence s = whole;
  Maps m = maps;
  for (int64_t left = launches; left > 0; --left) {
    s.steps = left > 1 ? kMapSteps : whole.steps - (launches - 1) * kMapSteps;
    std::copy_n(left % 2 == 1 ? whole.last : spare, kVariables, s.last);
    dispatch_dtype(s.dtype, [&]<typename T>(Type<T>) {
      launch("the kernel for feature maps", kernel_for<T>(s, m),
             {dim3(ceil_div(grid.threads, kThreads)), kThreads}, context.stream, s, m, grid);
    });
    std::copy_n(s.last, kVariables, s.first);
    s.x.data = after(s.x.data, s.steps * s.neurons() * element_bytes(s.dtype));
    m.residual = after(m.residual, s.steps * outputs * stored_bytes(m.residual_type, s.dtype));
    m.out = after(m.out, s.steps * outputs * stored_bytes(m.out_type, s.dtype));
  }
}

}  // namespace spmm::neuron
