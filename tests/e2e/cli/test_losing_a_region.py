"""The procedure, on a mesh made by `init`, while messages flow."""

import shutil
from collections import Counter
from contextlib import closing

from tests.e2e.cli.traffic import Regions, Traffic
from tests.support.waiting import wait_until


def test_one_dead_region_is_forgotten_and_then_brought_back_from_its_backup(cli, tmp_path):
    def at(region, *arguments):
        return cli(*arguments, "--config", region.file)

    def wait_healthy(*regions):
        for region in regions:
            wait_until(lambda region=region: at(region, "status", "--mesh").status == 0, "a healthy mesh")

    with Regions(cli, tmp_path) as mesh:
        west, east, dying = mesh.init("west", "east", "dying")
        assert at(dying, "link", "pause", "west").status == 0
        with closing(Traffic([west, east])) as traffic:
            traffic.wait_for_more(west)
            assert at(dying, "backup", "copy").status == 0
            dying.kill()
            shutil.rmtree(dying.data_dir)
            for region in (west, east):
                wait_until(lambda region=region: at(region, "forget", "dying").status == 0, "it to be missed")
            wait_healthy(west, east)
            traffic.wait_for_more(east)

            assert at(dying, "restore", "copy").text.startswith("restored dying as of ")
            dying.launch()
            dying.wait_links(1)
            assert at(dying, "link", "list").row("west")[1] == "paused"
            assert at(dying, "link", "resume", "west").status == 0
            for region in (west, east):
                wait_until(
                    lambda region=region: "dying was forgotten, and is back" in region.log, "its return"
                )
            wait_healthy(west)
            traffic.finish()
        unflagged = Counter(body for body, _, flagged in traffic.started if not flagged)
        assert max(unflagged.values()) == 1
