# docs/neurons.md: large sparse networks.
- {op: sparse_network, matrix: [drawn100000x100, drawn1000000x100, drawn3000x100]}
- {op: fly, size: 138639, events: [false, true]}
