# A tag such as v0.1.0 publishes the binaries, the image, the manifests and the chart of that version.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
defaults:
  run:
    shell: bash
env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag names the version
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile default
      - run: sudo apt-get update && sudo apt-get install --yes docker-registry
      - run: .ci/run
      - run: scripts/check-install

  build:
    strategy:
      matrix:
        include:
          - { arch: amd64, runner: ubuntu-24.04, target: x86_64-unknown-linux-musl }
          - { arch: arm64, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl }
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update && sudo apt-get install --yes musl-tools
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
      - name: Build the binary and the image
        run: |
          binary=$(scripts/build-static)
          SOURCE_DATE_EPOCH=$(git log -1 --format=%ct) scripts/build-image "$binary" "dist/marline-image-$ARCH.tar"
          tar -czf "dist/marline-linux-$ARCH.tar.gz" LICENSE -C "$(dirname "$binary")" marline
      - name: Run the image as its pods do
        run: |
          docker load --input "dist/marline-image-$ARCH.tar"
          docker run --rm --read-only --pull=never "marline:${GITHUB_REF_NAME#v}" --version
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist/

  publish:
    needs: [test, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Name the image after this repository
        run: echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
      - name: Push the image
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for arch in amd64 arm64; do
            skopeo copy "oci-archive:dist/marline-image-$arch.tar" "docker://$IMAGE-$arch"
          done
          docker buildx imagetools create --tag "$IMAGE" "$IMAGE-amd64" "$IMAGE-arm64"
      - name: Package the manifests and the chart for that image
        run: |
          sed -i "s|image: marline:.*|image: $IMAGE|" deploy/controller.yaml deploy/chart/manifests/controller.yaml
          cat deploy/crds/*.yaml >dist/crds.yaml
          kubectl kustomize deploy >dist/marline.yaml
          helm package deploy/chart --destination dist
      - name: Publish the release
        run: |
          (cd dist && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes "Install it with: marline setup --image $IMAGE" \
            dist/* SHA256SUMS
