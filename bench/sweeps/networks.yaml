# docs/spikes.md: whole networks on N-MNIST recordings.
- {op: network, matrix: real/nmnist-spikes, width: 32, library: [snntorch, spikingjelly, spikingjelly_multi_step]}
