// Compressed tiles times many rows of x; wide.cuh says how work maps to threads. A warp scatters
// the entries in its half of a tile into its own zeroed buffer, where they land as MMA fragments.
#include "kernels/prepared/tiles/view.h"
#include "kernels/prepared/wide.cuh"

namespace spmm::prepared {
namespace {

struct Feed {
  // The ring holds so many of a tile's fours. The rest of a fuller one comes from global memory.
  static constexpr int kFours = 192;
  static constexpr int kPartBytes = 8 * kFours;
  static constexpr int kTileBytes = 2 * kPartBytes + kVectorBytes;
  static constexpr int kWarpBytes = Tiles::kPlaces;

  Tiles layout;

  // In fours. The ring has those from `copied` to `left`, as copies move two at a time.
  struct alignas(kVectorBytes) Header {
    int copied;
    int left;
    int begin;
    int end;
  };

  struct Operands {
    uint4 sixteens[4];
  };

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  __device__ void fill(uint32_t target, int64_t /*tile*/, int begin, int end, Barrier full) const {
    const int copied = begin & ~1;
    const int left = max(min(min(end + 1, layout.starts.end) & ~1, copied + kFours), copied);
    store_shared(target + 2 * kPartBytes, Header{copied, left, begin, end});
    const int bytes = 8 * (left - copied);
    full.arrive_expecting(2 * bytes);
    if (bytes == 0) return;
    copy_bytes(target, static_cast<const uint2*>(layout.places) + copied, bytes, full);
    copy_bytes(target + kPartBytes, static_cast<const uint2*>(layout.values) + copied, bytes, full);
  }

  // The stored places suit an order of k in which a lane has eight adjacent columns. Two swaps of
  // bits give those of the true order.
  __device__ static void put_two(uint32_t places, uint32_t values, int half, uint32_t own) {
    const uint32_t near = (places ^ places >> 1) & 0x00040004;
    const uint32_t far = (places ^ places >> 4) & 0x00100010;
    places ^= 3 * near ^ 17 * far ^ half * 0x04000400;
    if ((places & 0xfc00) == 0) store_shared(own + 2 * (places & 0xffff), uint16_t(values));
    if (places < 1024 << 16) store_shared(own + 2 * (places >> 16), uint16_t(values >> 16));
  }

  __device__ Operands read(uint32_t tile, int half, uint32_t own) const {
    const auto header = load_shared<Header>(tile + 2 * kPartBytes);
    const auto put_four = [&](uint2 places, uint2 values) {
      put_two(places.x, values.x, half, own);
      put_two(places.y, values.y, half, own);
    };
    __syncwarp();
    int four = header.begin + lane_index();
#pragma unroll 1
    for (; four < min(header.end, header.left); four += kWarp) {
      const uint32_t at = tile + 8 * (four - header.copied);
      put_four(load_shared<uint2>(at), load_shared<uint2>(at + kPartBytes));
    }
#pragma unroll 1
    for (; four < header.end; four += kWarp) {
      put_four(load_global<uint2>(static_cast<const uint2*>(layout.places) + four),
               load_global<uint2>(static_cast<const uint2*>(layout.values) + four));
    }
    __syncwarp();
    Operands a;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t at = own + (i * kWarp + lane_index()) * kVectorBytes;
      a.sixteens[i] = load_shared<uint4>(at);
      store_shared(at, uint4{});
    }
    return a;
  }

  template <typename T, int kSums, typename Describe>
  __device__ static void multiply(float (&sums)[kSums], const Operands& a, const Describe& b_at) {
#pragma unroll
    for (int i = 0; i < 4; ++i) wgmma<T, true>(sums, a.sixteens[i], b_at(16 * i));
  }
#endif
};

}  // namespace

void run_tiles_wide(const Product& product, const WideChoice& choice, const Launch& launch) {
  launch_wide(product, choice, Feed{Tiles(product)}, launch);
}

}  // namespace spmm::prepared
