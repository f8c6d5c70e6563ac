"""How the keys that say what may cross a link look through the HTTP API."""

from tests.support.mesh import Mesh, reviewed


def test_an_export_has_a_policys_keys_in_the_policy_and_the_files_own_as_arguments(tmp_path):
    with reviewed(Mesh(tmp_path)) as mesh:
        node = mesh.node("a", federated=["own"]).serve_http()
        node.add_queue("by-policy")
        node.add("exchanges", name="kept", federated=False)
        keys = {"federated": True, "lend_to": ["eu-*"], "dead_letter_strategy": "at-most-once"}
        node.add("policies", name="p", pattern="^by", **keys)
        export = node.start().api.get("/api/definitions")
        assert export["policies"] == node.api.get("/api/policies")
    (policy,) = export["policies"]
    assert policy["definition"] == {key.replace("_", "-"): value for key, value in keys.items()}
    assert {each["name"]: each["arguments"] for each in export["queues"] + export["exchanges"]} == {
        "own": {"x-federated": True},
        "by-policy": {},
        "kept": {"x-federated": False},
    }
