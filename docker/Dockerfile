# Build from the repository's root. compose.yaml has the arguments for the Nano and the Orin.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS kit
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl unzip zstd
COPY . /source
# nano or orin. If empty, the target is this machine's architecture.
ARG TARGET=
RUN /source/systemd/make-kit.sh --target "${TARGET:-$(uname -m)}" /kit

FROM ${BASE}
COPY --from=kit /kit /opt/shiftwatch/current
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates tzdata \
    && if [ -d /opt/shiftwatch/current/worker ]; then \
        apt-get install -y --no-install-recommends \
            g++ python3-dev kmod gstreamer1.0-tools gstreamer1.0-plugins-bad \
        && /opt/shiftwatch/current/make-worker.sh; \
    fi \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 8470 --user-group --groups video --create-home shiftwatch \
    && install -d -m 700 -o shiftwatch -g shiftwatch /var/lib/shiftwatch \
    && install -D -m 644 /opt/shiftwatch/current/config.yaml /etc/shiftwatch/config.yaml \
    && ln -s /opt/shiftwatch/current/shiftwatch /usr/local/bin/shiftwatch

USER 8470
ENV SHIFTWATCH_DATA=/var/lib/shiftwatch SHIFTWATCH_CONFIG=/etc/shiftwatch/config.yaml
VOLUME /var/lib/shiftwatch
EXPOSE 8470
HEALTHCHECK --interval=60s --timeout=50s --start-period=300s \
    CMD ["/opt/shiftwatch/current/python.sh", "/opt/shiftwatch/current/health.py"]
ENTRYPOINT ["shiftwatch"]
CMD ["run", "--listen", "0.0.0.0:8470"]
