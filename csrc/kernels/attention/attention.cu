// Scores, softmax and the sum of the values in one pass.
//
// Blocks take equal shares of the work, and teams equal slices of a stage, whatever the rows. A
// team walks its slice with an online softmax. Where a row ends, its parts are added in a fixed
// order: those of earlier teams and stages in shared memory, and those of earlier blocks by a
// second kernel. Bound by the gather of keys and values from L2. choice.h describes the teams.
#include "kernels/attention/run.h"
#include "kernels/attention/scores.cuh"
#include "kernels/attention/softmax.h"
#include "kernels/common/launch.cuh"

namespace spmm::attention {
namespace {

// A lane's features of the sum over some of a row's entries.
template <typename T>
struct Part {
  using Scalar = Accumulator<T>;

  Softmax<Scalar> softmax;
  Scalar sums[kVector<T>];

  __device__ static Part empty() { return {Softmax<Scalar>::empty(), {}}; }

  __device__ void add(const Softmax<Scalar>& other, const Scalar (&values)[kVector<T>]) {
    const auto factors = softmax.add(other);
#pragma unroll
    for (int i = 0; i < kVector<T>; ++i) {
      sums[i] = fma(factors.other, values[i], factors.own * sums[i]);
    }
  }

  __device__ void add(const Part& other) { add(other.softmax, other.sums); }

  // Several entries at once, for which the sums are scaled only once.
  template <int N>
  __device__ void add_entries(const Scalar (&scores)[N], const Pack<T, kVector<T>> (&values)[N]) {
    Scalar weights[N];
    const Scalar own = softmax.add_entries(scores, weights);
#pragma unroll
    for (int i = 0; i < kVector<T>; ++i) sums[i] *= own;
#pragma unroll
    for (int entry = 0; entry < N; ++entry) {
      const auto wide = widen(values[entry]);
#pragma unroll
      for (int i = 0; i < kVector<T>; ++i) sums[i] = fma(weights[entry], wide.at[i], sums[i]);
    }
  }
};

// The row that ends in a share and began in an earlier one.
struct SplitRow {
  int row;  // -1 if there is none
  int first_share;
};

// For each block and thread of a team: its part of the share's split row, and of the row that is
// open at the share's end.
template <typename T>
struct Scratch {
  SplitRow* rows;
  Part<T>* heads;
  Part<T>* tails;
};

// A thread's vector in each row of the result.
template <typename T, bool kByElements>
class Output {
 public:
  __device__ Output(const Problem& p, const Shape& shape, const Place& place) : p_(p) {
    const int wanted = (place.panel / shape.head_panels * shape.lanes + place.lane) * kVector<T>;
    feature_ = min(wanted, (p.width - 1) & -kVector<T>);
    T* const first = static_cast<T*>(p.out) + place.head * p.width + wanted;
    first_ = place.has_head && wanted < p.width ? reinterpret_cast<char*>(first) : nullptr;
  }

  __device__ int feature() const { return feature_; }

  __device__ void store(int row, const Part<T>& part) const {
    if (first_ == nullptr) return;
    const Accumulator<T> scale = part.softmax.reciprocal();
    Pack<T, kVector<T>> result;
#pragma unroll
    for (int i = 0; i < kVector<T>; ++i) result.at[i] = narrow<T>(scale * part.sums[i]);
    char* const target = offset(first_, row, p_.heads * p_.width * sizeof(T));
    if constexpr (kByElements) {
#pragma unroll
      for (int i = 0; i < kVector<T>; ++i) {
        if (feature_ + i < p_.width) reinterpret_cast<T*>(target)[i] = result.at[i];
      }
    } else {
      store_streaming(target, result);
    }
  }

  // A warp clears those of 32 rows that have a bit.
  __device__ void clear(int64_t first_row, unsigned bits) const {
    if (bits == 0) return;
    using Piece = Pack<T, kByElements ? 1 : kVector<T>>;
    const int pieces = p_.heads * p_.width / (sizeof(Piece) / sizeof(T));
    Piece* rows = static_cast<Piece*>(p_.out) + first_row * pieces;
    for (int i = lane_index(); i < kWarp * pieces; i += kWarp) {
      if (bits == kAllLanes || bits >> (i / pieces) & 1) store_streaming(rows + i, Piece{});
    }
  }

