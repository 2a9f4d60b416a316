// How the persistent kernel's operands get on chip: the copying warps take the stages in turn.
#pragma once

#include "kernels/common/wgmma.cuh"
#include "kernels/tile/persistent_ring.cuh"
#include "kernels/tile/split.cuh"

namespace spmm::tile {

// A warp rewrites a slab on its way in, where the tensor cores cannot read w as it is stored. A
// lane takes eight elements along k from every eighth row, and keeps four such loads in flight.
template <typename F>
class SlabConverter {
 public:
  __device__ SlabConverter(const Job& job, Corner corner)
      : p_(job.p),
        rows_(p_.rows - corner.outer - lane_index() / 4),
        count_(p_.inner - corner.k - lane_index() % 4 * 8),
        source_(static_cast<const float*>(p_.w.data) +
                (corner.outer + lane_index() / 4) * p_.w.row_stride +
                (corner.k + lane_index() % 4 * 8) * p_.w.col_stride),
        in_vectors_(job.w.along_k && job.w.has_vectors() && corner.k + kBlock <= p_.inner) {
#pragma unroll
    for (auto& eight : eights_) eight = load_next();
  }

  __device__ void store(uint32_t slab) {
    using Stored = typename F::Stored;
    slab += block_offset<Stored>(lane_index() / 4, lane_index() % 4 * 8);
#pragma unroll
    for (int i = 0; i < F::kRows / 8; ++i) {
      const Pack<float, 8> floats = eights_[i % 4];
      const uint32_t place = slab + block_offset<Stored>(8 * i, 0);
      if constexpr (F::kSplits) {
        const Terms terms = split(floats);
#pragma unroll
        for (int term = 0; term < 3; ++term) {
          store_shared(place + term * F::kPlaneBytes, terms.at[term]);
        }
      } else {
        const auto tf32 = [&](int j) { return round_to_tf32(floats.at[j]); };
        store_shared(place, uint4{tf32(0), tf32(1), tf32(2), tf32(3)});
        store_shared(place ^ kVectorBytes, uint4{tf32(4), tf32(5), tf32(6), tf32(7)});
      }
      if (i + 4 < F::kRows / 8) eights_[i % 4] = load_next();
    }
    publish_to_products();
  }

 private:
  // What lies outside w reads as zero.
  __device__ Pack<float, 8> load_next() {
    Pack<float, 8> floats{};
    if (in_vectors_) {
      if (rows_ > 0) {
        floats = same_bits<Pack<float, 8>>(
            Pack<uint4, 2>{load_global<uint4>(source_), load_global<uint4>(source_ + 4)});
      }
    } else {
      const float* source = source_;
#pragma unroll
      for (int i = 0; i < 8; ++i, source = pinned(source + p_.w.col_stride)) {
        if (rows_ > 0 && i < count_) floats.at[i] = load_once<float>(source);
      }
    }
    rows_ -= 8;
    source_ += 8 * p_.w.row_stride;
    return floats;
  }

