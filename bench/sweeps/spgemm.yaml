# docs/spgemm.md: A times A, with its peak memory and the times of spgemm_values and of a mask.
- {op: spgemm, matrix: [real, uniform4096x40, stencil64, rmat16], extras: true}
