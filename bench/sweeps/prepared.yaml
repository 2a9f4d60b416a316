# docs/performance.md: prepared matrices, and the time that preparing takes.
- {op: prepared, group: real, matrix: real, width: [32, 256], peers: cusparse, extras: true}
- {op: prepared, group: wide, matrix: uniform4096x40, width: 4096, dtype: [float32, float16], extras: true}
- {op: prepare, size: 4096, sparsity: [0.99, 0.9, 0.7], dtype: float16, assume_finite: true}