 private:
  const Problem& p_;
  int feature_;
  char* first_;
};

template <typename T>
struct Shared {
  Boundary bounds[2];
  Entry entries[kStageEntries];
  Part<T> heads[kThreads];    // of the row that ends in a slice and began before it
  Part<T> tails[kThreads];    // of the row that is open at a slice's end
  Part<T> carried[2][kWarp];  // of the row that is open at a stage's end; stages take turns
};

template <typename T, Score kScore, bool kByElements>
class Block {
 public:
  __device__ Block(const Problem& p, const Shape& shape, const Scratch<T>& scratch,
                   Shared<T>& shared)
      : p_(p),
        shape_(shape),
        scratch_(scratch),
        shared_(shared),
        entries_(shared.entries + 1),
        place_(p, shape),
        output_(p, shape, place_) {}

  __device__ void run() {
    Share<T> share(p_, shape_, place_.share, shared_.bounds);
    if (threadIdx.x == kThreads - 1 && place_.panel == 0 && shape_.shares > 1) {
      scratch_.rows[place_.share] = split_row(share);
    }
    if (threadIdx.x < kWarp) shared_.carried[0][threadIdx.x] = Part<T>::empty();
    int turn = 0;
    for (int64_t first = share.begin(); first < share.end(); turn ^= 1) {
      const int count = share.stage_length(first);
      share.stage(entries_, first, count);
      __syncthreads();
      const int slice = (count + shape_.teams - 1) / shape_.teams;
      const int head_row = walk(first, count, slice);
      __syncthreads();
      first += count;
      if (head_row >= 0) {
        const Part<T> whole = with_earlier(shared_.heads, head_row, slice, turn);
        if (head_row == share.continued_row()) {
          scratch_.heads[scratch_slot()] = whole;
        } else {
          output_.store(head_row, whole);
        }
      }
      if (place_.team == (count - 1) / slice && entries_[count].row == entries_[count - 1].row) {
        const Part<T> open = with_earlier(shared_.tails, entries_[count].row, slice, turn);
        (first < share.end() ? shared_.carried[turn ^ 1][place_.slot]
                             : scratch_.tails[scratch_slot()]) = open;
      }
      __syncthreads();
    }
    if (place_.panel == 0) {
      share.check_rows([&](int64_t first_row, unsigned bits) { output_.clear(first_row, bits); });
    }
    share.report("spmm::csr_attention");
  }

 private:
  using Scalar = Accumulator<T>;

  static constexpr int kInFlight = tuning(kScore).in_flight;

  __device__ int scratch_slot() const { return blockIdx.x * shape_.team_threads() + place_.slot; }

  __device__ SplitRow split_row(const Share<T>& share) const {
    const int row = share.continued_row();
    if (row < 0 || index_at(p_.pattern.crow, row + 1) > share.end()) return {-1, 0};
    const int64_t start = index_at(p_.pattern.crow, row) + int64_t{kRowCost} * row;
    return {row,
            static_cast<int>(max(min(start / shape_.share, int64_t{place_.share}), int64_t{0}))};
  }

  // Stores the rows that lie within the team's slice. Gives the row that ends in it and began
  // before it, or -1. All teams take the same number of rounds.
  __device__ int walk(int64_t first, int count, int slice) const {
    const Scorer<T, kScore, kInFlight, kByElements> scorer(p_, shape_, place_);
    const HeadRows<T, kByElements> values(p_.value, place_.head, output_.feature());
    const HeadRows<T> biases(p_.bias, place_.head, 0, first);
    const int begin = min(place_.team * slice, count);
    const int end = min(begin + slice, count);
    int row = entries_[begin].row;
    bool is_in_head = entries_[begin - 1].row == row;
    int head_row = -1;
    Part<T> part = Part<T>::empty();
#pragma unroll 1
    for (int own = begin; own < begin + slice; own += kInFlight) {
      Entry batch[kInFlight];
      Pack<T, kVector<T>> gathered[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        batch[i] = entries_[min(own + i, end - 1)];
        gathered[i] = values.vector_at_once(batch[i].column);
      }
      // A score from vectors leaves no registers for the bias until it is done.
      Scalar sums[kInFlight];
      if (kScore != Score::kAdditive) scorer.score(batch, sums);
      Scalar bias[kInFlight] = {};
      if (p_.bias.data != nullptr) {
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) bias[i] = biases.number(min(own + i, end - 1));
      }
      if (kScore == Score::kAdditive) scorer.score(batch, sums);
      bool is_inside_row = own + kInFlight <= end && entries_[own + kInFlight].row == row;
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        sums[i] = scorer.with_bias(sums[i], bias[i]);
        is_inside_row &= bias[i] != -INFINITY;
      }
      if (is_inside_row) {
        part.add_entries(sums, gathered);
        continue;
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (own + i >= end) break;
        if (bias[i] != -INFINITY) {
          part.add({sums[i], 1}, widen(gathered[i]).at);
        }
        const int next_row = entries_[own + i + 1].row;
        if (next_row == row) continue;
        if (is_in_head) {
          shared_.heads[threadIdx.x] = part;
          head_row = row;
        } else {
          output_.store(row, part);
        }
        row = next_row;
        is_in_head = false;
        part = Part<T>::empty();
      }
    }
    shared_.tails[threadIdx.x] = part;
    return head_row;
  }

