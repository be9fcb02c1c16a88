# In an unpacked release archive:
#   docker compose run --rm weft init example.org --url https://matrix.example.org
#   docker compose up --detach
name: weft
services:
  weft:
    build: .
    restart: unless-stopped
    stop_grace_period: 20s
    read_only: true
    cap_drop: [all]
    volumes: [data:/data]
    environment:
      # A proxy on the host reaches Weft from the network's gateway.
      WEFT__TRUSTED_PROXIES: '["172.31.80.1/32"]'
    ports: ["127.0.0.1:8008:8008"]
networks:
  default:
    ipam:
      config: [{ subnet: 172.31.80.0/24 }]
volumes:
  data:
