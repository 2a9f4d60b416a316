# docs/performance.md: the real suite on the CPU. Run it with --device cpu.
- {op: csr_mm, group: real, matrix: real, width: [32, 256], peers: torch}
- {op: csr_mm, group: vector, matrix: real, width: 1, peers: torch}
