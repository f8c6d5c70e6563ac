def test_a_running_node_has_not_loaded_the_command_line_s_libraries(mesh):
    node = mesh.node("lean")
    node.environment = {"PYTHONPROFILEIMPORTTIME": "1"}
    node.start().stop()
    imported = {line.rpartition("|")[2].strip() for line in node.log.splitlines() if "|" in line}
    assert "trio" in imported
    assert not imported & {"typer", "pydantic", "rich"}


def test_run_still_has_help_and_usage_errors(cli):
    assert "Run a node" in cli("run", "--help").text
    assert "extra argument" in cli("run", "a.toml", "b.toml").failure(2)
    assert "-a.toml cannot be read" in cli("run", "--", "-a.toml").failure(1)


def test_a_group_without_a_command_lists_its_commands(cli):
    outcome = cli("queue")
    assert outcome.status == 2
    assert "\n  purge " in outcome.errors
