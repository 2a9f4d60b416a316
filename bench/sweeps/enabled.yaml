# docs/enable.md: the wall time of torch.sparse.mm under enable(), beside the same call without it.
- {op: enabled_mm, matrix: real, width: 64, group: csr}
- {op: enabled_mm, matrix: [real/cora, real/rajat01, real/github], format: [coo, csc], group: others}
