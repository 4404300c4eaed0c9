# docker build --tag YOUR-REGISTRY/muster:0.1.0 .
FROM rust:1.100-trixie AS build
WORKDIR /src
COPY packaging/fetch-tools packaging/
RUN packaging/fetch-tools /out
COPY . .
# The default for `muster join --image`.
ARG MUSTER_RELEASE_IMAGE
RUN cargo build --release --locked && cp target/release/muster /out/

FROM debian:trixie-slim
# ssh-keygen and gpg check commit signatures; ssh-keygen needs its user to have a name.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates gpg libssl3t64 openssh-client \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 65532 --user-group --home-dir /var/lib/muster --shell /usr/sbin/nologin muster \
 && install -d -m 700 -o muster -g muster /var/lib/muster
COPY --from=build /out/ /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["muster"]
