// The kernel that multiplies a layout of tiles by many rows of x, decoding it on chip.
//
// A block takes four bands of 32 rows and up to 256 columns of b, over a slice of k. Four warps
// have the copy engine fill a ring in shared memory, each with its band's tiles; the two blocks of
// a cluster each fetch half of b for both. A set of eight warps empties a stage: each reads half a
// tile into registers, and multiplies it with the three beside it. Decoding is a long chain, so two
// sets take the stages in turn; or, where the sums leave room for one, it decodes while it
// multiplies.
//
// Bound by device memory up to about 64 columns, and then by shared memory. Needs sm_90a. From
// about 1024 columns the card's power bounds it, and expanding once is faster but for pure 2:4.
//
// A layout's `Feed` has its view as `layout`, and:
// - `fill(target, tile, begin, end, full)`, which copies up to `kTileBytes` and arrives once;
// - `read(tile, half, own)`, which gives a warp's operands. Its `kWarpBytes` at `own` are zero
//   before and after;
// - `multiply<T>(sums, operands, b_at)`, where `b_at(k)` describes b from that k of the step.
#pragma once

#include "kernels/common/tensor_copy.cuh"
#include "kernels/prepared/columns.cuh"
#include "kernels/prepared/slices.cuh"
#include "kernels/prepared/wide.h"
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "kernels/common/wgmma.cuh"
#endif

namespace spmm::prepared {

template <int kColumns, typename Feed>
struct WideRing {
  static constexpr int kBands = kWideRows / kTileRows;
  static constexpr int kSets = kColumns <= 128 ? 2 : 1;  // as many as have room for their sums
  static constexpr int kSetWarps = 2 * kBands;
  static constexpr int kReaders = kSets * kSetWarps;
  static constexpr int kReaderRegisters = kSets == 1 ? 224 : 112;
  static constexpr int kFillerRegisters = kSets == 1 ? 56 : 32;
  static constexpr int kThreads = (kReaders + kBands) * kWarp;
  static constexpr int kLineBytes = 2 * kTileColumns;
  static constexpr int kSwizzleBytes = 8 * kLineBytes;  // and the alignment that it needs
  static constexpr int kBoxBytes = kColumns * kLineBytes;
  static constexpr int kStageBytes = kBoxBytes + kBands * Feed::kTileBytes;
  static constexpr int kStages =
      std::min((224 * 1024 - kReaders * Feed::kWarpBytes) / kStageBytes, 8) / kSets * kSets;
  static constexpr int kBytes =
      kSwizzleBytes + kStages * (kStageBytes + 2 * Barrier::kBytes) + kReaders * Feed::kWarpBytes;
  // The sums take the ring's place at the end. Four more in a column spread it over the banks.
  static constexpr int kSumsPitch = kWideRows + 4;
  static constexpr int kSumsBytes = 4 * kSumsPitch * kColumns;  // of a set
  static_assert(kSets * kSumsBytes <= kStages * kStageBytes);

  uint32_t base;
  int stage = 0;
  int parity = 0;

  __device__ uint32_t box() const { return base + stage * kBoxBytes; }
  __device__ uint32_t tile(int band) const {
    return base + kStages * kBoxBytes + (stage * kBands + band) * Feed::kTileBytes;
  }
  __device__ uint32_t own(int warp) const {
    return base + kStages * kStageBytes + warp * Feed::kWarpBytes;
  }
  __device__ Barrier full() const { return Barrier{own(kReaders)}[stage]; }
  __device__ Barrier empty() const { return full()[kStages]; }

  __device__ void advance(int stages = 1) {
    if ((stage += stages) < kStages) return;
    stage -= kStages;
    parity ^= 1;
  }
};

// A block's share of the product. Blocks that run together take eight groups of columns, so that
// those stay in L2 while the matrix goes by.
struct WideBlock {
  int64_t first_row;
  int64_t first_column;
  int first_step;
  int end_step;

