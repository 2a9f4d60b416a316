# docs/tiles.md: a calibrated TileSparseLinear over nn.Linear.
- {op: tile_linear, size: 4096, bias: true, sparsity: [0.98, 0.9, 0.7, 0.5, 0], dtype: [tf32, bfloat16, float32], width: [16, 256, 4096]}
