# One node as a leader and a standby, to try failover on one machine. In this folder:
#   export STORE_PASSWORD=... APP_PASSWORD=...
#   docker compose up --build --wait
# Clients list both 127.0.0.1:5691 and 127.0.0.1:5692. To outlive a machine, see docs/guides/failover.md.

name: meshbroker-failover

x-member: &member
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 30s
  environment:
    STORE_PASSWORD: ${STORE_PASSWORD:?}
    APP_PASSWORD: ${APP_PASSWORD:?}
  volumes: ["./node.toml:/etc/meshbroker/node.toml:ro"]
  # The image's own check is `meshbroker status`, which a standby fails.
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:15672/health')"]

services:
  postgres:
    image: postgres:15-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: meshbroker
      POSTGRES_PASSWORD: ${STORE_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql/data"]

  first:
    <<: *member
    ports: ["127.0.0.1:5691:5672", "127.0.0.1:15691:15672"]

  second:
    <<: *member
    ports: ["127.0.0.1:5692:5672", "127.0.0.1:15692:15672"]

volumes:
  postgres:
