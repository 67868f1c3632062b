"""Running an iterator on a thread, a bounded distance ahead of its consumer."""

import threading
from collections.abc import Generator, Iterator
from itertools import islice
from queue import Empty, Queue
from typing import TypeVar

Item = TypeVar("Item")

MAX_LIVE_BATCHES = 4  # one being produced, two queued and one being consumed


def prefetch(items: Iterator[Item], batch_size: int) -> Generator[Item, None, None]:
    """Yield `items`, which a thread produces `batch_size` at a time to limit context switches.

    The thread's exception is raised here. Closing this generator joins the thread.
    """
    queue: Queue[list[Item] | BaseException] = Queue(MAX_LIVE_BATCHES - 2)
    stop_event = threading.Event()

    def produce_batches() -> None:
        try:
            while not stop_event.is_set():
                batch = list(islice(items, batch_size))
                queue.put(batch)
                if not batch:
                    return
        except BaseException as error:
            queue.put(error)

    thread = threading.Thread(target=produce_batches, name="fgbr-prefetch", daemon=True)
    thread.start()
    try:
        while batch := queue.get():
            if isinstance(batch, BaseException):
                raise batch
            yield from batch
    finally:
        stop_event.set()
        try:
            while True:
                queue.get_nowait()  # unblocks the producer, which may put one more batch
        except Empty:
            if thread is not threading.current_thread():  # garbage collection runs on any thread
                thread.join()
