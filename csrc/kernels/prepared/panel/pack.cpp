// The panel layout on the host, a slice at a time; kernels/csr/panel_pack.cu has the same schedule.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "kernels/common/indices.h"
#include "kernels/prepared/panel/view.h"

namespace spmm::prepared {
namespace {

using csr::kSliceRows;

// For each lane, its row's entries by phase, and in stored order within each.
using Lanes = std::array<std::vector<int64_t>, kSliceRows>;

int phase_of(const csr::Problem& p, const csr::PanelShape& shape, int64_t entry) {
  return static_cast<int>(index_at(p.col, 0, entry) / shape.phase_rows);
}

// Gives the lanes their rows, the longest first, and writes that order.
Lanes deal_rows(const csr::Problem& p, const csr::PanelShape& shape, int64_t slice,
                uint8_t* order) {
  const auto start = [&](int row) {
    return index_at(p.crow, 0, std::min(slice * kSliceRows + row, p.rows));
  };
  const auto length = [&](int row) { return start(row + 1) - start(row); };
  std::iota(order, order + kSliceRows, 0);
  std::stable_sort(order, order + kSliceRows, [&](int x, int y) { return length(x) > length(y); });
  Lanes lanes;
  for (int lane = 0; lane < kSliceRows; ++lane) {
    std::vector<int64_t>& entries = lanes.at(lane);
    entries.resize(length(order[lane]));
    std::iota(entries.begin(), entries.end(), start(order[lane]));
    std::stable_sort(entries.begin(), entries.end(), [&](int64_t x, int64_t y) {
      return phase_of(p, shape, x) < phase_of(p, shape, y);
    });
  }
  return lanes;
}

// An entry is its row of b, as wide as the value but at most 32 bits, and then the value.
void write_entry(char* slot, int bytes, uint32_t b_row, const void* value) {
  std::memcpy(slot, &b_row, std::min(bytes, 4));
  if (value != nullptr) std::memcpy(slot + bytes, value, bytes);
}

void pack_slice(const csr::Problem& p, const csr::PanelShape& shape, int64_t slice, int32_t* table,
                char* steps) {
  const int bytes = element_bytes(p.dtype);
  const int per_step = csr::panel_step_entries(bytes);
  const Lanes lanes = deal_rows(p, shape, slice, reinterpret_cast<uint8_t*>(table));
  int32_t* step_counts = table + kSliceRows / 4;
  const auto slot = [&](int64_t place, int lane) {
    return steps +
           ((place / per_step * kSliceRows + lane) * per_step + place % per_step) * 2 * bytes;
  };
  const auto entries_before = [&](int lane, int phase) {
    const std::vector<int64_t>& entries = lanes.at(lane);
    const auto is_before = [&](int64_t entry) { return phase_of(p, shape, entry) < phase; };
    return std::partition_point(entries.begin(), entries.end(), is_before) - entries.begin();
  };

  std::array<int64_t, kSliceRows> done{};
  int64_t first_step = 0;
  // One step of gaps follows the last phase, as the kernel reads ahead.
  for (int phase = 0; phase <= shape.phases; ++phase) {
    int64_t due = phase == shape.phases ? 1 : 0;
    for (int lane = 0; lane < kSliceRows; ++lane) {
      due = std::max(due, entries_before(lane, phase + 1) - done.at(lane));
    }
    const int64_t count = ceil_div(due, per_step);
    if (first_step + count > shape.capacity + (phase == shape.phases ? 1 : 0)) {
      step_counts[0] = -1;
      return;
    }
    if (phase < shape.phases) step_counts[phase] = static_cast<int32_t>(count);
    for (int lane = 0; lane < kSliceRows; ++lane) {
      const int64_t on_chip = entries_before(lane, phase + shape.window);
      for (int64_t place = first_step * per_step; place < (first_step + count) * per_step;
           ++place) {
        if (done.at(lane) == on_chip) {
          write_entry(slot(place, lane), bytes, ~0U, nullptr);
          continue;
        }
        const int64_t entry = lanes.at(lane)[done.at(lane)++];
        const int64_t b_row = index_at(p.col, 0, entry) - int64_t{phase} * shape.phase_rows;
        write_entry(slot(place, lane), bytes, static_cast<uint32_t>(b_row),
                    static_cast<const char*>(p.values.data) + entry * bytes);
      }
    }
    first_step += count;
  }
}

}  // namespace

void pack_panel_on_cpu(const csr::Problem& p, const csr::PanelShape& shape, int32_t* table,
                       void* steps) {
  const int64_t slice_bytes = shape.stored_steps() * csr::panel_step_bytes(p.dtype);
  for (int64_t slice = 0; slice < ceil_div(p.rows, kSliceRows); ++slice) {
    pack_slice(p, shape, slice, table + slice * shape.table_words(),
               static_cast<char*>(steps) + slice * slice_bytes);
  }
}

}  // namespace spmm::prepared
