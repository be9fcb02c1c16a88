name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  search:
    name: ${{ matrix.recipe }}
    runs-on: ubuntu-latest
    timeout-minutes: 240
    strategy:
      fail-fast: false
      matrix:
        include:
          - { recipe: chaos, arguments: 2h findings }
          - { recipe: chaos, arguments: "1h findings ${{ github.run_number }}000000 hub" }
          - { recipe: chaos, arguments: "2h findings ${{ github.run_number }}000000 wild" }
          - { recipe: chaos, arguments: "1h findings ${{ github.run_number }}000000 cluster" }
          - { recipe: plants, arguments: findings }
          - { recipe: dags, arguments: "200000 ${{ github.run_number }}000000" }
          - { recipe: judge, arguments: "1000000 ${{ github.run_number }}000000 findings" }
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/set-up
      - run: ./x ${{ matrix.recipe }} ${{ matrix.arguments }}
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.recipe }}-${{ strategy.job-index }}
          path: findings
          if-no-files-found: ignore

  measure:
    name: ${{ matrix.recipe }}
    runs-on: ubuntu-latest
    timeout-minutes: 240
    strategy:
      fail-fast: false
      matrix:
        include:
          - { recipe: mutants, arguments: "--sample 100 --seed ${{ github.run_number }}000" }
          - { recipe: sim-coverage, arguments: --runs 500 }
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/set-up
      - run: ./x ${{ matrix.recipe }} ${{ matrix.arguments }} --first ${{ github.run_number }}000000 --out "$RUNNER_TEMP/report"
      - run: sed 's/^/    /' "$RUNNER_TEMP/report/report.txt" >>"$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.recipe }}
          path: ${{ runner.temp }}/report
          if-no-files-found: ignore

  import:
    name: import from an old Synapse
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/set-up
      - run: ./x import-test-old

  clients:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    timeout-minutes: 150
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: matrix-rust-sdk, command: clients-rust }
          - { name: Element on Synapse, command: "clients-browser 'on Synapse'" }
    steps:
      - uses: actions/checkout@v4
      # matrix-rust-sdk needs a newer compiler than Weft does.
      - run: rustup update stable
      - uses: ./.github/actions/set-up
      - run: ./x ${{ matrix.command }}
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: clients-${{ strategy.job-index }}
          path: |
            target/clients
            !target/clients/*/site
          if-no-files-found: ignore
