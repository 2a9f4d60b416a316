// The planned kernel: a wide b, with the rows dealt out by a plan (plan.h).
//
// A block takes one run of tasks for one panel of columns, so that L1 or L2 keeps the rows of b
// that those tasks share. Its warps take the tasks in order, and never wait for each other. A group
// of eight lanes lies across the panel, and walks a row or a quarter of a piece in rounds of eight
// entries. The join kernel adds up the pieces of a row.
//
// Bound by L1, where 128 bytes of b take a clock, their entry 0.6 and a miss 1.7 more; or by device
// memory. Needs int32 columns, M and K below 2^31, and rows of b that are aligned, whole vectors.
#include "kernels/common/divisor.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/csr/epilogue.cuh"
#include "kernels/csr/kernels.h"
#include "kernels/csr/warm.cuh"

namespace spmm::csr {
namespace {

constexpr int kGroup = kPlannedGroup;
constexpr int kGroups = kWarp / kGroup;
constexpr int kLineBytes = kGroup * kVectorBytes;

// What a group multiplies in place of an entry that it lacks.
__device__ __align__(kLineBytes) char zeros[kMostPlannedLines * kLineBytes];

struct Shape {
  Divisor panels;     // those that lie along the grid's x; the others lie along its y
  uint64_t run_step;  // the plan's shares in a run, times 2^32
  int batch;          // tasks that a warp looks up at a time
  int vectors;
  int b_row_bytes;
  int out_row_bytes;
};

// The entries that a group has left, from `at` on.
struct Walk {
  int at;
  int left;
};

// What a group does in one task.
struct alignas(16) Slot {
  Walk walk;
  int row;   // or -1
  int task;  // its number if it is a piece, and else kFourRows or kNoTask
};

constexpr int kFourRows = -1;
constexpr int kNoTask = -2;

// The entries that a warp multiplies next. A load brings four to each group, which costs L1 half as
// much as shuffles would. In shared memory, the slots of a batch follow, and then those of kNoTask.
template <typename T>
struct alignas(16) Round {
  uint32_t columns[kWarp];
  Accumulator<T> weights[kWarp];
};

// A group's eight of them.
template <typename T>
struct Eight {
  uint32_t* columns;
  Accumulator<T>* weights;
};

template <typename T>
SPMM_HOST_DEVICE int warp_bytes(int batch) {
  return sizeof(Round<T>) + (batch + 1) * kGroups * sizeof(Slot);
}

// A panel has kLines cache lines of each row of b, and a lane one vector of each.
template <typename T, typename Op, int kLines>
class Warp {
 public:
  __device__ Warp(const Problem& p, const Shape& shape, const Partials& partials, char* shared)
      : p_(p),
        shape_(shape),
        partials_(partials),
        round_(*reinterpret_cast<Round<T>*>(shared)),
        slots_(reinterpret_cast<Slot*>(shared + sizeof(Round<T>))) {}

  __device__ void run(int& handed_out) const {
    const auto [run, near_panel] = shape_.panels.divide(blockIdx.x);
    const auto start_of = [&](uint64_t run) {
      return min(max(p_.plan.shares[run * shape_.run_step >> 32], 0), p_.plan.task_count);
    };
    const int first = start_of(run);
    const int end = start_of(run + 1);
    // The tasks of a batch lie a block's warps apart, as neighbours are of one length.
    const int warps = blockDim.x / kWarp;
#pragma unroll 1
    for (int task = first + threadIdx.x / kWarp; task < end;) {
      const int index = fresh_thread_index() % kWarp / kGroups;
      look_up(index < shape_.batch ? task + index * warps : end, end);
      take_batch(near_panel + blockIdx.y);
      int turn = 0;
      if (fresh_thread_index() % kWarp == 0) turn = atomicAdd(&handed_out, 1);
      turn = __shfl_sync(kAllLanes, turn, 0);
      task = first + (turn / warps + 1) * warps * shape_.batch + turn % warps;
    }
  }

 private:
  static constexpr int N = kVector<T>;
  static constexpr int kInFlight = kLines == 1 ? 8 : 4;  // entries
  using Sums = Total<T, N, Op>;

  __device__ static int member() { return fresh_thread_index() % kGroup; }
  __device__ static int group() { return fresh_thread_index() % kWarp / kGroup; }

  __device__ int4 task_at(int task) const {
    return load_global<int4>(p_.plan.tasks + 4 * int64_t{task});
  }

