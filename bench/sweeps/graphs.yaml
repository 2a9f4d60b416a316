# docs/performance.md: large generated graphs, with and without a plan.
- op: prepared
  matrix: [communities200000x250in2000, communities2000000x40in500, spatial1400000x30, rmat20, stencil100]
  width: 128
  peers: cusparse
  extras: true
- {op: csr_mm, matrix: [communities200000x250in2000, communities2000000x40in500, spatial1400000x30], width: 128, peers: cusparse}
