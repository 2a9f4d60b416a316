# docs/performance.md: matrices that go to the tensor cores.
- op: [csr_mm, prepared]
  matrix: [real/dlmc-rn50-conv-80, real/dlmc-transformer-ffn-90, real/dlmc-transformer-embed-95]
  width: 256
  dtype: float16
  peers: [cusparse, dense]
- {op: csr_mm, matrix: uniform4096x1365, width: [256, 4096], dtype: [float16, float32], peers: dense}
# Its rows are out of order, so each is repaired.
- {op: csr_mm, matrix: drawn2048x200, width: 256, dtype: float16, peers: [cusparse, dense], kernels: staged}
