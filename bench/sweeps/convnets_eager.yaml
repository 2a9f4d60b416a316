# docs/spikes.md: SpikingJelly's convolutional models by the wall clock, with no CUDA graph.
- {op: convnet, model: dvs_gesture, size: 128, steps: 16, width: [1, 8], dtype: tf32, eager: true}
- {op: convnet, model: sew_resnet18, size: 224, width: [1, 8, 32], dtype: tf32, eager: true}
- {op: convnet, model: spikformer_block, size: 14, width: [1, 32, 128], dtype: tf32, eager: true}
