"""The benchmark: `python -m bench --help`."""

import warnings

# PyTorch prints these on the first use of any CSR tensor.
warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
warnings.filterwarnings("ignore", "Sparse invariant checks are implicitly disabled")
