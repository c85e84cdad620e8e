# The same image as scripts/image makes without a container engine.
FROM docker.io/library/rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends protobuf-compiler libprotobuf-dev
WORKDIR /src
# Cargo refuses a manifest whose tests and benchmarks are missing, also when it builds neither.
COPY . .
# Static, because the pod leaves a copy that must run on the host.
RUN cargo rustc --locked --release --bin etcd-warden -- -C target-feature=+crt-static \
    && install -D target/release/etcd-warden /image/usr/local/bin/etcd-warden

FROM scratch
COPY --from=build /image/ /
ENV PATH=/usr/local/bin
ENTRYPOINT ["etcd-warden"]
