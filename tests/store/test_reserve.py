from concurrent.futures import ThreadPoolExecutor

from meshbroker.store.reserve import FILE_NAME, owed_bytes


def test_what_is_owed_can_be_asked_while_the_stores_thread_removes_the_reserve(tmp_path):
    store, reserve = tmp_path / "store", tmp_path / FILE_NAME
    with store.open("wb") as file:
        file.truncate(8 << 20)

    def come_and_go():
        for _ in range(5000):
            reserve.touch()
            reserve.unlink()

    with ThreadPoolExecutor(1) as thread:
        churn = thread.submit(come_and_go)
        while not churn.done():
            assert owed_bytes(store) == 8 << 20
        churn.result()
