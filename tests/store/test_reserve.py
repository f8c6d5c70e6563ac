from pathlib import PosixPath

from meshbroker.store.reserve import FILE_NAME, owed_bytes


class Fleeting(PosixPath):
    """The reserve goes right after it is looked at, as the store's thread may make it."""

    def stat(self, **options):
        found = super().stat(**options)
        if self.name == FILE_NAME:
            self.unlink()
        return found


def test_what_is_owed_can_be_asked_while_the_reserve_is_removed(tmp_path):
    store = Fleeting(tmp_path / "store")
    store.write_bytes(bytes(8 << 20))
    (tmp_path / FILE_NAME).write_bytes(bytes(4 << 20))
    assert [owed_bytes(store), owed_bytes(store)] == [0, 8 << 20]
