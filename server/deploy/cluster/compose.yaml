# Three nodes, their PostgreSQL and a balancer. In this folder of an unpacked release archive:
#   printf 'SERVER_NAME=example.org\nSECRET=%s\nPASSWORD=%s\n' $(openssl rand -hex 32) $(openssl rand -hex 16) > .env
#   docker compose up --detach
# On one machine this only shows the parts. docs/operating/cluster.md says how to spread them.
name: weft-cluster
x-environment: &environment
  WEFT_CONFIG: ""
  WEFT__SERVER_NAME: ${SERVER_NAME:?}
  WEFT__DATA_DIR: /data
  WEFT__MEDIA__DIRECTORY: /srv/media
  WEFT__CLUSTER__POSTGRES: postgresql://weft:${PASSWORD:?}@postgres/weft
  WEFT__CLUSTER__SECRET: ${SECRET:?}
  # The balancer, and a proxy on the host, which reaches that from the network's gateway.
  WEFT__TRUSTED_PROXIES: '["172.31.81.10/32", "172.31.81.1/32"]'
x-node: &node
  build: ..
  command: [serve]
  restart: unless-stopped
  stop_grace_period: 20s
  read_only: true
  cap_drop: [all]
services:
  weft1:
    <<: *node
    environment: { <<: *environment, WEFT__CLUSTER__ADDRESS: "172.31.81.11:8450" }
    volumes: ["data1:/data", "media:/srv/media"]
    networks: { default: { ipv4_address: 172.31.81.11 } }
  weft2:
    <<: *node
    environment: { <<: *environment, WEFT__CLUSTER__ADDRESS: "172.31.81.12:8450" }
    volumes: ["data2:/data", "media:/srv/media"]
    networks: { default: { ipv4_address: 172.31.81.12 } }
  weft3:
    <<: *node
    environment: { <<: *environment, WEFT__CLUSTER__ADDRESS: "172.31.81.13:8450" }
    volumes: ["data3:/data", "media:/srv/media"]
    networks: { default: { ipv4_address: 172.31.81.13 } }
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment: { POSTGRES_USER: weft, POSTGRES_PASSWORD: "${PASSWORD:?}" }
    volumes: ["log:/var/lib/postgresql/data"]
    networks: { default: { ipv4_address: 172.31.81.9 } }
  balancer:
    image: haproxy:2.6
    restart: unless-stopped
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    ports: ["127.0.0.1:8008:8008"]
    networks: { default: { ipv4_address: 172.31.81.10 } }
networks:
  default:
    ipam:
      config: [{ subnet: 172.31.81.0/24 }]
volumes: { data1: {}, data2: {}, data3: {}, media: {}, log: {} }
