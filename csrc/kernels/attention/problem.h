// Scores on the pattern of a CSR matrix, and attention over it, as the kernels take them.
#pragma once

#include <array>
#include <string_view>

#include "kernels/csr/problem.h"

namespace spmm::attention {

// The score of an entry (i, j) in a head, where `leaky` has the problem's slope below zero:
//   kDot       scale * sum(query[i] * key[j]) + bias
//   kAdditive  leaky(query[i] + key[j] + bias), of one number each
//   kGatV2     sum(weight * leaky(query[i] + key[j])) + bias
enum class Score : uint8_t { kDot, kAdditive, kGatV2 };

constexpr std::array<std::string_view, 3> kScoreNames{"dot", "additive", "gatv2"};

// The most elements in a row of an operand, over all its heads.
constexpr int64_t kMostRowElements = 1 << 24;

// Rows x heads x features. Strides count elements, and rows lie under 4 GiB apart. Features are
// adjacent, and on a GPU whole, aligned 16-byte vectors, unless the problem goes `by_elements`. A
// bias, and the operands of an additive score, have one number in their place.
struct Heads {
  const void* data = nullptr;
  int64_t row_stride = 0;
  int64_t head_stride = 0;
  int64_t feature_stride = 1;
  int features = 1;
};

// A number in both types of accumulator, so that no inner loop converts it.
struct Factor {
  double wide;
  float narrow = static_cast<float>(wide);

  template <typename Scalar>
  SPMM_HOST_DEVICE Scalar as() const {
    if constexpr (sizeof(Scalar) == 8) return wide;
    return narrow;
  }
};

// The index arrays are not trusted.
struct Problem {
  csr::Problem pattern;  // the dtype, the index arrays, and M and K, which are below 2^31
  Score score = Score::kDot;
  int heads = 1;
  int depth = 0;  // the features of a query and a key; 0 for an additive score
  int width = 0;  // the features of a value; 0 where the scores are the result
  // A GPU loads and stores features one by one, wherever they lie. The result has the same bits.
  bool by_elements = false;

  Heads query;   // M rows
  Heads key;     // K rows
  Heads value;   // K rows
  Heads weight;  // one row
  Heads bias;    // a row for each entry, or no data. An entry whose bias is -inf is absent.
  Factor scale{1};
  Factor slope{0};

  void* out = nullptr;  // contiguous: M x heads x width, or entries x heads
};

}  // namespace spmm::attention
