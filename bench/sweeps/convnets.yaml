# docs/spikes.md: SpikingJelly's convolutional models. `--peers spikingjelly compiled` takes minutes.
- {op: convnet, model: dvs_gesture, size: 128, steps: 16, width: 8, dtype: tf32}
- {op: convnet, model: sew_resnet18, size: 224, width: 32, dtype: tf32}
- {op: convnet, model: spikformer_block, size: 14, width: 32, dtype: tf32}
