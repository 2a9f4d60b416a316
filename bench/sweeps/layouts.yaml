# docs/performance.md: PyTorch's other sparse layouts, and a dense matrix times a prepared one.
- {op: coo_mm, matrix: real, width: [1, 32, 256], eager: true}
- {op: times_prepared, matrix: real, width: [1, 64], eager: true}
- {op: csc_mm, matrix: [real/cora, real/rajat01, rmat16], width: 32, eager: true}
- &blocks
  op: bsr_mm
  size: 4096
  sparsity: 0.9
  block: [16, 32, 64]
  dtype: float16
  width: [256, 4096]
# PyTorch's own product in half precision would first compile a Triton kernel for each case.
- {<<: *blocks, dtype: float32, peers: [dense, torch]}
