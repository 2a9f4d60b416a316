// A thread walks its rows an entry at a time, through all heads, with an online softmax. Bound by
// the gather of keys and values, or for narrow heads by the exponential.
#include "kernels/cpu/attention.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "kernels/attention/softmax.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"

namespace spmm::cpu {
namespace {

using attention::Heads;
using attention::Problem;
using attention::Score;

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
    const int64_t begin = pointer(row);
    const int64_t end = pointer(row + 1);
    walk(total_, row, begin, std::min(begin + kRunEntries, end));
    for (int64_t entry = begin + kRunEntries; entry < end; entry += kRunEntries) {
      walk(run_, row, entry, std::min(entry + kRunEntries, end));
      for (int head = 0; head < p_.heads; ++head) {
        add(total_, head, run_.softmax[head], sums_of(run_, head));
      }
    }
    for (int head = 0; head < p_.heads; ++head) {
      const Scalar scale = total_.softmax[head].reciprocal();
      T* out = static_cast<T*>(p_.out) + (row * p_.heads + head) * p_.width;
      for (int feature = 0; feature < p_.width; feature += kLanes) {
        V sums;
        Isa::template load<kLanes>(sums, sums_of(total_, head) + feature);
        Isa::template store<kLanes>(out + feature, scale * sums);
      }
    }
  }

 private:
  static constexpr int kLanes = kVectorBytes / sizeof(T);
  static constexpr int64_t kAhead = 4;  // entries; an estimate

  using Scalar = Accumulator<T>;
  using V = Vector<T, kLanes>;
  using Softmax = attention::Softmax<Scalar>;

  // The sum over some of a row's entries, in each head.
  struct Part {
    std::vector<Softmax> softmax;
    std::vector<Scalar> sums;
  };

  static const T* at(const Heads& operand, int64_t row, int head) {
    return static_cast<const T*>(operand.data) + row * operand.row_stride +
           head * operand.head_stride;
  }

  Scalar* sums_of(Part& part, int head) const { return &part.sums[int64_t{head} * p_.width]; }

  int64_t pointer(int64_t row) const { return index_at(p_.pattern.crow, row); }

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

  template <Score kScore>
  Scalar sum_of_features(int64_t row, int64_t column, int head) const {
    V sums{};
    for (int feature = 0; feature < p_.depth; feature += kLanes) {
      V query;
      V key;
      Isa::template load<kLanes>(query, at(p_.query, row, head) + feature);
      Isa::template load<kLanes>(key, at(p_.key, column, head) + feature);
      if constexpr (kScore == Score::kGatV2) {
        V weight;
        Isa::template load<kLanes>(weight, at(p_.weight, 0, head) + feature);
        const V both = query + key;
        sums += weight * (both > 0 ? both : slope_ * both);
      } else {
        sums += query * key;
      }
    }
    Scalar sum = 0;
    for (int i = 0; i < kLanes / 2; ++i) sum += sums[i] + sums[i + kLanes / 2];
    return sum;
  }

  Scalar score(int64_t row, int64_t column, int head, Scalar bias) const {
    if (p_.score == Score::kDot) {
      return scale_ * sum_of_features<Score::kDot>(row, column, head) + bias;
    }
    if (p_.score == Score::kGatV2) return sum_of_features<Score::kGatV2>(row, column, head) + bias;
    const Scalar sum = static_cast<Scalar>(*at(p_.query, row, head)) +
                       static_cast<Scalar>(*at(p_.key, column, head)) + bias;
    return std::max(sum, Scalar{0}) + slope_ * std::min(sum, Scalar{0});
  }

  template <typename Element>
  void add(Part& part, int head, const Softmax& other, const Element* values) const {
    const auto [own_factor, other_factor] = part.softmax[head].add(other);
    Scalar* const sums = sums_of(part, head);
    for (int feature = 0; feature < p_.width; feature += kLanes) {
      V own;
      V added;
      Isa::template load<kLanes>(own, sums + feature);
      Isa::template load<kLanes>(added, values + feature);
      Isa::template store<kLanes>(sums + feature, own_factor * own + other_factor * added);
    }
  }

  void walk(Part& part, int64_t row, int64_t begin, int64_t end) const {
    part.softmax.assign(p_.heads, Softmax::empty());
    part.sums.assign(int64_t{p_.heads} * p_.width, 0);
    for (int64_t entry = begin; entry < end; ++entry) {
      prefetch_ahead(entry);
      const int64_t column = index_at(p_.pattern.col, entry);
      for (int head = 0; head < p_.heads; ++head) {
        const Scalar bias =
            p_.bias.data == nullptr ? Scalar{0} : static_cast<Scalar>(*at(p_.bias, entry, head));
        if (bias == -std::numeric_limits<Scalar>::infinity()) continue;
        add(part, head, {score(row, column, head, bias), 1}, at(p_.value, column, head));
      }
    }
  }

  const Problem p_;  // a copy, which stores to the output cannot alias
  const Scalar scale_ = p_.scale.as<Scalar>();
  const Scalar slope_ = p_.slope.as<Scalar>();
  Part total_;
  Part run_;
};

template <typename Isa, typename T>
void walk_rows(const Problem& p, int64_t first, int64_t end) {
  Isa::run([&] {
    Walker<Isa, T> walker(p);
    for (int64_t row = first; row < end; ++row) {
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
