"""Throwaway nodes and meshes, for the tests of programs that use a broker."""

from meshbroker.config.errors import ConfigError
from meshbroker.testing.mesh import Mesh
from meshbroker.testing.node import Node

__all__ = ["ConfigError", "Mesh", "Node"]
