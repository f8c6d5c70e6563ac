"""Connections that this node makes to other brokers, whatever they speak."""
