# docs/performance.md: SparseLinear over nn.Linear.
- op: linear
  size: 4096
  pattern: random
  bias: true
  extras: true
  sparsity: [0.99, 0.9, 0.7, 0.5]
  dtype: [float32, float16]
  width: [1, 4, 16, 32, 64, 256, 512, 2048]
