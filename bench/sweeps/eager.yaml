# docs/performance.md: the wall time of eager calls.
- {op: csr_mm, matrix: [real/cora, real/rajat01], width: 32, eager: true, peers: torch}
