"""Settings that are made over HTTP and kept in the store, and how they join the file's."""
