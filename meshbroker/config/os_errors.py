"""What the system refused, in words. It is here because every layer that does I/O may import this one."""

import os
import ssl


def in_words(error: BaseException) -> str:
    """In lower case, to follow a colon, and without the number, path or address."""
    cause = error.__cause__
    if isinstance(cause, ExceptionGroup):  # trio tried several addresses
        cause = cause.exceptions[0]
    if isinstance(cause, OSError):
        return in_words(cause)
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    # The numbers of TLS errors are OpenSSL's, and those of failed look-ups are negative.
    if isinstance(error, OSError) and not isinstance(error, ssl.SSLError) and (error.errno or 0) > 0:
        text = os.strerror(error.errno or 0)
    return text[:1].lower() + text[1:] if text[1:2].islower() else text
