"""`meshbroker init`: a folder of nodes that are ready to link."""
