# allclear on a three-server NATS cluster. Run deploy/compose/init first; docs/operations/deploy.md has the rest.
name: allclear

x-hardened: &hardened
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-nats: &nats
  <<: *hardened
  image: ${NATS_IMAGE:-nats:2.15-alpine}
  entrypoint: [nats-server, --config, /etc/nats/nats.conf]
  configs:
    - {source: nats, target: /etc/nats/nats.conf}
    - {source: accounts, target: /etc/nats/accounts.conf}
    - {source: routes, target: /etc/nats/routes.conf}
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
    interval: 2s
    retries: 30

services:
  nats-1:
    <<: *nats
    command: [--name, nats-1]
    ports: ["127.0.0.1:4222:4222"]
    volumes: ["nats-1:/data"]
  nats-2:
    <<: *nats
    command: [--name, nats-2]
    ports: ["127.0.0.1:4223:4222"]
    volumes: ["nats-2:/data"]
  nats-3:
    <<: *nats
    command: [--name, nats-3]
    ports: ["127.0.0.1:4224:4222"]
    volumes: ["nats-3:/data"]

  allclear:
    <<: *hardened
    image: allclear:local
    build: .
    depends_on:
      nats-1: {condition: service_healthy}
      nats-2: {condition: service_healthy}
      nats-3: {condition: service_healthy}
    env_file: deploy/compose/secrets/allclear.env
    environment:
      ALLCLEAR_NATS: nats://nats-1:4222,nats://nats-2:4222,nats://nats-3:4222
      ALLCLEAR_HTTP: 0.0.0.0:8080
      ALLCLEAR_USERS: /etc/allclear/users.yaml
      KUBECONFIG: /etc/allclear/kubeconfig
    configs:
      - {source: users, target: /etc/allclear/users.yaml}
      - {source: kubeconfig, target: /etc/allclear/kubeconfig}
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["allclear:/data"]

configs:
  nats: {file: deploy/compose/nats.conf}
  accounts: {file: deploy/compose/secrets/accounts.conf}
  routes: {file: deploy/compose/secrets/routes.conf}
  users: {file: deploy/compose/secrets/users.yaml}
  kubeconfig: {file: deploy/compose/secrets/kubeconfig}

volumes:
  nats-1:
  nats-2:
  nats-3:
  allclear:
