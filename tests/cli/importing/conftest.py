import json
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

from meshbroker.cli.importing.convert import import_definitions


@pytest.fixture
def imported(tmp_path, capsys):
    """Imports a file, bytes or these lists, and returns the config and what was printed."""

    def imported(source=None, vhost=None, listen="127.0.0.1:5672", **lists):
        if not isinstance(source, Path):
            (tmp_path / "in.json").write_bytes(json.dumps(lists).encode() if source is None else source)
            source = tmp_path / "in.json"
        import_definitions(source, tmp_path / "node.toml", listen=listen, vhost=vhost)
        config = tomllib.loads((tmp_path / "node.toml").read_text(encoding="utf-8"))
        return SimpleNamespace(config=config, output=capsys.readouterr().out)

    return imported