  __device__ WideBlock(const csr::Problem& p, int columns, int steps)
      : first_step(static_cast<int>(int64_t{steps} * blockIdx.y / gridDim.y)),
        end_step(static_cast<int>(int64_t{steps} * (blockIdx.y + 1) / gridDim.y)) {
    const auto groups = static_cast<unsigned>(ceil_div(p.width, columns));
    const unsigned turn = 8 * static_cast<unsigned>(ceil_div(p.rows, 2 * kWideRows));
    const unsigned first_group = blockIdx.x / 2 / turn * 8;
    const unsigned within = blockIdx.x / 2 % turn;
    const unsigned across = min(groups - first_group, 8U);
    first_row = int64_t{within / across * 2 + blockIdx.x % 2} * kWideRows;
    first_column = int64_t{first_group + within % across} * columns;
  }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// The lanes take turns, as each has read where one of the next 32 tiles starts.
template <int kColumns, typename Feed>
__device__ void fill_ring(WideRing<kColumns, Feed> ring, const WideBlock& block, int band,
                          int64_t bands, const CUtensorMap& b, const Feed& feed) {
  const TileStarts& starts = feed.layout.starts;
  // The sums of bands past the matrix's end are dropped.
  const int64_t tiles = starts.number(min(block.first_row / kTileRows + band, bands - 1), 0);
  const int half = blockIdx.x % 2 * (kColumns / 2);
  int begin = 0;
  int end = 0;
#pragma unroll 1
  for (int step = block.first_step; step < block.end_step; ++step, ring.advance()) {
    const int turn = (step - block.first_step) % kWarp;
    if (turn == 0) {
      begin = starts.at(tiles + min(step + lane_index(), block.end_step));
      end = starts.at(tiles + min(step + lane_index() + 1, block.end_step));
    }
    ring.empty().wait(ring.parity ^ 1);
    if (band == 0 && elect_lane()) {
      ring.full().arrive_expecting(ring.kBoxBytes);
      copy_box_to_pair(ring.box() + half * ring.kLineBytes, b,
                       {step * kTileColumns, static_cast<int>(block.first_column) + half},
                       ring.full());
    }
    const int own_begin = __shfl_sync(kAllLanes, begin, turn);
    const int own_end = __shfl_sync(kAllLanes, end, turn);
    if (elect_lane()) feed.fill(ring.tile(band), tiles + step, own_begin, own_end, ring.full());
    __syncwarp();
  }
}

// Leaves each set's sums in shared memory, by column and then row.
template <typename T, int kColumns, typename Feed>
__device__ void empty_ring(WideRing<kColumns, Feed> ring, const WideBlock& block, int reader,
                           const Feed& feed) {
  using Ring = decltype(ring);
  using Operands = typename Feed::Operands;
  constexpr int kPart = kColumns < 128 ? kColumns : 128;  // the columns of one product
  const int lane = lane_index();
  const int set = reader / Ring::kSetWarps;
  const int warp = reader % Ring::kSetWarps;
  for (int at = lane * kVectorBytes; at < Feed::kWarpBytes; at += kWarp * kVectorBytes) {
    store_shared(ring.own(reader) + at, uint4{});
  }
  float sums[kColumns / kPart][kPart / 2] = {};
  const auto read = [&] {
    ring.full().wait(ring.parity);
    return feed.read(ring.tile(warp / 2), warp % 2, ring.own(reader));
  };
  const auto take_step = [&](const Operands& operands, const auto& meanwhile) {
#pragma unroll
    for (auto& part : sums) begin_products(part);
#pragma unroll
    for (int part = 0; part < kColumns / kPart; ++part) {
      Feed::template multiply<T>(sums[part], operands, [&](int k) {
        return matrix_descriptor(ring.box(), part * kPart * Ring::kLineBytes + 2 * k,
                                 Ring::kLineBytes, Ring::kSwizzleBytes);
      });
    }
    commit_products();
    const Barrier empty = ring.empty();
    ring.advance(Ring::kSets);
    meanwhile();
#pragma unroll
    for (auto& part : sums) await_products(part);
    asm volatile("bar.sync %0, %1;" ::"r"(2 + reader / 4), "n"(4 * kWarp) : "memory");
    if (lane < 2 && reader % 4 == 0) empty.arrive_in(lane);  // for the four warps of its product
  };
  ring.stage = set;
  int left = block.end_step - block.first_step - set;
  if constexpr (Ring::kSets == 2) {
#pragma unroll 1
    for (; left > 0; left -= 2) take_step(read(), [] {});
  } else {
    // The products read their operands in the background, so the next ones go to other registers.
    Operands even = read();
    Operands odd;
#pragma unroll 1
    for (; left > 0; left -= 2) {
      take_step(even, [&] {
        if (left > 1) odd = read();
      });
      if (left == 1) break;
      take_step(odd, [&] {
        if (left > 2) even = read();
      });
    }
  }

  const auto meet = [] {
    asm volatile("bar.sync 1, %0;" ::"n"(Ring::kReaders * kWarp) : "memory");
  };
  meet();
  const uint32_t corner = ring.base + set * Ring::kSumsBytes +
                          4 * (lane % 4 * 2 * Ring::kSumsPitch + warp * 16 + lane / 4);
#pragma unroll
  for (int i = 0; i < kColumns / 2; ++i) {
    store_shared(corner + 4 * ((i / 4 * 8 + i % 2) * ring.kSumsPitch + i % 4 / 2 * 8),
                 sums[i / (kPart / 2)][i % (kPart / 2)]);
  }
  meet();
}

#endif

template <typename T, int kColumns, typename Feed>
__global__ void __launch_bounds__(WideRing<kColumns, Feed>::kThreads, 1)
    wide_kernel(const __grid_constant__ csr::Problem p, const __grid_constant__ Results results,
                const __grid_constant__ CUtensorMap b, const __grid_constant__ Feed feed) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(16) char shared[];
  using Ring = WideRing<kColumns, Feed>;
  const Ring ring{static_cast<uint32_t>(round_up(shared_address(shared), Ring::kSwizzleBytes))};
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
  if (threadIdx.x < Ring::kStages) {
    ring.full()[threadIdx.x].init(Ring::kBands + 1);
    ring.empty()[threadIdx.x].init(2 * Ring::kSetWarps / 4);
    publish_barriers();
    prefetch_tensor_map(b);
  }
  const WideBlock block(p, kColumns, feed.layout.starts.band_tiles);
  sync_cluster();
  await_previous_kernel();

