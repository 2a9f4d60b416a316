"""A matrix that is too large for one device, split by rows over ``torch.distributed``."""

from ._shard import shard_rows
from ._sharded import ShardedMatrix

__all__ = ["ShardedMatrix", "shard_rows"]
