"""Builds a test's nodes and proxies, and ends them."""

from contextlib import ExitStack, contextmanager

from tests.support.node import NodeProcess, amqp_url
from tests.support.ports import reserved_port
from tests.support.proxy import Proxy


class Mesh(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        self.nodes = []

    def free_port(self):
        return self.enter_context(reserved_port())

    def node(self, name, *, federated=()):
        """A node that is not started yet, with these federated queues in its config."""
        folder = self._folder / name
        folder.mkdir()
        node = NodeProcess(name, self.free_port(), folder)
        for queue in federated:
            node.add_queue(queue, federated=True)
        self.callback(node.close)
        self.nodes.append(node)
        return node

    def proxy(self, node, delay_s=0):
        proxy = Proxy(node.port, delay_s)
        self.callback(proxy.close)
        return proxy

    def link(self, borrower, home, delay_s=0, **settings):
        """Make `home` an upstream of `borrower` through a new proxy, and return that."""
        proxy = self.proxy(home, delay_s)
        borrower.add_upstream(home, url=amqp_url(proxy.port), **settings)
        return proxy

    def start(self):
        """Start every node, and wait for every link."""
        # Homes tend to be made first, and a link that finds its home down waits before it redials.
        for node in self.nodes:
            node.start()
        for node in self.nodes:
            for upstream in node.config["upstreams"]:
                where = f" in vhost {upstream['vhost']!r}" if upstream.get("vhost", "/") != "/" else ""
                node.wait_log(f"link to {upstream['name']}{where} is up")


@contextmanager
def reviewed(mesh):
    """Enter a mesh, and review each node's log once they have all stopped."""
    with ExitStack() as reviews, mesh:
        yield mesh
        for node in mesh.nodes:
            reviews.callback(review_log, node)


def review_log(node, first_line=0):
    """Print the log, which pytest shows if the test failed. A traceback in it is a failure too."""
    log = "".join(node.all_lines[first_line:])
    print(f"--- log of {node.name} ---\n{log}")
    assert "Traceback" not in log, f"{node.name} logged a traceback"
