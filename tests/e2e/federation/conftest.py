"""Nodes that are not started yet, so that a test can link them as it needs and call `mesh.start()`."""

import pytest


@pytest.fixture
def home(mesh):
    node = mesh.node("home")
    node.add_queue("orders")
    return node


@pytest.fixture
def borrower(mesh, home):
    return mesh.node("borrower", federated=["orders"])


@pytest.fixture
def other_borrower(mesh, home):
    return mesh.node("other", federated=["orders"])


@pytest.fixture
def linked(mesh, home, borrower):
    """Starts `home` and `borrower`, with a plain link between them."""
    borrower.add_upstream(home)
    mesh.start()
