# docs/files.md: the time and the peak memory of load.
- {op: load, file: [shuffled.mtx, sorted.mtx, symmetric.mtx, csr.npz, edges.txt]}
