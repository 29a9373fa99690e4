name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch: # Builds and checks, and publishes nothing.

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    container:
      image: debian:12
      options: --privileged # The clean root needs namespaces.
    steps:
      - run: apt-get -qq update && apt-get -qq install -y bzip2 ca-certificates git
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Install CUDA's headers
        run: |
          micromamba create -q -y -p /opt/cuda -c conda-forge cuda-version=13.0 cuda-cudart-dev cuda-crt libcublas-dev
          echo CUDA_HOME=/opt/cuda/targets/x86_64-linux >> "$GITHUB_ENV"
      - run: cmake/release/build.sh
      - run: cmake/release/check.sh --cuda
      - name: Check that the tag is the version
        if: github.event_name == 'push'
        run: test -e "dist/ingot-${GITHUB_REF_NAME#v}-linux-x86_64.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  publish:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      contents: write
      id-token: write # Trusted publishing needs no stored token.
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - run: mkdir wheels && cp dist/*.whl wheels
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          packages-dir: wheels
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
