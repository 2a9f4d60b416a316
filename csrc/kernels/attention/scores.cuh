// A thread's place in its block, and the scores that its group of lanes computes.
#pragma once

#include "kernels/attention/stage.cuh"

namespace spmm::attention {

// A thread with no team, head or features of its own still takes part in the shuffles. It reads
// what another does, and stores nothing.
struct Place {
  __device__ Place(const Problem& p, const Shape& shape)
      : share(blockIdx.x % shape.shares),
        panel(blockIdx.x / shape.shares),
        team(threadIdx.x / shape.team_threads()),
        slot(threadIdx.x % shape.team_threads()),
        lane(slot & (shape.lanes - 1)) {
    const int wanted = panel % shape.head_panels * shape.panel_heads + slot / shape.lanes;
    head = min(wanted, p.heads - 1);
    has_head = wanted < p.heads && team < shape.teams;
  }

  int share;
  int panel;
  int team;
  int slot;  // in the team
  int lane;  // in the group
  int head;
  bool has_head;
};

// The rows of one head of an operand, from a feature and a row on. With kByElements, a vector is
// put together from single features, and from zeros past the last.
template <typename T, bool kByElements = false>
class HeadRows {
 public:
  __device__ HeadRows(const Heads& operand, int head, int feature = 0, int64_t row = 0)
      : row_bytes_(static_cast<uint32_t>(operand.row_stride * sizeof(T))),
        first_(pinned(reinterpret_cast<const char*>(
            static_cast<const T*>(operand.data) + row * operand.row_stride +
            head * operand.head_stride + feature * (kByElements ? operand.feature_stride : 1)))),
        operand_(operand),
        feature_(feature) {}

  __device__ Accumulator<T> number(int row) const {
    return widen(load_global<T>(offset(first_, row, row_bytes_)));
  }

  __device__ Pack<T, kVector<T>> vector(int row, int feature = 0) const {
    if constexpr (kByElements) {
      const auto* line = reinterpret_cast<const T*>(offset(first_, row, row_bytes_));
      Pack<T, kVector<T>> found{};
#pragma unroll
      for (int i = 0; i < kVector<T>; ++i) {
        if (feature_ + feature + i >= operand_.features) continue;
        found.at[i] = load_global<T>(line + (feature + i) * operand_.feature_stride);
      }
      return found;
    }
    return load_global<Pack<T, kVector<T>>>(offset(first_ + feature * sizeof(T), row, row_bytes_));
  }

  // The compiler would move a plain load down to the branch that uses it, after earlier loads end.
  __device__ Pack<T, kVector<T>> vector_at_once(int row) const {
    if constexpr (kByElements) return vector(row);
    uint4 bits;
    asm volatile("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                 : "l"(offset(first_, row, row_bytes_)));
    return same_bits<Pack<T, kVector<T>>>(bits);
  }

 private:
  uint32_t row_bytes_;
  const char* first_;
  const Heads& operand_;
  int feature_;
};

template <typename T, Score kScore, int kInFlight, bool kByElements>
class Scorer {
 public:
  using Scalar = Accumulator<T>;

  __device__ Scorer(const Problem& p, const Shape& shape, const Place& place)
      : p_(p),
        shape_(shape),
        first_feature_(place.lane * kVector<T>),
        query_(p.query, place.head),
        key_(p.key, place.head),
        weight_(p.weight, place.head) {}

  // Gives each lane of the group the scores before their bias. A whole warp calls this together.
  __device__ void score(const Entry (&entries)[kInFlight], Scalar (&sums)[kInFlight]) const {
    if constexpr (kScore == Score::kAdditive) {
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        sums[i] = query_.number(entries[i].row) + key_.number(entries[i].column);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) sums[i] = 0;
#pragma unroll 1
      for (int feature = first_feature_; feature < p_.depth; feature += shape_.lanes * kVector<T>) {
        add_features(entries, feature, sums);
      }
#pragma unroll 1
      for (int step = shape_.lanes / 2; step > 0; step /= 2) {
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) sums[i] += __shfl_xor_sync(kAllLanes, sums[i], step);
      }
    }
  }

  __device__ Scalar with_bias(Scalar sum, Scalar bias) const {
    return kScore == Score::kAdditive ? leaky(sum + bias) : fma(p_.scale.as<Scalar>(), sum, bias);
  }

 private:
  __device__ Scalar leaky(Scalar x) const { return x > 0 ? x : p_.slope.as<Scalar>() * x; }

  __device__ void add_features(const Entry (&entries)[kInFlight], int feature,
                               Scalar (&sums)[kInFlight]) const {
    Pack<T, kVector<T>> keys[kInFlight];
    Pack<T, kVector<T>> queries[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      keys[i] = key_.vector(entries[i].column, feature);
      queries[i] = query_.vector(entries[i].row, feature);
    }
    Pack<Scalar, kVector<T>> weights;
    if constexpr (kScore == Score::kGatV2) weights = widen(weight_.vector(0, feature));
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const auto query = widen(queries[i]);
      const auto key = widen(keys[i]);
#pragma unroll
      for (int j = 0; j < kVector<T>; ++j) {
        if constexpr (kScore == Score::kGatV2) {
          sums[i] = fma(weights.at[j], leaky(query.at[j] + key.at[j]), sums[i]);
        } else {
          sums[i] = fma(query.at[j], key.at[j], sums[i]);
        }
      }
    }
  }

  const Problem& p_;
  const Shape& shape_;
  int first_feature_;
  HeadRows<T, kByElements> query_;
  HeadRows<T, kByElements> key_;
  HeadRows<T, kByElements> weight_;
};

}  // namespace spmm::attention
