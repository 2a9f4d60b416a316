# docs/performance.md: the real suite times a vector.
- {op: csr_mm, group: stateless, matrix: real, width: 1, peers: [torch, cusparse]}
- {op: prepared, group: prepared, matrix: real, width: 1, peers: [torch, cusparse]}
