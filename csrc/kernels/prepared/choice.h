// Which of a prepared matrix's layouts runs a product. Pure host code.
#pragma once

#include "kernels/csr/choice.h"

namespace spmm::prepared {

constexpr int kTileRows = 32;
constexpr int kTileColumns = 64;

enum class Path : uint8_t { kCsr, kPanel, kTiles, kDense };

constexpr std::array<std::string_view, 4> kPathNames{"csr", "panel", "tiles", "dense"};

// The layouts at hand, besides the CSR arrays.
struct Layouts {
  std::optional<csr::PanelShape> panel;
  bool tiles = false;
  bool dense = false;
  bool tf32 = false;  // PyTorch lets the dense product use it
};

// Whether the path can run the problem at all.
bool can_run(Path path, const csr::Problem& problem, const Layouts& layouts);

// The expected time in microseconds, on `gpu` or else on the CPU.
double expected_time(Path path, const csr::Problem& problem, const Layouts& layouts,
                     const std::optional<Gpu>& gpu);

Path choose(const csr::Problem& problem, const Layouts& layouts, const std::optional<Gpu>& gpu);

}  // namespace spmm::prepared
