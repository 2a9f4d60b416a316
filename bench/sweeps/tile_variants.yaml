# docs/tiles.md: a transposed operand, other tiles, gemm, and PyTorch's BSR product.
- &tiles {op: tile_mm, size: 4096, width: 4096, sparsity: 0.9, dtype: tf32, tile: [16, 64], seed: 1}
- {<<: *tiles, tile: 32, layout: nt, dtype: [tf32, bfloat16, float32]}
- {op: gemm, size: 4096, width: 4096, layout: [nn, nt, tn, tt], seed: 1}
- {<<: *tiles, tile: 32, dtype: bfloat16, peers: [dense, bsr]}
