# Signatures name this file: renaming it changes the identity that users verify. See docs/contributing/releasing.md.
name: Release

on:
  push:
    tags: ['v*']

permissions:
  contents: read

concurrency: release-${{ github.ref }}

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: scripts/release check "$GITHUB_REF_NAME"

  test:
    needs: check
    uses: ./.github/workflows/test.yaml

  # Apart from publish, so that no crate's build script runs in a job that may sign or write.
  build:
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      RUSTUP_TOOLCHAIN: '1.95'
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target aarch64-unknown-linux-gnu
      - run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user-static
      - run: scripts/release build "$GITHUB_REF_NAME"
      - name: Run both binaries
        run: |
          env target/dist/*/files/*-amd64 --version
          qemu-aarch64-static target/dist/*/files/*-arm64 --version
      - run: scripts/release charts "$GITHUB_REF_NAME"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: dist
          path: target/dist
          if-no-files-found: error
          overwrite: true

  publish:
    needs: [test, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: write # the GitHub release
      packages: write # the image, the charts and their signatures
      id-token: write # keyless signing
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: dist
          path: target/dist
      - run: scripts/tools cosign helm
      - name: Log in for buildah, helm and cosign, which all read Docker's file
        run: .tools/bin/cosign login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
        env:
          TOKEN: ${{ github.token }}
      - run: scripts/release publish "$GITHUB_REF_NAME"
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
