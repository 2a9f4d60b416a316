# Every op against sparsity and size, for a GPU. `real` needs --matrices.
- {op: csr_mm, size: 4096, sparsity: [0.5, 0.8, 0.9, 0.97, 0.99, 0.999], dtype: [float32, float16], width: 256}
- {op: csr_mm, size: [512, 1024, 2048, 4096, 8192], sparsity: 0.99, width: 256}
- {op: linear, size: 4096, sparsity: [0.5, 0.7, 0.9, 0.97, 0.99], dtype: [float32, float16], width: 16}
- {op: tile_mm, size: 4096, sparsity: [0.5, 0.7, 0.9, 0.97], dtype: [tf32, bfloat16], width: 4096}
- {op: tile_mm, size: [1024, 2048, 4096, 8192], sparsity: 0.9, dtype: tf32, width: 4096}
- {op: spike_mm, size: 4096, sparsity: [0.5, 0.85, 0.95, 0.99], dtype: [float32, bfloat16], width: 16}
- {op: spike_mm, size: [1024, 2048, 4096, 8192], sparsity: 0.95, width: 16}
- {op: spgemm, size: 4096, sparsity: [0.97, 0.99, 0.997, 0.999]}
- {op: spgemm, size: [1024, 2048, 4096, 8192], sparsity: 0.99}
- {op: gemm, size: 4096, width: [1024, 4096]}
- {op: [csr_mm, prepared], matrix: real, width: [32, 256]}
- {op: csr_mm, matrix: [rmat20, stencil100], width: [1, 8, 32, 128]}
- {op: spgemm, matrix: [real, stencil64, rmat16]}
- {op: lif, size: 4096, width: [1, 256]}
- {op: recurrent_lif, size: 4096, width: [1, 32]}
- {op: recurrent_lif, matrix: [uniform3000x40, real/drosophila-larva], width: [1, 32]}
# SpikingJelly's multi-step mode compiles its kernels first, so it is left to networks.yaml.
- {op: network, size: 2312, sparsity: 0.994, width: 32, steps: 50, library: [snntorch, spikingjelly]}
- {op: network, matrix: real/nmnist-spikes, width: 32, library: snntorch, peers: eager}
