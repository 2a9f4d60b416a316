# docs/performance.md: where SparseLinear breaks even. linear.yaml has the shares in between.
- op: linear
  size: 4096
  pattern: random
  bias: true
  sparsity: [0.995, 0.98, 0.95, 0.8, 0.6]
  dtype: [float32, float16]
  width: [1, 16, 64, 256, 2048]
