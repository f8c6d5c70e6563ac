import pytest

from meshbroker.config.load import ConfigError, load


@pytest.fixture
def load_text(tmp_path):
    def load_text(text):
        path = tmp_path / "node.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(path)

    return load_text


@pytest.fixture
def refusal(tmp_path, load_text):
    """The message for a bad file, less the file's name, with which it must start."""

    def refusal(text):
        with pytest.raises(ConfigError) as caught:
            load_text(text)
        message, file = str(caught.value), str(tmp_path / "node.toml")
        assert message.startswith(file)
        assert message.isprintable()
        return message.removeprefix(file).lstrip(": ")

    return refusal