  // The thread's own part of a row, with those of the slices and stages before it in this share.
  __device__ Part<T> with_earlier(const Part<T>* own, int row, int slice, int turn) const {
    Part<T> part = own[threadIdx.x];
    for (int team = place_.team; team >= 0 && entries_[team * slice - 1].row == row; --team) {
      part.add(team == 0 ? shared_.carried[turn][place_.slot]
                         : shared_.tails[(team - 1) * shape_.team_threads() + place_.slot]);
    }
    return part;
  }

  const Problem& p_;
  const Shape& shape_;
  const Scratch<T>& scratch_;
  Shared<T>& shared_;
  Entry* const entries_;
  const Place place_;
  const Output<T, kByElements> output_;
};

template <typename T, Score kScore, bool kByElements>
__global__ void __launch_bounds__(kThreads, tuning(kScore).blocks)
    attention_kernel(const __grid_constant__ Problem p, const __grid_constant__ Shape shape,
                     const __grid_constant__ Scratch<T> scratch) {
  __shared__ Shared<T> shared;
  await_previous_kernel();
  admit_next_kernel();
  Block<T, kScore, kByElements>(p, shape, scratch, shared).run();
}

// A block finishes the split row of the same block of the first kernel. Its teams share the parts.
template <typename T, bool kByElements>
__global__ void __launch_bounds__(kThreads)
    join_kernel(const __grid_constant__ Problem p, const __grid_constant__ Shape shape,
                const Scratch<T> scratch) {
  __shared__ Part<T> parts[kThreads];
  const Place place(p, shape);
  const Output<T, kByElements> output(p, shape, place);
  await_previous_kernel();
  admit_next_kernel();
  const int row = scratch.rows[place.share].row;
  if (row < 0) return;
  const int earlier = place.share - scratch.rows[place.share].first_share;
  const int slot = blockIdx.x * shape.team_threads() + place.slot;
  Part<T> part = place.team == 0 ? scratch.heads[slot] : Part<T>::empty();
  for (int back = place.team; back < earlier && place.team < shape.teams; back += shape.teams) {
    part.add(scratch.tails[slot - (back + 1) * shape.team_threads()]);
  }
  parts[threadIdx.x] = part;
  __syncthreads();
  if (place.team > 0) return;
  for (int team = 1; team < min(earlier, shape.teams); ++team) {
    part.add(parts[team * shape.team_threads() + place.slot]);
  }
  output.store(row, part);
}

template <typename T, Score kScore, bool kByElements>
void launch_attention(const Problem& p, const Gpu& gpu, const Context& context) {
  const Shape shape = choose(p, gpu);
  const int64_t slots = shape.shares > 1 ? int64_t{shape.blocks()} * shape.team_threads() : 0;
  auto* parts = static_cast<Part<T>*>(
      context.allocate(2 * slots * sizeof(Part<T>) + shape.shares * sizeof(SplitRow)));
  const Scratch<T> scratch{reinterpret_cast<SplitRow*>(parts + 2 * slots), parts, parts + slots};
  const LaunchShape blocks{dim3(shape.blocks()), kThreads};
  prefer_l1<attention_kernel<T, kScore, kByElements>>(tuning(kScore).blocks, sizeof(Shared<T>),
                                                      gpu);
  launch("attention", attention_kernel<T, kScore, kByElements>, blocks, context.stream, p, shape,
         scratch);
  if (shape.shares == 1) return;
  launch("joining rows", join_kernel<T, kByElements>, blocks, context.stream, p, shape, scratch);
}

template <typename T, bool kByElements>
void launch_by_score(const Problem& p, const Gpu& gpu, const Context& context) {
  switch (p.score) {
    case Score::kDot:
      return launch_attention<T, Score::kDot, kByElements>(p, gpu, context);
    case Score::kAdditive:
      return launch_attention<T, Score::kAdditive, kByElements>(p, gpu, context);
    case Score::kGatV2:
      return launch_attention<T, Score::kGatV2, kByElements>(p, gpu, context);
  }
}

}  // namespace

void run_attention(const Problem& p, const Gpu& gpu, const Context& context) {
  dispatch_dtype(p.pattern.dtype, [&]<typename T>(Type<T>) {
    (p.by_elements ? launch_by_score<T, true> : launch_by_score<T, false>)(p, gpu, context);
  });
}

}  // namespace spmm::attention
