# Weft, to Complement's image contract. `./x complement-image` stages the build context and builds this.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

RUN command -v openssl || { apt-get update && apt-get install -y --no-install-recommends openssl; }

COPY lib /opt/weft/lib
COPY entrypoint.sh weft /opt/weft/
ENV LD_LIBRARY_PATH=/opt/weft/lib

EXPOSE 8008 8448
HEALTHCHECK --interval=250ms --timeout=2s --retries=240 CMD ["bash", "-c", ": < /dev/tcp/127.0.0.1/8008"]
ENTRYPOINT ["/opt/weft/entrypoint.sh"]
