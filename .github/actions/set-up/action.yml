name: Set up
description: Installs micromamba, through which ./x gets just and a prebuilt RocksDB, and restores the build cache.
runs:
  using: composite
  steps:
    - uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
    - uses: Swatinem/rust-cache@v2
      with:
        cache-directories: ~/.cache/weft
