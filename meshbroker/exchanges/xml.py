"""The xml exchange: a binding matches when its key is the routing key and its XQuery is true."""

from collections.abc import Iterable
from functools import partial
from weakref import WeakValueDictionary

from meshbroker.broker.base.message import Message
from meshbroker.broker.routing.exchange import Pending
from meshbroker.exchanges import Binding, Refusal
from meshbroker.exchanges.queries import Queries, Query, Subject
from meshbroker.wire.values.tables import Table

_MOST_QUERY_CHARACTERS = 65536


class XmlExchange:
    reads_body = False  # a query gets it when its turn comes

    def __init__(self, queries: Queries, arguments: Table) -> None:
        self.errors = 0
        self._queries = queries
        self._by_key: dict[str, dict[Binding, Query]] = {}
        self._by_text: WeakValueDictionary[str, Query] = WeakValueDictionary()

    def vet(self, binding: Binding) -> None:
        query = self._query(binding)
        if query.compile_error is None:
            self._queries.require_room()
            raise Pending(partial(self._queries.compile, query))
        if query.compile_error:
            raise Refusal(query.compile_error)

    def add(self, binding: Binding) -> None:
        query = self._query(binding)
        self._by_key.setdefault(binding.key, {})[binding] = query

    def remove(self, binding: Binding) -> None:
        del self._by_key[binding.key][binding]
        if not self._by_key[binding.key]:
            del self._by_key[binding.key]

    def route(self, key: str, message: Message) -> Iterable[Binding]:
        bindings = self._by_key.get(key, {})
        verdicts = message.verdicts or {}
        if unknown := [query for query in dict.fromkeys(bindings.values()) if query not in verdicts]:
            self._queries.require_room()
            raise Pending(partial(self._queries.evaluate, unknown, Subject(message), self._count_error))
        return [binding for binding, query in bindings.items() if verdicts[query]]

    def _count_error(self) -> None:
        self.errors += 1

    def _query(self, binding: Binding) -> Query:
        text = binding.arguments.get("xquery")
        if not isinstance(text, str) or not text.strip():
            raise Refusal("a binding needs the argument xquery, a string")
        if len(text) > _MOST_QUERY_CHARACTERS:
            raise Refusal(f"xquery is longer than {_MOST_QUERY_CHARACTERS} characters")
        return self._by_text.setdefault(text, Query(text))
