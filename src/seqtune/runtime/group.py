"""The processes that share a job. A lone process is a group of one, for which every call here is free."""

import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from seqtune.errors import LostProcess, TrainingError, UserError

T = TypeVar("T")

STORE_FILE = "SEQTUNE_STORE_FILE"
_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Group:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1

    @property
    def leads(self) -> bool:
        """The leader alone writes files and talks to the user."""
        return self.rank == 0

    def total(self, numbers: Sequence[float]) -> list[float]:
        return self._reduce(numbers, "SUM")

    def most(self, numbers: Sequence[float]) -> list[float]:
        return self._reduce(numbers, "MAX")

    def add_up(self, tensor: Any) -> None:
        """In place, and on the tensor's own device."""
        if self.size > 1:
            import torch.distributed as dist

            dist.all_reduce(tensor)

    def gather(self, value: T) -> list[T]:
        """Every process's value, by rank."""
        if self.size == 1:
            return [value]
        import torch.distributed as dist

        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def lead(self, work: Callable[[], T]) -> T:
        """Have the leader do `work`. Every process gets its result, or its error."""
        return self.each(work if self.leads else lambda: None)[0]  # type: ignore[return-value]

    def each(self, work: Callable[[], T]) -> list[T]:
        """Have every process do `work`. If one fails in a way that has a message, all fail with it."""
        if self.size == 1:
            return [work()]
        try:
            outcome = (work(), None)
        except (UserError, TrainingError, OSError) as error:
            outcome = (None, error)  # type: ignore[assignment]
        outcomes = self.gather(outcome)
        for _, failure in outcomes:
            if failure is not None:
                raise failure
        return [value for value, _ in outcomes]

    def _reduce(self, numbers: Sequence[float], operation: str) -> list[float]:
        """On the CPU, so that no GPU is waited for."""
        if self.size == 1:
            return list(numbers)
        import torch
        import torch.distributed as dist

        tensor = torch.tensor(numbers, dtype=torch.float64)
        dist.all_reduce(tensor, getattr(dist.ReduceOp, operation))
        return tensor.tolist()


ALONE = Group()


def is_launched() -> bool:
    """Whether torchrun, or seqtune's own launcher, started this process as one of a job's."""
    return {"RANK", "WORLD_SIZE"} <= os.environ.keys() and bool({STORE_FILE, "MASTER_ADDR"} & os.environ.keys())


@contextmanager
def joined(device: str, timeout: float) -> Iterator[Group]:
    """Join the job that this process was launched in, if any."""
    if not is_launched():
        yield ALONE
        return
    # What torch would log about a lost peer or DDP's settings is said here once, or is no news.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    import torch
    import torch.distributed as dist

    from seqtune.runtime.device import choose_device

    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    group = Group(rank, size, int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    chosen = choose_device(device, group)
    if chosen.type == "cuda" and chosen.index is not None:  # a group of one keeps the current GPU
        torch.cuda.set_device(chosen)
    try:
        backend = "cpu:gloo,cuda:nccl" if chosen.type == "cuda" else "gloo"
        limit = timedelta(seconds=timeout)
        dist.init_process_group(backend, store=_store(group, limit), rank=rank, world_size=size, timeout=limit)
        yield group
    except RuntimeError as error:
        if isinstance(error, TrainingError) or not (isinstance(error, dist.DistError) or _is_gloos(error)):
            raise
        waited = "timed out" in str(error).lower() or "timeout" in str(error).lower()
        what = f"timed out after {timeout:g} s waiting for" if waited else "lost its connection to"
        raise LostProcess(
            f"Process {rank} of {size} {what} another. A host or the network may be down.\n"
            "Run the same command again to go on from the last checkpoint. runtime.timeout sets the wait."
        ) from error
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()


def _is_gloos(error: RuntimeError) -> bool:
    """Gloo's errors have no class of their own. All name its source file but one.

    That one is what the other exchanges under way get when one of them times out, and DDP has several under way.
    """
    return "gloo" in str(error) or "timeout caused pair closure" in str(error)


def _store(group: Group, limit: timedelta) -> Any:
    from torch._C._distributed_c10d import FileStore, PrefixStore
    from torch.distributed.rendezvous import rendezvous

    if path := os.environ.get(STORE_FILE):
        return FileStore(path, group.size)
    store, _, _ = next(rendezvous("env://", group.rank, group.size, timeout=limit))
    store.set_timeout(limit)
    return PrefixStore(_agree_on_prefix(store, group, limit.total_seconds()), store)


def _agree_on_prefix(store: Any, group: Group, seconds: float) -> str:
    """torchrun keeps its store, and the addresses of dead workers in it, over a restart.

    Its hosts count restarts apart, so the count cannot tell one attempt's keys from another's. A fresh word can.
    """
    word = uuid.uuid4().hex
    if not group.leads:
        store.set(f"seqtune/hello/{group.rank}", word)
        prefix: str = store.get(f"seqtune/welcome/{word}").decode()
        store.set(f"seqtune/{prefix}/{group.rank}", "here")
        return prefix
    waiting, deadline = set(range(1, group.size)), time.monotonic() + seconds
    while waiting := {rank for rank in waiting if not store.check([f"seqtune/{word}/{rank}"])}:
        if time.monotonic() > deadline:
            raise LostProcess(f"Timed out after {seconds:g} s waiting for process {min(waiting)} to join the job.")
        for rank in waiting:
            if store.check([f"seqtune/hello/{rank}"]):
                store.set(f"seqtune/welcome/{store.get(f'seqtune/hello/{rank}').decode()}", word)
        time.sleep(_POLL_SECONDS)
    return word
