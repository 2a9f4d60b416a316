// A thread takes a row in blocks of entries: it scores them in all heads, exponentiates the scores
// together, and sums the values in registers. Blocks are joined by the online softmax. Bound by the
// gather of keys and values.
#include "kernels/cpu/attention.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numbers>
#include <vector>

#include "kernels/attention/softmax.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"

namespace spmm::cpu {
namespace {

using attention::Heads;
using attention::Problem;
using attention::Score;

// exp(x) for x <= 0 to two roundings, with 0 below -87 and NaN for NaN. It has no branch or call,
// so that a loop over it vectorises.
inline float exp_of_negative(float x) {
  constexpr float kRounder = 0x1.8p23F;  // a sum with it has the nearest integer in its low bits
  const float shifted = x * std::numbers::log2e_v<float> + kRounder;
  const float twos = shifted - kRounder;
  // The first part of ln 2 has so few bits that its product is exact.
  const float rest = x - twos * 0x1.62ep-1F - twos * 0x1.0bfbe8p-15F;
  float series = 1.0F / 5040;
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = series * rest + term;
  }
  const auto power = std::bit_cast<float>((std::bit_cast<uint32_t>(shifted) + 127) << 23);
  const uint32_t kept = x < -87 ? 0 : ~0U;
  return std::bit_cast<float>(std::bit_cast<uint32_t>(series * power) & kept);
}

inline double exp_of_negative(double x) { return std::exp(x); }

template <typename Isa, typename T>
class Walker {
 public:
  explicit Walker(const Problem& p) : p_(p) {}

  void write_scores(int64_t row) const {
    for (int64_t entry = pointer(row), end = pointer(row + 1); entry < end; ++entry) {
      prefetch_ahead(entry);
      const int64_t column = index_at(p_.pattern.col, entry);
      for (int head = 0; head < p_.heads; ++head) {
        static_cast<T*>(p_.out)[entry * p_.heads + head] =
            static_cast<T>(sum_of_features<Score::kDot>(row, column, head));
      }
    }
  }

  void write_attention(int64_t row) {
    const auto block = [&](Part& part, int64_t begin, int64_t end) {
      sum_block(part, row, begin, static_cast<int>(end - begin));
    };
    const auto run = [&](Part& part, int64_t begin, int64_t end) {
      sum_pieces(part, block_, begin, end, kBlockEntries, block);
    };
    sum_pieces(total_, run_, pointer(row), pointer(row + 1), kRunEntries * kBlockEntries, run);
    for (int head = 0; head < p_.heads; ++head) {
      const Scalar scale = total_.softmax[head].reciprocal();
      T* out = static_cast<T*>(p_.out) + (row * p_.heads + head) * p_.width;
      for_rest(0, p_.width, [&](auto lanes, int feature) {
        Vector<T, lanes.value> sums;
        Isa::template load<lanes.value>(sums, sums_of(total_, head) + feature);
        Isa::template store<lanes.value>(out + feature, scale * sums);
      });
    }
  }

 private:
  using Scalar = Accumulator<T>;
  using Softmax = attention::Softmax<Scalar>;

  // Features are taken in pairs of wide vectors, and what is left in narrow ones and singly.
  static constexpr int kNarrow = kVectorBytes / sizeof(T);
  static constexpr int kWide = std::max<int>(Isa::kBytes / sizeof(Scalar), kNarrow);
  static constexpr int kBlockEntries = 32;  // these two are estimates
  static constexpr int64_t kAhead = 4;
  static constexpr Scalar kAbsent = -std::numeric_limits<Scalar>::infinity();

  // The sum over some of a row's entries, in each head.
  struct Part {
    explicit Part(const Problem& p) : softmax(p.heads), sums(int64_t{p.heads} * p.width) {}

    std::vector<Softmax> softmax;
    std::vector<Scalar> sums;
  };

  // Calls `body` with a constant for the lanes, and the first of their features.
  template <typename Body>
  static void for_rest(int feature, int end, const Body& body) {
    for (; feature + kNarrow <= end; feature += kNarrow) {
      body(std::integral_constant<int, kNarrow>{}, feature);
    }
    for (; feature < end; ++feature) body(std::integral_constant<int, 1>{}, feature);
  }

  static const T* at(const Heads& operand, int64_t row, int head) {
    return static_cast<const T*>(operand.data) + row * operand.row_stride +
           head * operand.head_stride;
  }

