# docs/performance.md: SparseLinear over nn.Linear on the CPU. Run it with --device cpu.
- op: linear
  size: [768, 4096]
  pattern: random
  bias: true
  sparsity: [0.88, 0.8, 0.7]
  width: [1, 2, 4, 16, 64, 512]
- {op: linear, size: 4096, pattern: random, bias: true, sparsity: [0.88, 0.8], dtype: bfloat16, width: [1, 2, 4, 16]}
