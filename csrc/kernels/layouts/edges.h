// The passes that turn a graph's edges into CSR arrays and their weights, as jobs in the sense of
// jobs.h. Row i holds the edges into node i, in the order in which they were given.
#pragma once

#include <cmath>

#include "kernels/layouts/jobs.h"

namespace spmm::layouts {

// The given edges, and after them an added loop (i, i) for each of the first `loops` nodes. An
// edge's number is its place in that list.
struct Edges {
  Indices sources;
  Indices targets;
  int64_t given;
  int64_t loops;

  SPMM_HOST_DEVICE int64_t count() const { return given + loops; }

  SPMM_HOST_DEVICE int64_t node(const Indices& end, int64_t edge) const {
    return edge < given ? index_at(end, edge) : edge - given;
  }
};

// Checks the edges, and writes the row and the number of each. If the given ones are sorted by
// target, the loops go between them, and nothing is left to sort.
//
// Removing the given loops would make the number of entries depend on the device's data. They can
// be parked instead, in one more row that the caller leaves out of its result.
struct ListEdges {
  Edges edges;
  int64_t rows;
  int64_t columns;
  bool is_sorted;
  bool parks_loops;  // only where the edges are not taken as sorted
  NewIndices row;
  NewIndices order;

  SPMM_HOST_DEVICE static const char* caller() { return "torch_spmm"; }
  SPMM_HOST_DEVICE int64_t tasks() const { return edges.count(); }

  SPMM_HOST_DEVICE Fault run(int64_t /*item*/, int64_t edge) const {
    const int64_t source = edges.node(edges.sources, edge);
    const int64_t target = edges.node(edges.targets, edge);
    if (source < 0 || source >= columns || target < 0 || target >= rows) {
      return "an index in edge_index is negative, or not below the number of nodes";
    }
    int64_t place = edge;
    if (is_sorted && edge >= edges.given) {
      place = first_at_least(edges.targets, 0, edges.given, target + 1) + target;
    } else if (is_sorted) {
      if (edge > 0 && index_at(edges.targets, edge - 1) > target) {
        return "an EdgeIndex that is marked as sorted is not";
      }
      place += target < edges.loops ? target : edges.loops;
    }
    row.set(0, place, parks_loops && edge < edges.given && source == target ? rows : target);
    order.set(0, place, edge);
    return nullptr;
  }
};

// The row pointers and the columns of the sorted edges.
struct CompressEdges {
  RowPointers pointers;
  Edges edges;
  Indices order;
  NewIndices col;

  SPMM_HOST_DEVICE int64_t tasks() const { return pointers.tasks(); }

  SPMM_HOST_DEVICE Fault run(int64_t item, int64_t task) const {
    if (task < edges.count()) col.set(0, task, edges.node(edges.sources, index_at(order, task)));
    return pointers.run(item, task);
  }
};

// A contiguous array of float32 or float64, or none.
struct Reals {
  void* data;
  bool is_float64;

  SPMM_HOST_DEVICE double at(int64_t position) const {
    return is_float64 ? static_cast<double*>(data)[position] : static_cast<float*>(data)[position];
  }

  SPMM_HOST_DEVICE void set(int64_t position, double value) const {
    if (is_float64) {
      static_cast<double*>(data)[position] = value;
    } else {
      static_cast<float*>(data)[position] = static_cast<float>(value);
    }
  }
};

// A weight for each entry. The given loops may get one of their own, such as a bias that masks
// them.
struct WeighEntries {
  Indices row;
  Indices col;
  Indices order;
  int64_t entries;
  int64_t given;
  Reals by_number;  // if it has no data, the next two stand in
  double edge;
  double added_loop;
  bool replaces_loops;
  double given_loop;
  Reals weights;

  SPMM_HOST_DEVICE int64_t tasks() const { return entries; }

  SPMM_HOST_DEVICE Fault run(int64_t /*item*/, int64_t entry) const {
    const int64_t number = index_at(order, entry);
    if (number < 0 || number >= entries) return "an edge's number is negative or too large";
    if (replaces_loops && number < given && index_at(row, entry) == index_at(col, entry)) {
      weights.set(entry, given_loop);
    } else if (by_number.data != nullptr) {
      weights.set(entry, by_number.at(number));
    } else {
      weights.set(entry, number < given ? edge : added_loop);
    }
    return nullptr;
  }
};

// The values of D^-1/2 A D^-1/2 from those of a square A, where a degree of zero scales by zero.
struct ScaleByDegree {
  Indices row;
  Indices col;
  int64_t entries;
  int64_t nodes;
  Reals weights;
  Reals degrees;
  Reals scaled;

  SPMM_HOST_DEVICE int64_t tasks() const { return entries; }

  SPMM_HOST_DEVICE double factor(int64_t node) const {
    const double degree = degrees.at(node);
    if (degree == 0) return 0;
    return degrees.is_float64 ? 1 / std::sqrt(degree) : 1 / std::sqrt(static_cast<float>(degree));
  }

  SPMM_HOST_DEVICE Fault run(int64_t /*item*/, int64_t entry) const {
    const int64_t target = index_at(row, entry);
    const int64_t source = index_at(col, entry);
    if (target < 0 || target >= nodes || source < 0 || source >= nodes) {
      return "a row or column index is negative or too large";
    }
    scaled.set(entry, factor(target) * weights.at(entry) * factor(source));
    return nullptr;
  }
};

}  // namespace spmm::layouts