  // Each lane looks up what one group does in one of the tasks.
  __device__ void look_up(int number, int end) const {
    const int lane = fresh_thread_index() % kWarp;
    const int slot = lane % kGroups;
    const int4 task = number < end ? task_at(number) : int4{-1, -1, -1, -1};
    const bool is_piece = task.y < -1;
    int row = is_piece || slot == 0 ? task.x : slot == 1 ? task.y : slot == 2 ? task.z : task.w;
    if (row < 0 || row >= p_.rows) row = -1;
    Matrix<T> a(p_, 0);
    const Span span = row < 0 ? Span{} : a.span(row);
    Walk walk{static_cast<int>(span.begin), static_cast<int>(span.length())};
    if (is_piece) {
      const int step = ((walk.left - 1) / max(task.z, 1) + kWarp) & -kWarp;
      const int before = static_cast<int>(min(int64_t{step} * (-2 - task.y), span.length()));
      walk = {walk.at + before + slot * kGroup, min(walk.left - before, step) - slot * kGroup};
    }
    __syncwarp();
    if (lane < shape_.batch * kGroups) {
      slots_[lane] = {walk, row, number >= end ? kNoTask : is_piece ? number : kFourRows};
    }
    if (lane < kGroups) slots_[shape_.batch * kGroups + lane] = {{}, -1, kNoTask};
    __syncwarp();
    a.report();
  }

  // A lane without an entry reads the matrix's first. No load here or in `multiply` has a
  // predicate, as the compiler would then wait for each by itself.
  __device__ Fetched<T, int32_t> fetch(Walk walk, int member) const {
    const unsigned at = member < walk.left ? walk.at + member : 0;
    return {load_streaming<int32_t>(static_cast<const int32_t*>(p_.col.data) + at),
            load_streaming<Word<sizeof(T)>>(static_cast<const T*>(p_.values.data) + at)};
  }

  // Multiplies kCount entries of a group's round from the kFirst. The round has `count`.
  template <int kFirst, int kCount>
  __device__ void multiply(Sums (&sums)[kLines], const char* b, Eight<T> own, int count) const {
    Pack<T, N> gathered[kCount][kLines];
    const int b_row_bytes = pinned(shape_.b_row_bytes);
    const char* none = pinned(zeros);
    const auto columns = *reinterpret_cast<const Pack<uint32_t, kCount>*>(own.columns + kFirst);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const char* row;  // the compiler would put `offset` under a branch
      asm("mad.wide.u32 %0, %1, %2, %3;"
          : "=l"(row)
          : "r"(columns.at[i]), "r"(b_row_bytes), "l"(kFirst + i < count ? b : none));
#pragma unroll
      for (int line = 0; line < kLines; ++line) {
        gathered[i][line] = load_global<Pack<T, N>>(row + line * kLineBytes);
      }
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      using Four = Pack<Accumulator<T>, 4>;
      const Four weights = reinterpret_cast<const Four*>(own.weights + kFirst)[i / 4];
#pragma unroll
      for (int line = 0; line < kLines; ++line) {
        Sums more = sums[line];
        more.accumulate(weights.at[i % 4], gathered[i][line]);
        if (std::is_same_v<Op, Sum> || kFirst + i < count) sums[line] = more;
      }
    }
  }

  __device__ void multiply_round(Sums (&sums)[kLines], const char* b, Eight<T> own,
                                 int count) const {
    constexpr int kHalf = kGroup / 2;
    const bool is_long = __any_sync(kAllLanes, count > kHalf);
    if (kInFlight == kGroup && is_long) return multiply<0, kInFlight>(sums, b, own, count);
    multiply<0, kHalf>(sums, b, own, count);
    if (kInFlight < kGroup && is_long) multiply<kHalf, kHalf>(sums, b, own, count);
  }

  // Each round's entries are loaded during the round before, from one task to the next too.
  __device__ void take_batch(int panel) const {
    const int vector = pinned(panel * kGroup * kLines + member());
    const int own_member = vector & (kGroup - 1);
    // Lanes past the last column read the panel's first, and store nothing.
    const char* b = pinned(reinterpret_cast<const char*>(
        static_cast<const T*>(p_.b.data) + blockIdx.z * p_.b.batch_stride +
        (vector < shape_.vectors ? vector : vector - own_member) * N));
    Matrix<T> a(p_, 0);
    const Slot* slot = pinned_shared(slots_ + group());
    const int leader = pinned(group() * kGroup);
    const Eight<T> own{round_.columns + leader, round_.weights + leader};
    Walk walk = slot->walk;
    Fetched<T, int32_t> next = fetch(walk, own_member);
#pragma unroll 1
    for (; slot->task != kNoTask; slot += kGroups) {
      const int stride = slot->task >= 0 ? kWarp : kGroup;
      Sums sums[kLines];
#pragma unroll
      for (Sums& each : sums) each = Sums::identity();
#pragma unroll 1
      for (bool goes_on = true; goes_on;) {
        const int count = walk.left;
        const auto [column, weight] = a.template entry<Op>(next);
        __syncwarp();
        own.columns[own_member] = own_member < count ? static_cast<uint32_t>(column) : 0;
        own.weights[own_member] = own_member < count ? weight : 0;
        __syncwarp();
        goes_on = __any_sync(kAllLanes, count > stride);
        walk = goes_on ? Walk{walk.at + stride, count - stride} : slot[kGroups].walk;
        next = fetch(walk, own_member);
        multiply_round(sums, b, own, count);
      }
#pragma unroll
      for (int line = 0; line < kLines; ++line) {
        store(*slot, pinned(vector) + line * kGroup, sums[line]);
      }
    }
    a.report();
  }

