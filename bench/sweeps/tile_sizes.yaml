# docs/tiles.md: each kernel against the size.
- &cube {op: tile_mm, size: 1024, width: 1024, sparsity: 0.9, dtype: [tf32, bfloat16], tile: 32, seed: 1, kernels: [pipelined, cp_async, basic]}
- {<<: *cube, size: 2048, width: 2048}
- {<<: *cube, size: 4096, width: 4096}
- {<<: *cube, size: 8192, width: 8192}
