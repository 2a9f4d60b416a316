// Writes the 2:4 layout into a slab; see expand.cuh. In half precision a lane puts down whole
// fours.
#include "kernels/prepared/expand.cuh"
#include "kernels/prepared/two_of_four/fragments.cuh"

namespace spmm::prepared {
namespace {

struct ByFours : TwoOfFour {
  using TwoOfFour::TwoOfFour;

  // The remainder waits in the lines until every lane has its own.
  __device__ void fill(int64_t band, int tile, uint32_t lines, int line_bytes) const {
    const int64_t number = starts.number(band, tile);
    const Fragments a(reinterpret_cast<const uint4*>(main_of(number)) + lane_index(),
                      picks_of(number) + lane_index(), has_remainder());
    if (has_remainder()) copy_remainder(*this, {starts.at(number), starts.at(number + 1)}, lines);
    await_copies();
    __syncwarp();
    Pack<uint32_t, 4> last_two[4] = {};
    if (has_remainder()) {
      Remainder rest = a.remainder(lines);
#pragma unroll
      for (auto& pairs : last_two) pairs = same_bits<Pack<uint32_t, 4>>(rest.next());
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const Four four = four_of(lane_index(), i);
      const uint32_t columns = __shfl_sync(kAllLanes, a.picks[i / 8], four.word) >> four.shift;
      const uint32_t pair = same_bits<Pack<uint32_t, 4>>(a.main[i / 8][i / 4 % 2]).at[i % 4];
      store_shared(lines + four.row * line_bytes + 2 * four.column,
                   uint64_t{pair & 0xffff} << 16 * (columns & 3) |
                       uint64_t{pair >> 16} << 4 * (columns & 12) |
                       uint64_t{last_two[i / 4].at[i % 4]} << 32);
    }
  }
};

}  // namespace

void expand_two_of_four(const Product& product, const Slab& slab, const Launch& launch) {
  expand_tiles<ByFours>(product, slab, launch);
}

}  // namespace spmm::prepared
