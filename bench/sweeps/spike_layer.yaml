# docs/spikes.md: a calibrated SpikeLinear over nn.Linear.
- op: spike_linear
  size: 4096
  bias: true
  sparsity: [0.995, 0.99, 0.95, 0.85, 0.5]
  dtype: [float32, bfloat16]
  width: [1, 2, 4, 8, 16, 64, 256, 4096]
