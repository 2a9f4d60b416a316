"""What the tests of the benchmark share."""

import scipy.io
import scipy.sparse
import torch

from bench.__main__ import main


def write_suite(folder):
    """Two small matrices that stand for the real suite."""
    matrix = scipy.sparse.random(60, 40, density=0.2, format="csr", random_state=0)
    scipy.sparse.save_npz(folder / "first.npz", matrix)
    scipy.io.mmwrite(folder / "second.mtx", matrix)
    return folder


def bench(*words):
    """On one thread: on a busy machine, threads that wait for each other make tiny calls slow."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        main([str(word) for word in words])
    finally:
        torch.set_num_threads(threads)
