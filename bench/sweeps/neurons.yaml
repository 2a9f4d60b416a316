# docs/neurons.md: the neurons.
- {op: lif, size: 4096, width: 256, synapse: [false, true]}
- {op: recurrent_lif, size: 4096, width: [1, 32]}
- {op: recurrent_lif, matrix: real/drosophila-larva, width: [1, 32]}
