# A first look; small enough for a CPU.
- op: [csr_mm, spgemm, tile_mm, spike_mm]
  size: [256, 512]
  sparsity: [0.9, 0.99]
  width: 64