  if (warp >= Ring::kReaders) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Ring::kFillerRegisters));
    fill_ring(ring, block, warp - Ring::kReaders, ceil_div(p.rows, kTileRows), b, feed);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Ring::kReaderRegisters));
    empty_ring<T>(ring, block, warp, feed);
    admit_next_kernel();  // any sooner, its blocks would crowd onto the idle multiprocessors
    const uint32_t sums = ring.base + lane_index() * kVectorBytes;
    results.store<T>(
        blockIdx.y, block.first_row + 4 * lane_index(), block.first_column + warp,
        min(block.first_column + kColumns, p.width), Ring::kReaders, [&](int turn) {
          const uint32_t at = sums + 4 * (warp + turn * Ring::kReaders) * Ring::kSumsPitch;
          const auto first = load_shared<float4>(at);
          return Ring::kSets == 1 ? first : first + load_shared<float4>(at + Ring::kSumsBytes);
        });
  }
  leave_cluster();  // the other block may still arrive at this one's barriers
#else
  __trap();
#endif
}

template <typename Feed>
void launch_wide(const Product& product, const WideChoice& choice, const Feed& feed,
                 const Launch& on) {
  const csr::Problem p = with_aligned_columns(product.problem, on);
  const Results results(p, choice.slices, on);
  const auto start = [&]<typename T, int kColumns>(Type<T>, std::integral_constant<int, kColumns>) {
    using Ring = WideRing<kColumns, Feed>;
    const CUtensorMap b = make_tensor_map({p.b.data, sizeof(T), p.inner, p.width, p.b.col_stride},
                                          {kTileColumns, kColumns / 2, true});
    const dim3 grid(2 * wide_row_pairs(p) * ceil_div(p.width, kColumns), choice.slices);
    reserve_shared(wide_kernel<T, kColumns, Feed>, Ring::kBytes);
    launch("the wide kernel", wide_kernel<T, kColumns, Feed>,
           {grid, Ring::kThreads, Ring::kBytes, 2}, on.stream, p, results, b, feed);
  };
  dispatch_half(p.dtype, [&](auto type) {
    if (choice.columns == 64) return start(type, std::integral_constant<int, 64>{});
    if (choice.columns == 128) return start(type, std::integral_constant<int, 128>{});
    start(type, std::integral_constant<int, 256>{});
  });
  results.add_slices(on);
}

}  // namespace spmm::prepared
