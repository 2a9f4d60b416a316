# docs/tiles.md: against the share of zero tiles.
- {op: tile_mm, size: 4096, width: 4096, sparsity: [0.98, 0.9, 0.8, 0.7, 0.6, 0.5, 0], dtype: [tf32, bfloat16, float32], tile: 32, seed: 1}
