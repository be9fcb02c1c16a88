# The build context is an unpacked release archive, which holds this file too: docker build --tag weft weft-VERSION
ARG BASE=debian:bookworm-slim
FROM ${BASE}

RUN test -d /etc/ssl/certs || { apt-get update && apt-get install -y --no-install-recommends ca-certificates; }
RUN useradd --system --uid 8008 weft && install -d -o weft -m 700 /data /srv/media
COPY . /opt/weft

USER weft
VOLUME /data
WORKDIR /data
ENV PATH=/opt/weft:$PATH WEFT_CONFIG=/data/weft.toml WEFT__LISTENERS='[{ address = "0.0.0.0:8008" }]'
EXPOSE 8008
HEALTHCHECK CMD ["bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/8008 && printf 'GET /health HTTP/1.0\\r\\n\\r\\n' >&3 && grep -q ' 200 ' <&3"]
ENTRYPOINT ["weft"]
CMD ["serve", "--config", "weft.toml"]