  Scalar* sums_of(Part& part, int head) const { return &part.sums[int64_t{head} * p_.width]; }

  int64_t pointer(int64_t row) const { return index_at(p_.pattern.crow, row); }

  Scalar bias(int64_t entry, int head) const {
    return p_.bias.data == nullptr ? Scalar{0} : static_cast<Scalar>(*at(p_.bias, entry, head));
  }

  void prefetch_ahead(int64_t entry) const {
    const int64_t column = index_at(p_.pattern.col, std::min(entry + kAhead, p_.pattern.nnz - 1));
    const auto prefetch_row = [&](const Heads& operand, int features) {
      constexpr int kLine = 64 / sizeof(T);
      const int elements = std::min(p_.heads * features, 16 * kLine);
      for (int i = 0; i < elements; i += kLine) prefetch(at(operand, column, 0), i);
    };
    prefetch_row(p_.key, std::max(p_.depth, 1));
    prefetch_row(p_.value, p_.width);
  }

  // Selecting between vectors needs no branch, which the sign of a score would defeat.
  template <typename V>
  void make_leaky(V& x) const {
    x = x > 0 ? x : p_.slope.as<Scalar>() * x;
  }

  void make_leaky(Vector<T, 1>& x) const {
    Vector<Scalar, kVectorBytes / sizeof(Scalar)> lanes{x[0]};
    make_leaky(lanes);
    x[0] = lanes[0];
  }

  template <Score kScore, int kLanes>
  void add_features(Vector<T, kLanes>& sums, const T* query, const T* key, const T* weight) const {
    Vector<T, kLanes> left;
    Vector<T, kLanes> right;
    Isa::template load<kLanes>(left, query);
    Isa::template load<kLanes>(right, key);
    if constexpr (kScore == Score::kGatV2) {
      make_leaky(right += left);
      Isa::template load<kLanes>(left, weight);
    }
    sums += left * right;
  }

  template <Score kScore>
  Scalar sum_of_features(int64_t row, int64_t column, int head) const {
    const T* query = at(p_.query, row, head);
    const T* key = at(p_.key, column, head);
    const T* weight = kScore == Score::kGatV2 ? at(p_.weight, 0, head) : key;
    Vector<T, kWide> wide[2]{};
    int feature = 0;
    for (; feature + 2 * kWide <= p_.depth; feature += 2 * kWide) {
      for (int i = 0; i < 2; ++i) {
        const int own = feature + i * kWide;
        add_features<kScore, kWide>(wide[i], query + own, key + own, weight + own);
      }
    }
    wide[0] += wide[1];
    Vector<T, kNarrow> sums[kWide / kNarrow];
    std::memcpy(sums, wide, sizeof(sums));
    if constexpr (kWide > kNarrow) sums[0] += sums[1];
    for (; feature + kNarrow <= p_.depth; feature += kNarrow) {
      add_features<kScore, kNarrow>(sums[0], query + feature, key + feature, weight + feature);
    }
    Vector<T, 1> rest{};
    for (; feature < p_.depth; ++feature) {
      add_features<kScore, 1>(rest, query + feature, key + feature, weight + feature);
    }
    Scalar sum = rest[0];
    for (int i = 0; i < kNarrow / 2; ++i) sum += sums[0][i] + sums[0][i + kNarrow / 2];
    return sum;
  }

  Scalar score(int64_t row, int64_t column, int head, Scalar bias) const {
    if (p_.score == Score::kDot) {
      return p_.scale.as<Scalar>() * sum_of_features<Score::kDot>(row, column, head) + bias;
    }
    if (p_.score == Score::kGatV2) return sum_of_features<Score::kGatV2>(row, column, head) + bias;
    Vector<T, 1> sum{static_cast<Scalar>(*at(p_.query, row, head)) +
                     static_cast<Scalar>(*at(p_.key, column, head)) + bias};
    make_leaky(sum);
    return sum[0];
  }

