"""A forked process for each run, so that it starts at once and can fail alone."""

import multiprocessing
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any


def in_forks[Job](work: Callable[[Job], Any], jobs: Iterable[Job], n_at_once: int) -> Iterator[tuple[Job, Any]]:
    """Each job with its result, as it ends. A job that raises prints its traceback; it and one that crashes give None."""
    context, waiting = multiprocessing.get_context("fork"), deque(jobs)
    running: dict[Connection, tuple[Job, Any]] = {}
    while waiting or running:
        while waiting and len(running) < n_at_once:
            job, (receiver, sender) = waiting.popleft(), context.Pipe(duplex=False)
            process = context.Process(target=lambda job, sender: sender.send(work(job)), args=(job, sender), daemon=True)
            process.start()
            sender.close()
            running[receiver] = job, process
        for receiver in wait(list(running)):
            job, process = running.pop(receiver)
            try:
                result = receiver.recv()
            except EOFError:
                result = None
            process.join()
            yield job, result
