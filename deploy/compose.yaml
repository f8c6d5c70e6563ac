# Three regions on one machine, with TLS on every link and listener. Needs Docker Engine 26 or later.
# In this folder:
#   docker compose run --rm --build init    # once: passwords, a private CA and the nodes' files
#   docker compose up --wait
# docs/guides/deployment.md shows how to fetch the passwords and the CA.

name: meshbroker

x-locked-down: &locked-down
  image: meshbroker:local
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *locked-down
  restart: unless-stopped
  stop_grace_period: 30s
  ulimits:
    nofile: 65536

# Each node's mesh.toml and teams are links to ../shared.
x-shared: &shared
  { type: volume, source: mesh, target: /etc/shared, read_only: true, volume: { subpath: shared } }

services:
  init:
    <<: *locked-down
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    profiles: [setup]
    network_mode: none
    volumes: ["mesh:/etc/meshbroker"]
    command:
      - init
      - --dir=/etc/meshbroker
      - --data-dir=/var/lib/meshbroker
      - --expose-http
      - eu-west=eu-west
      - eu-east=eu-east
      - us-central=us-central

  # Each node sees only its own folder and the shared one: not the CA's key, nor another node's secrets.
  eu-west:
    <<: *node
    ports: ["127.0.0.1:5681:5671", "127.0.0.1:15681:15672"]
    volumes:
      - { type: volume, source: mesh, target: /etc/meshbroker, read_only: true, volume: { subpath: eu-west } }
      - eu-west:/var/lib/meshbroker
      - *shared

  eu-east:
    <<: *node
    ports: ["127.0.0.1:5682:5671", "127.0.0.1:15682:15672"]
    volumes:
      - { type: volume, source: mesh, target: /etc/meshbroker, read_only: true, volume: { subpath: eu-east } }
      - eu-east:/var/lib/meshbroker
      - *shared

  us-central:
    <<: *node
    ports: ["127.0.0.1:5683:5671", "127.0.0.1:15683:15672"]
    volumes:
      - { type: volume, source: mesh, target: /etc/meshbroker, read_only: true, volume: { subpath: us-central } }
      - us-central:/var/lib/meshbroker
      - *shared

volumes:
  mesh:
  eu-west:
  eu-east:
  us-central:
