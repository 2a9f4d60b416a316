# Shapes away from the usual ones, with each kernel forced beside the automatic choice.
- op: csr_mm
  matrix:
    - scattered500000x64x4 # very tall
    - scattered64x500000x20000 # very wide
    - scattered300000x3000x12
    - scattered1000x300000x900
    - banded200000x9
    - banded30000x101
    - blocks200000x8
    - blocks32768x64
  width: [1, 7, 47, 100, 602]
  kernels: &all [thread, vector, block, scan, stream, staged, panel]
- {op: csr_mm, matrix: "permuted:real", width: [1, 7, 47, 100, 602], kernels: *all}
