"""Compares our times in two runs."""

from collections.abc import Iterator
from pathlib import Path

from . import records


def regressions(old_path: Path, new_path: Path, tolerance: float) -> Iterator[str]:
    """The cases of both files that now fail, or whose spread lies wholly above the old one."""
    (old_device, old), (new_device, new) = records.read(old_path), records.read(new_path)
    if old_device != new_device:
        raise ValueError(f"times on {old_device} and on {new_device} cannot be compared")
    before = {(r.op, r.case, r.algorithm): r for r in old if r.role != "peer" and not r.error}
    pairs = [(before[key], r) for r in new if (key := (r.op, r.case, r.algorithm)) in before]
    if not pairs:
        raise ValueError(f"{old_path} and {new_path} have no case in common")
    print(f"{len(pairs)} of the {len(before)} times in {old_path} were measured again.")
    for was, now in pairs:
        name = f"{now.op} {now.case} ({now.algorithm})"
        if now.error:
            yield f"{name} fails: {now.error}"
        elif now.low > was.high * (1 + tolerance):
            yield f"{name}: {was.median:.1f} -> {now.median:.1f} us"
