# docs/performance.md: the geometric means, and the real, wide, large and vector suites.
- &real
  op: csr_mm
  group: real
  matrix: real
  width: [32, 256]
  dtype: [float32, float16, bfloat16, float64]
  peers: [torch, cusparse]
- {<<: *real, group: wide, matrix: uniform4096x40, width: 4096, column_major: [false, true]}
- {<<: *real, group: wide, matrix: drawn4096x40, width: 4096}
- {<<: *real, group: large, matrix: [rmat20, stencil100], width: [8, 32, 128]}
- {<<: *real, group: vector, matrix: [rmat20, stencil100], width: 1}
