from hypothesis import given, settings
from hypothesis import strategies as st

from meshbroker.broker.base.topic import TopicTree

dotted = st.lists(st.sampled_from(["a", "b", "", "*", "#"]), max_size=5).map(".".join)


def words(text):
    return text.split(".") if text else []


def naive(pattern, key):
    if not pattern:
        return not key
    if pattern[0] == "#":
        return any(naive(pattern[1:], key[skipped:]) for skipped in range(len(key) + 1))
    return bool(key) and pattern[0] in ("*", key[0]) and naive(pattern[1:], key[1:])


@settings(max_examples=400)
@given(st.sets(dotted, max_size=12), st.sets(dotted, max_size=12), st.lists(dotted, min_size=1))
def test_the_tree_matches_as_a_naive_model_does(kept, removed, keys):
    tree = TopicTree()
    for pattern in sorted(kept | removed):
        tree.add(pattern, pattern)
    for pattern in sorted(removed - kept):
        tree.remove(pattern, pattern)
    for key in keys:
        assert sorted(tree.match(key)) == sorted(p for p in kept if naive(words(p), words(key)))


def test_many_wildcards_do_not_take_exponential_time():
    tree = TopicTree()
    tree.add("#.a." * 60 + "b", "found")
    assert tree.match("a." * 120 + "c") == []
    assert tree.match("a." * 120 + "b") == ["found"]