  const Problem& p_;
  int rows_;   // rows of w that are left, from this lane's next one
  int count_;  // elements along k that are left, from this lane's first one
  const float* source_;
  bool in_vectors_;
  Pack<float, 8> eights_[4];
};

__device__ inline BoxPlace box_place(Corner corner, bool along_k) {
  return along_k ? BoxPlace{corner.k, corner.outer} : BoxPlace{corner.outer, corner.k};
}

// Brings the first regions' rows of w into L2 while the scan still runs. The thread blocks of a row
// share the work.
template <typename F>
__device__ void warm_w(const Problem& p, const Plan& plan) {
  const Region region = plan.region(blockIdx.x);
  const int step = threadIdx.x * p.groups() + region.group;
  if (step < p.steps())
    prefetch_box(plan.w, box_place({step * kBlock, region.row_block * F::kRows}, F::kSlabAlongK));
}

struct Stage {
  unsigned number;
  int slot;
  uint32_t word;
  Corner w;
  Corner a;  // the block of this lane's strip
};

// Fills a stage. The first eight lanes fetch a strip's block each, and the next the parts of the
// slab.
template <typename F>
__device__ void fetch(const Job& job, const Plan& plan, Buffers buffers, const Stage& stage) {
  constexpr int kBlockSize = kBlockBytes<typename F::T>;
  constexpr int kParts = F::kConverts ? 0 : F::kSlabAlongK ? 1 : F::kRows / kBlock;
  const int lane = lane_index();
  const int part = lane - kStrips;
  const bool is_w = part >= 0;
  const Corner corner = is_w ? Corner{stage.w.k, stage.w.outer + part * kBlock} : stage.a;
  const bool along_k = is_w ? F::kSlabAlongK : job.a.along_k;
  const int place = block_place(stage.word, lane % kStrips);
  const int offset = is_w ? part * kBlockSize : F::kSlabBytes + place * kBlockSize;
  const Barrier full = buffers.full(stage.number);

  if (stage.number >= plan.depth) {
    const unsigned last = stage.number - plan.depth;  // the stage that had this slot before
    buffers.left(last).wait(Buffers::parity(last));
  }
  if (lane == 0) {
    full.arrive_expecting((F::kConverts ? 0 : F::kSlabBytes) +
                          __popc(live_strips(stage.word)) * kBlockSize);
  }
  __syncwarp();
  const uint32_t target = buffers.stage(plan, stage.slot) + offset;
  const BoxPlace from = box_place(corner, along_k);
  const bool is_live = !is_w && (stage.word & strip_bits(lane % kStrips)) != 0;
  if (is_w ? part < kParts : is_live && plan.cluster == 1) {
    copy_box(target, is_w ? plan.w : plan.a, from, full);
  }
  if (F::kMayPair && plan.cluster > 1 && is_live &&
      (place + stage.number / kCopiers + blockIdx.x) % 2 == 0) {
    copy_box_to_pair(target, plan.a, from, full);
  }
  __syncwarp();
  if ((stage.word & team_bits(lane % kTeams)) != 0) {
    if (lane < kTeams) buffers.ticket(lane, stage.number).arrive();
  } else if (lane < kTeams * plan.cluster) {
    buffers.left(stage.number).arrive_in(lane / kTeams, 4);
  }
}

// For a lane's strip, which of 32 steps are live, and how many were before them.
struct Ordinals {
  unsigned steps = 0;
  int before = 0;

  __device__ void advance(uint32_t word) {
    before += __popc(steps);
#pragma unroll 1
    for (int strip = 0; strip < kStrips; ++strip) {
      const unsigned live = __ballot_sync(kAllLanes, word & strip_bits(strip));
      if (threadIdx.x % kStrips == strip) steps = live;
    }
  }

  __device__ int at(int step) const { return before + __popc(steps & ~(kAllLanes << step)); }
};

template <typename F>
__device__ void copy_stages(const Job& job, const Plan& plan, Buffers buffers, int copier) {
  const Problem& p = job.p;
  const int lane = lane_index();
  StageCounter counter;
#pragma unroll 1
  for (unsigned index = blockIdx.x; index < plan.regions; index += gridDim.x) {
    const Region region = plan.region(index);
    const int strip = job.strip(region.group, lane % kStrips);
    Ordinals ordinals;
#pragma unroll 1
    for (int first = 0; first < p.steps(); first += kWarp) {
      const StageCounter::Step step = counter.count(plan, live_word(p, region.group, first + lane));
      if (p.strip_starts != nullptr) ordinals.advance(step.word);
      const int part = step.number % kCopiers != copier;
      const unsigned number = step.number + part;
      const uint32_t word = number % kCopiers == copier ? step.stage_word(part) : 0;
      for_keys(word != 0 ? lane << 16 | number % plan.depth << 8 | number : kNoKey,
               [&](unsigned key) {
                 const int at = first + (key >> 16);
                 const Stage stage{key & 255,
                                   static_cast<int>(key >> 8 & 255),
                                   __shfl_sync(kAllLanes, word, key >> 16),
                                   {at * kBlock, region.row_block * F::kRows},
                                   a_corner(p, strip, at, ordinals.at(key >> 16))};
                 if constexpr (F::kConverts) {
                   SlabConverter<F> converter(job, stage.w);
                   fetch<F>(job, plan, buffers, stage);
                   converter.store(buffers.stage(plan, stage.slot));
                   buffers.full(stage.number).arrive();
                 } else {
                   fetch<F>(job, plan, buffers, stage);
                 }
               });
    }
  }
}

}  // namespace spmm::tile
