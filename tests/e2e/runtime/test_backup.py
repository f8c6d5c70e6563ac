"""Backups of a running node."""

import shutil
import stat
import threading
from contextlib import closing

import pytest
import trio

from meshbroker.store.interface import BackupError, Batch, Changes, Job
from meshbroker.store.sqlite import FILE_NAME, SqliteStore
from meshbroker.testing import Node
from tests.e2e.runtime.helpers import drain, guest, publish
from tests.support.clients import batch
from tests.support.polling import running_store_thread
from tests.support.waiting import TIMEOUT_S, wait_until


def test_a_backup_under_load_restores_all_that_was_confirmed_before_it(start, channel_as, tmp_path):
    node = start(Node())
    channel = guest(channel_as, node)
    for queue in ("ballast", "jobs"):
        channel.queue_declare(queue, durable=True)
    ballast = [bytes([number]) * (1 << 20) for number in range(12)]
    publish(channel, "ballast", *ballast)
    sent, confirmed, enough = batch("job", 99_999), [], threading.Event()

    def keep_publishing():
        while not enough.is_set():
            publish(channel, "jobs", sent[len(confirmed)])
            confirmed.append(True)

    publisher = threading.Thread(target=keep_publishing)
    publisher.start()
    try:
        before = wait_until(lambda: len(confirmed), "a confirm")
        node.backup(tmp_path / "copy")
    finally:
        enough.set()
        publisher.join()
    assert [path.name for path in tmp_path.iterdir()] == ["copy"]
    assert stat.S_IMODE((tmp_path / "copy").stat().st_mode) == 0o600

    restored = Node()
    restored.data_dir.mkdir()
    shutil.copy(tmp_path / "copy", restored.data_dir / FILE_NAME)
    channel = guest(channel_as, start(restored))
    jobs = drain(channel, "jobs")
    assert len(jobs) >= before and jobs == sent[: len(jobs)]
    assert drain(channel, "ballast") == ballast


def test_a_backup_that_cannot_be_written_says_why_and_harms_nothing(start, channel_as, tmp_path):
    node = start(Node(config={"queues": [{"name": "jobs"}]}))
    (tmp_path / "folder").mkdir()
    (payloads := node.data_dir / f"{FILE_NAME}-payloads-1").touch()
    for path, reason in [
        (tmp_path / "missing" / "copy", "no such file"),
        (tmp_path / "folder", "is a directory"),
        (node.data_dir / FILE_NAME, "the store itself"),
        (payloads, "the store itself"),
    ]:
        with pytest.raises(BackupError, match=reason):
            node.backup(path)
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]
    publish(guest(channel_as, node), "jobs", b"confirmed")


class GatedStore(SqliteStore):
    """Its copy stands still after the first step, until it is let go."""

    def __init__(self, folder):
        super().__init__(folder)
        self.commit(Changes(batches=[Batch(page, 0, 0, [bytes(1 << 20)]) for page in range(4)]))
        self.copying, self.go_on = threading.Event(), threading.Event()
        self.events = []

    def commit(self, changes):
        super().commit(changes)
        getattr(self, "events", []).append("commit")

    def backup(self, path, between_steps):
        def step():
            self.copying.set()
            assert self.go_on.wait(TIMEOUT_S)
            between_steps()
            self.events.append("step")

        super().backup(path, step)


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_commit_does_not_wait_for_a_whole_copy_even_one_that_is_cancelled(tmp_path, cancelled):
    async def main(store):
        results, receiver = trio.open_memory_channel(1)
        async with running_store_thread(store, results.send_nowait) as thread:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(thread.backup, tmp_path / "copy")
                await trio.to_thread.run_sync(store.copying.wait, TIMEOUT_S)
                thread.submit(Job(Changes({b"key": b"value"}), []))
                if cancelled:
                    nursery.cancel_scope.cancel()
                else:
                    store.go_on.set()
            store.go_on.set()
            assert (await receiver.receive()).refusal is None

    with closing(GatedStore(tmp_path / "data")) as store:
        trio.run(main, store)
    assert store.events[0] == "commit"
    assert (store.events.count("step") == 0) if cancelled else (store.events.count("step") >= 4)
    assert (tmp_path / "copy").exists() != cancelled
