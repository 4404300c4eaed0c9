# A tag such as v0.1.0 makes a draft release with archives and charts.
# The image is pushed only if the repository has the variable IMAGE (REGISTRY/NAME, without a tag) and the secrets
# REGISTRY_USER and REGISTRY_PASSWORD.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  IMAGE: ${{ vars.IMAGE }}

jobs:
  build:
    strategy:
      matrix:
        # The oldest runners, so that the archive needs no newer C library than theirs.
        include:
          - {runner: ubuntu-22.04, arch: amd64}
          - {runner: ubuntu-22.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Build the archive
        run: |
          rustup toolchain install 1.100 --profile minimal
          rustup override set 1.100
          if [ -n "$IMAGE" ]; then
            export MUSTER_RELEASE_IMAGE="$IMAGE:${GITHUB_REF_NAME#v}"
          fi
          packaging/archive dist
          test "$(target/release/muster --version)" = "muster ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist
      - name: Build the image
        run: |
          docker build --tag muster ${IMAGE:+--build-arg "MUSTER_RELEASE_IMAGE=$IMAGE:${GITHUB_REF_NAME#v}"} .
          docker run --rm --read-only muster --version
      - name: Push the image
        if: vars.IMAGE != ''
        env:
          ARCH: ${{ matrix.arch }}
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          docker tag muster "$IMAGE:${GITHUB_REF_NAME#v}-$ARCH"
          docker push "$IMAGE:${GITHUB_REF_NAME#v}-$ARCH"

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - name: Give both architectures one tag
        if: vars.IMAGE != ''
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          tagged="$IMAGE:${GITHUB_REF_NAME#v}"
          docker buildx imagetools create --tag "$tagged" "$tagged-amd64" "$tagged-arm64"
          sed -i -e '/No image is published/d' -e "s|repository: muster|repository: $IMAGE|" charts/*/values.yaml
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          helm package --destination dist charts/*
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes dist/*
