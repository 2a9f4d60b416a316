# docs/performance.md: the real suite on the CPU. Run it with --device cpu.
- {op: csr_mm, matrix: real, width: [32, 256], peers: torch}
