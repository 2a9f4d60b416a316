# docs/performance.md: pruned language models.
- {op: llama_block, size: 4096, dtype: bfloat16, sparsity: [0.5, 0.7, 0.9], width: [1, 16, 32, 64, 128, 256, 512, 2048]}
- {op: llama_block, size: 4096, dtype: bfloat16, sparsity: 0.5, pattern: "2:4", width: [1, 16, 32, 64, 128, 256, 512, 2048]}
- {op: llama_decode, size: 4096, dtype: bfloat16, sparsity: [0.5, 0.7, 0.9], width: [1, 16]}
- {op: llama_decode, size: 4096, dtype: bfloat16, sparsity: 0.5, pattern: "2:4", width: [1, 16]}
