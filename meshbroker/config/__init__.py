"""From a TOML file to frozen settings."""
