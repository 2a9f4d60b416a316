// Label propagation between the rows and the columns of a matrix, on the host or the device.
//
// In a round, each row takes the label that is most common among its columns, and offers it to
// them. Each column keeps one of its offers, at random. Rows that share columns soon share a label.
// An offer is kept by an integer maximum, so every run gives the same labels, and no transpose is
// needed. The matrix must be valid.
#pragma once

#include "kernels/common/types.h"

#ifdef __CUDACC__
#define SPMM_UNROLL _Pragma("unroll")
#else
#define SPMM_UNROLL
#endif

namespace spmm::prepared {

// A row looks at so many of its columns in a round.
constexpr int kVoters = 32;

// An offer has the round in its top bits, then a priority, and the label in its low word.
constexpr int kMostRounds = 127;

struct Voting {
  const int32_t* crow;
  const int32_t* col;
  int rows;
  int round;            // from 1
  const int64_t* kept;  // by each column in earlier rounds, or 0
  int64_t* offers;      // a copy of `kept`, which this round raises
  int32_t* labels;      // of the rows

  // `raise(address, offer)` takes the maximum.
  template <typename Raise>
  SPMM_HOST_DEVICE void vote(int row, const Raise& raise) const {
    const int begin = crow[row];
    const int64_t length = crow[row + 1] - begin;
    const uint32_t chance = scrambled(scrambled(row) + round);
    const auto voter = [&](int i) {
      return col[begin + (length <= kVoters ? i : (i * length + chance % length) / kVoters)];
    };
    int seen[kVoters];
    SPMM_UNROLL
    for (int i = 0; i < kVoters; ++i) {
      const int64_t offer = i < length ? kept[voter(i)] : 0;
      seen[i] = offer == 0 ? -1 : static_cast<int>(offer);
    }

    int label = labels[row];
    uint32_t best = 0;
    SPMM_UNROLL
    for (int i = 0; i < kVoters; ++i) {
      uint32_t votes = 0;
      SPMM_UNROLL
      for (int j = i; j < kVoters; ++j) votes += seen[j] == seen[i] ? 1 : 0;
      const uint32_t score = votes << 24 | scrambled(seen[i] + chance) >> 8;
      if (seen[i] < 0 || score <= best) continue;
      best = score;
      label = seen[i];
    }
    labels[row] = label;

    const int64_t offer = int64_t{round} << 56 | int64_t{chance >> 8} << 32 | label;
    for (int i = 0; i < kVoters && i < length; ++i) raise(offers + voter(i), offer);
  }

 private:
  SPMM_HOST_DEVICE static uint32_t scrambled(uint32_t x) {
    constexpr uint32_t kGolden = 0x9e3779b1;  // 2^32 over the golden ratio
    x = (x ^ x >> 16) * kGolden;
    x = (x ^ x >> 15) * kGolden;
    return x ^ x >> 16;
  }
};

struct Launch;  // see launch.h

void launch_voting(const Voting& voting, const Launch& launch);

}  // namespace spmm::prepared
