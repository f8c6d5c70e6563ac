"""The process that runs XQueries. It is run as a script, and imports nothing of ours.

A request is a line of JSON, [verb, argument, size], and then that many bytes. An answer is a line of JSON.
Before it come "(" when parsing starts and ")" when it ends, which tell the node what to blame for a death.
"""

import importlib
import json
import os
import re
import resource
import signal
import sys
from typing import Any, TextIO

QUERY_S = 1.0
PARSE_S = 10.0
MEMORY_BYTES = 512 << 20

_FEATURE = "http://saxon.sf.net/feature/"
_NO_DOCTYPE = "parserFeature?uri=http%3A//apache.org/xml/features/disallow-doctype-decl"
_STATIC = re.compile(r"(?m)^\s*((Static|Type|Syntax) error|X[PQ]ST\d{4}|Access to URI)")  # last: an import
_NAME = re.compile(r"[^\W\d][\w.-]*")
_MISSING = re.compile(r"XPDY0002\s+No value supplied for required parameter\s+\$(\S+)")
_TRY = re.compile(r"\bcatch\b")
_HAS_TRUTH = re.compile(r"\}(boolean|string|anyURI|untypedAtomic|integer|decimal|double|float)$")


class Evaluator:
    def __init__(self, answers: TextIO) -> None:
        self._answers = answers
        self._saxon = importlib.import_module("saxonche").PySaxonProcessor(license=False)
        self._saxon.set_configuration_property(_FEATURE + "allowedProtocols", "")
        self._saxon.set_configuration_property(_FEATURE + _NO_DOCTYPE, "true")
        self._variables: dict[str, Any] = {}
        self._body: bytes | None = None  # until it is parsed
        self._document: Any = None

    def take(self, headers: dict[str, Any], body: bytes) -> None:
        self._variables = {name: value for name, value in headers.items() if _NAME.fullmatch(name)}
        self._body, self._document = body, None

    def compile(self, text: str) -> str:
        """Saxon's interface compiles only in order to run, so this runs it without a message."""
        if "\0" in text or text.encode(errors="replace").decode() != text:
            return "xquery does not compile: it is not UTF-8 text"
        _allow(QUERY_S)
        try:
            self._run(text, {}, None)
        except Exception as error:
            if _STATIC.search(str(error)):
                reason = re.sub(r" (of|in) file:/+", "", " ".join(str(error).split()))
                return f"xquery does not compile: {reason[:1000]}"
        return ""

    def evaluate(self, text: str) -> bool | None:
        """None for an error. A query shows that it needs the body by failing without it."""
        variables = self._variables.copy()
        if _TRY.search(text):  # it could hide that failure
            self._parse()
        _allow(QUERY_S)
        while True:
            try:
                return _truth(self._run(text, variables, self._document))
            except Exception as error:
                missing = _MISSING.search(str(error))
                if missing and missing[1] not in variables:
                    variables[missing[1]] = None
                elif "XPDY0002" in str(error) and not missing and self._parse():
                    _allow(QUERY_S)
                else:
                    return None

    def _parse(self) -> bool:
        """Returns whether that made a document."""
        body, self._body = self._body, None
        if not body or b"\0" in body:  # Saxon would stop reading there
            return False
        _allow(PARSE_S)
        print("(", end="", file=self._answers, flush=True)
        try:
            self._document = self._saxon.parse_xml(xml_text=body.decode("utf-8-sig"), encoding="utf-8")
        except Exception:
            self._document = None
        print(")", end="", file=self._answers, flush=True)
        return self._document is not None

    def _run(self, text: str, variables: dict[str, Any], document: Any) -> Any:
        query = self._saxon.new_xquery_processor()
        for name, value in variables.items():
            if name in text:
                query.set_parameter(name, self._atom(value))
        if document is not None:
            query.set_context(xdm_item=document)
        return query.run_query_to_value(query_text=text, encoding="utf-8")

    def _atom(self, value: Any) -> Any:
        if value is None:
            return self._saxon.empty_sequence()
        if isinstance(value, bool):
            return self._saxon.make_boolean_value(value)
        if isinstance(value, int):
            return self._saxon.make_atomic_value("integer", str(value))
        if isinstance(value, float):
            return self._saxon.make_double_value(value)
        text = value.encode(errors="replace").decode().replace("\0", "\ufffd")
        return self._saxon.make_string_value(text, encoding="utf-8")


def _allow(seconds: float) -> None:
    """The signal ends this process, node or no node. It counts processor time, so load fails no query."""
    signal.setitimer(signal.ITIMER_PROF, seconds)


def _truth(result: Any) -> bool | None:
    """The effective boolean value, or None where XQuery defines none."""
    if result is None or not result.size:
        return False
    first = result.head
    if first.is_node:
        return True
    if result.size > 1 or not first.is_atomic:
        return None
    atom = first.get_atomic_value()
    kind = _HAS_TRUTH.search(atom.primitive_type_name)
    if kind is None:
        return None
    if kind[1] in ("string", "anyURI", "untypedAtomic"):
        return bool(atom.get_string_value(encoding="utf-8"))
    return bool(atom.boolean_value)


def main() -> None:
    os.environ.clear()  # Python adds a locale
    sys.path.append(sys.argv[1])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":  # elsewhere it does not count mapped memory
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever Saxon prints is no answer
    evaluator = Evaluator(answers)
    evaluator.take({}, b"<a/>")
    if not evaluator.evaluate("/a"):  # this also loads what it needs, while files can be opened
        sys.exit("Saxon cannot run a query")
    # transform() can be given a configuration that allows protocols, so the kernel must refuse them too.
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
    print(json.dumps("ready"), file=answers, flush=True)
    for line in sys.stdin.buffer:
        verb, argument, size = json.loads(line)
        if verb == "message":
            evaluator.take(argument, sys.stdin.buffer.read(size))
            continue
        answer = evaluator.compile(argument) if verb == "compile" else evaluator.evaluate(argument)
        _allow(0)
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