  __device__ void store(const Slot slot, int vector, Sums sums) const {
    int4 task{};
    if (slot.task >= 0) {
      task = task_at(slot.task);
      sums.combine_team(kGroup, kWarp);
      if (group() != 0) return;
    }
    if (slot.row < 0 || vector >= shape_.vectors) return;
    // The first piece of a row has an entry, unless the row is empty.
    if (slot.walk.left == 0 && task.y >= -2) sums = Sums::zero();
    if (task.z > 1) return store_piece(task, vector, sums);
    if (std::is_same_v<Op, Sum> && p_.stores_plainly) {
      auto* first =
          reinterpret_cast<char*>(Epilogue<T, N, true>(p_, blockIdx.z, vector * N).first_row());
      return store_streaming(offset(first, slot.row, shape_.out_row_bytes), sums.rounded());
    }
    Epilogue<T, N>(p_, blockIdx.z, vector * N).store(slot.row, sums, slot.walk.left);
  }

  // Leaves the total for the join kernel, to which each piece is a chunk; see partials.h.
  __device__ void store_piece(int4 task, int vector, const Sums& sums) const {
    if (static_cast<uint32_t>(task.w) >= partials_.chunks) return;
    const int number = -2 - task.y;
    const bool is_last = number == task.z - 1;
    if (vector == 0) {
      partials_.split_rows[blockIdx.z * partials_.chunks + task.w] = {is_last ? task.x : -1,
                                                                      int64_t{task.w} - number};
    }
    (is_last ? partials_.head<Sums>(blockIdx.z, task.w)
             : partials_.tail<Sums>(blockIdx.z, task.w))[vector] = sums;
  }

  const Problem& p_;
  const Shape& shape_;
  const Partials& partials_;
  Round<T>& round_;
  Slot* slots_;
};

template <typename T, typename Op, int kLines>
__global__ void __maxnreg__(planned_registers(kLines))
    planned_kernel(const __grid_constant__ Problem p, const __grid_constant__ Shape shape,
                   const __grid_constant__ Partials partials,
                   const __grid_constant__ Warming warming) {
  extern __shared__ __align__(16) char shared[];
  __shared__ int handed_out;
  if (threadIdx.x == 0) handed_out = 0;
  if (threadIdx.x == blockDim.x - 1 && blockIdx.y == 0) warming.start(blockIdx.x);
  __syncthreads();
  await_previous_kernel();
  admit_next_kernel();
  char* own = shared + threadIdx.x / kWarp * warp_bytes<T>(shape.batch);
  Warp<T, Op, kLines>(p, shape, partials, own).run(handed_out);
}

}  // namespace

void launch_planned(const Problem& p, const Choice& choice, const Gpu& gpu,
                    const Partials& partials, cudaStream_t stream) {
  const PlannedShape& planned = choice.planned;
  const int64_t bytes = element_bytes(p.dtype);
  const int64_t panels = ceil_div(partials.vectors, choice.across);
  const int64_t near_panels = planned.streams ? panels : 1;
  const Shape shape{
      Divisor(near_panels),
      static_cast<uint64_t>(ceil_div(int64_t{p.plan.share_count} << 32, planned.runs)),
      planned.batch,
      static_cast<int>(partials.vectors),
      static_cast<int>(p.b.row_stride * bytes),
      static_cast<int>(p.out_row_stride * bytes)};
  const dim3 grid(planned.runs * near_panels, panels / near_panels, p.batch);
  const int resident = planned_blocks(choice);
  const Warming warming = warming_of(p, std::min<int64_t>(grid.x, resident * gpu.multiprocessors));
  dispatch_total(p.dtype, choice.vector, p.reduce,
                 [&]<typename T, int N, typename Op>(Type<Total<T, N, Op>>) {
                   const auto start = [&]<int kLines>() {
                     const int shared = choice.threads / kWarp * warp_bytes<T>(planned.batch);
                     prefer_l1<planned_kernel<T, Op, kLines>>(resident, shared, gpu);
                     launch("the planned kernel", planned_kernel<T, Op, kLines>,
                            {grid, choice.threads, shared}, stream, p, shape, partials, warming);
                   };
                   if constexpr (std::is_same_v<Op, Sum>) {
                     if (choice.across == 2 * kGroup) return start.template operator()<2>();
                     if (choice.across == 4 * kGroup) return start.template operator()<4>();
                   }
                   start.template operator()<1>();
                 });
}

}  // namespace spmm::csr
