// The 2:4 layout times many rows of x, by sparse `wgmma`; wide.cuh says how work maps to threads.
//
// A remainder doubles the products. Each of those reads b from shared memory as fast as that can
// give it, which bounds the kernel from about 128 columns.
#include "kernels/prepared/two_of_four/fragments.cuh"
#include "kernels/prepared/wide.cuh"

namespace spmm::prepared {
namespace {

template <bool kHasRemainder>
struct Feed {
  static constexpr int kPicksBytes = (kHasRemainder ? 3 : 2) * kWarp * 4;
  static constexpr int kTileBytes = (kHasRemainder ? 2 : 1) * kMainBytes + kPicksBytes;
  static constexpr int kWarpBytes = 0;

  TwoOfFour layout;

  struct Operands {
    uint4 main[2];
    uint4 rest[2];
    uint32_t picks;
  };

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  __device__ void fill(uint32_t target, int64_t tile, int begin, int end, Barrier full) const {
    const Eights eights(begin, end);
    const int rest_bytes = kHasRemainder ? eights.count * kVectorBytes : 0;
    full.arrive_expecting(kMainBytes + kPicksBytes + rest_bytes);
    copy_bytes(target, layout.main_of(tile), kMainBytes, full);
    copy_bytes(target + kMainBytes, layout.picks_of(tile), kPicksBytes, full);
    if (rest_bytes == 0) return;
    copy_bytes(target + kMainBytes + kPicksBytes, layout.remainder_at(eights.first), rest_bytes,
               full);
  }

  __device__ Operands read(uint32_t tile, int half, uint32_t /*own*/) const {
    const int lane = lane_index();
    const uint32_t words = tile + kMainBytes + 4 * lane;
    Operands a;
    const uint32_t mask = kHasRemainder ? load_shared<uint32_t>(words + 8 * kWarp) : 0;
    a.picks = load_shared<uint32_t>(words + half * 4 * kWarp);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      a.main[i] = load_shared<uint4>(tile + ((2 * half + i) * kWarp + lane) * kVectorBytes);
    }
    if constexpr (kHasRemainder) {
      // Votes count the earlier lanes' values, as shuffles would queue behind the products.
      const int own = __popc(mask);
      int skipped = half * __popc(mask << 16);
#pragma unroll
      for (int bit = 1; bit <= kWarp; bit *= 2) {
        skipped += bit * __popc(__ballot_sync(kAllLanes, own & bit) & ~(kAllLanes << lane));
      }
      Remainder rest(tile + kMainBytes + kPicksBytes, skipped, mask >> 16 * half);
#pragma unroll
      for (uint4& pairs : a.rest) pairs = rest.next();
    }
    return a;
  }

  template <typename T, int kSums, typename Describe>
  __device__ static void multiply(float (&sums)[kSums], const Operands& a, const Describe& b_at) {
    sparse_wgmma<T, 0>(sums, a.main[0], a.picks, b_at(0));
    sparse_wgmma<T, 1>(sums, a.main[1], a.picks, b_at(32));
    if constexpr (kHasRemainder) {
      sparse_wgmma<T, 0>(sums, a.rest[0], kLastTwo, b_at(0));
      sparse_wgmma<T, 0>(sums, a.rest[1], kLastTwo, b_at(32));
    }
  }
#endif
};

}  // namespace

void run_two_of_four_wide(const Product& product, const WideChoice& choice, const Launch& launch) {
  const TwoOfFour layout(product);
  if (layout.has_remainder()) return launch_wide(product, choice, Feed<true>{layout}, launch);
  launch_wide(product, choice, Feed<false>{layout}, launch);
}

}  // namespace spmm::prepared
