# NOT RUN: no test builds this image. Its steps are those of `make package` and of installing the .deb, which
# `make test-adoption` runs in a new Debian root. docs/deploying.md says how to use it.
FROM debian:12 AS build
RUN apt-get update && apt-get install -y --no-install-recommends make
COPY . /kerf
RUN make -C /kerf package

FROM debian:12-slim
COPY --from=build /kerf/dist/kerf_*.deb /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/kerf_*.deb \
    && rm -rf /var/lib/apt/lists/* /tmp/*.deb \
    && useradd --system --create-home --home-dir /var/lib/kerf kerf
USER kerf
ENV HF_HOME=/var/lib/kerf KERF_CACHE=/var/lib/kerf/store
VOLUME /var/lib/kerf
EXPOSE 8080
ENTRYPOINT ["kerf", "serve", "--host", "0.0.0.0"]