  // Leaves each entry's column, and its weight in each head.
  void weigh_block(Part& part, int64_t row, int64_t first, int count) {
    std::ranges::fill(part.softmax, Softmax::empty());
    Scalar* const weights = weights_.data();
    for (int i = 0; i < count; ++i) {
      prefetch_ahead(first + i);
      const int64_t column = columns_.at(i) = index_at(p_.pattern.col, first + i);
      for (int head = 0; head < p_.heads; ++head) {
        const Scalar added = bias(first + i, head);
        const Scalar own = added == kAbsent ? kAbsent : score(row, column, head, added);
        weights[head * count + i] = own;
        part.softmax[head].largest = std::max(part.softmax[head].largest, own);
      }
    }
    for (int head = 0; head < p_.heads; ++head) {
      for (int i = 0; i < count; ++i) weights[head * count + i] -= part.softmax[head].largest;
    }
    for (int i = 0; i < p_.heads * count; ++i) weights[i] = exp_of_negative(weights[i]);
  }

  template <int kVectors, int kLanes>
  void sum_values(Part& part, int64_t first, int count, int head, int feature) const {
    Vector<T, kLanes> sums[kVectors]{};
    Scalar total = 0;
    for (int i = 0; i < count; ++i) {
      if (bias(first + i, head) == kAbsent) continue;
      const Scalar weight = weights_[head * count + i];
      total += weight;
      for (int j = 0; j < kVectors; ++j) {
        Vector<T, kLanes> value;
        Isa::template load<kLanes>(value, at(p_.value, columns_[i], head) + feature + j * kLanes);
        sums[j] += weight * value;
      }
    }
    part.softmax[head].total = total;
    for (int j = 0; j < kVectors; ++j) {
      Isa::template store<kLanes>(sums_of(part, head) + feature + j * kLanes, sums[j]);
    }
  }

  void sum_block(Part& part, int64_t row, int64_t first, int count) {
    weigh_block(part, row, first, count);
    for (int head = 0; head < p_.heads; ++head) {
      int feature = 0;
      for (; feature + 2 * kWide <= p_.width; feature += 2 * kWide) {
        sum_values<2, kWide>(part, first, count, head, feature);
      }
      for_rest(feature, p_.width, [&](auto lanes, int own) {
        sum_values<1, lanes.value>(part, first, count, head, own);
      });
    }
  }

  // `sum(part, begin, end)` takes up to `step` entries, or none.
  template <typename Sum>
  void sum_pieces(Part& total, Part& piece, int64_t begin, int64_t end, int64_t step,
                  const Sum& sum) const {
    int64_t first = begin;
    do {
      sum(first == begin ? total : piece, first, std::min(first + step, end));
      for (int head = 0; head < p_.heads && first > begin; ++head) {
        const auto factors = total.softmax[head].add(piece.softmax[head]);
        Scalar* const sums = sums_of(total, head);
        const Scalar* const added = sums_of(piece, head);
        for (int i = 0; i < p_.width; ++i)
          sums[i] = factors.own * sums[i] + factors.other * added[i];
      }
      first += step;
    } while (first < end);
  }

  const Problem p_;  // a copy, which stores to the output cannot alias
  Part total_{p_};
  Part run_{p_};
  Part block_{p_};
  std::vector<Scalar> weights_ = std::vector<Scalar>(int64_t{p_.heads} * kBlockEntries);
  std::array<int64_t, kBlockEntries> columns_{};
};

template <typename Isa, typename T>
void walk_rows(const Problem& p, int64_t first, int64_t end) {
  Isa::run([&] {
    Walker<Isa, T> walker(p);
    const int64_t size = int64_t{p.heads} * p.width;
    for (int64_t row = first; row < end; ++row) {
      const int64_t filled = first_filled(p.pattern, row, end);
      if (filled > row)
        std::fill_n(static_cast<T*>(p.out) + row * size, (filled - row) * size, T{});
      if ((row = filled) == end) break;
      p.width == 0 ? walker.write_scores(row) : walker.write_attention(row);
    }
  });
}

}  // namespace

std::optional<std::string> attend(const Problem& p, Kernel kernel) {
  if (auto fault = find_index_fault(p.pattern)) return fault;
  const auto walk = dispatch<Avx2>(kernel, p.pattern.dtype,
                                   []<typename Isa, typename T>() { return walk_rows<Isa, T>; });
  csr::Problem work = p.pattern;
  work.width = int64_t{p.heads} * (p.depth + p.width);
  for_shares(work, [&](const csr::Problem& /*work*/, int64_t /*item*/, int64_t first, int64_t end) {
    walk(p, first, end);
  });
  return std::nullopt;
}

}  // namespace spmm::cpu
