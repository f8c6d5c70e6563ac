"""What can be wrong with a configuration."""


class ConfigError(Exception):
    """A mistake that the user can mend. Its text is the whole message: the file, the key and the mend."""


class BadValue(ValueError):
    """A value that a setting cannot take. The loader adds the file and the path to the key.

    `problem` completes a sentence that starts with the key, and never quotes a value that may be a secret.
    `key` is relative to the table being built, and empty when the value itself is at fault.
    `other` is a second key that `problem` mentions, which may be in another file.
    """

    def __init__(self, problem: str, *, key: str = "", other: str = "") -> None:
        super().__init__(f"{key} {problem}".lstrip())
        self.problem = problem
        self.key = key
        self.other = other
