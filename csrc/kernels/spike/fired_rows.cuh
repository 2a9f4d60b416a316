// Shares the entries of the sparse rows that fired among a block's threads, whatever their lengths.
#pragma once

#include <cub/block/block_scan.cuh>

#include "kernels/csr/matrix.cuh"

namespace spmm::spike {

// It lies in shared memory. Each thread brings at most one row, and a tag for it.
template <int kThreads, typename Tag>
class FiredRows {
 public:
  // The whole block calls this. `body(tag, position, entry)` gets each entry once; where several
  // blocks bring the same rows, each takes its `part` of them.
  template <typename T, typename Body>
  __device__ void for_entries(csr::Matrix<T>& a, csr::Span own, Tag tag, int part, int parts,
                              Body&& body) {
    constexpr int kInFlight = 4;  // an estimate
    int64_t end, total;
    Scan(scan_).InclusiveSum(own.length(), end, total);
    ends_[threadIdx.x] = end;
    offsets_[threadIdx.x] = own.end - end;
    tags_[threadIdx.x] = tag;
    __syncthreads();
    a.with_cursor(0, [&]<typename Index>(csr::Cursor<T, Index> cursor) {
      const int64_t stride = int64_t{parts} * kThreads;
#pragma unroll 1
      for (int64_t first = part * kThreads + threadIdx.x; first < total;
           first += kInFlight * stride) {
        csr::Fetched<T, Index> fetched[kInFlight][1] = {};
        int owners[kInFlight] = {};
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          const int64_t place = first + i * stride;
          if (place >= total) break;
          owners[i] = owner_of(place);
          (cursor + (offsets_[owners[i]] + place)).fetch(fetched[i], 1, 1);
        }
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          const int64_t place = first + i * stride;
          if (place >= total) break;
          body(tags_[owners[i]], offsets_[owners[i]] + place, a.template entry<Sum>(fetched[i][0]));
        }
      }
    });
    __syncthreads();
  }

 private:
  using Scan = cub::BlockScan<int64_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

  __device__ int owner_of(int64_t place) const {
    int owner = 0;
#pragma unroll
    for (int half = kThreads / 2; half > 0; half /= 2) {
      if (ends_[owner + half - 1] <= place) owner += half;
    }
    return owner;
  }

  typename Scan::TempStorage scan_;
  int64_t ends_[kThreads];     // of each row, once all are laid end to end
  int64_t offsets_[kThreads];  // from a place in that line to a position in the matrix
  Tag tags_[kThreads];
};

}  // namespace spmm::spike
