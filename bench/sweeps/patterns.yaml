# docs/performance.md: SparseLinear with structured zeros.
- {op: linear, size: 4096, bias: true, pattern: blocks, sparsity: 0.9, dtype: [float32, float16], width: [16, 256, 2048]}
- {op: linear, size: 4096, bias: true, pattern: "2:4", sparsity: 0.5, dtype: float16, width: [1, 16, 32, 64]}
