name: ci

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  cpu:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 60
    env:
      RANKBENCH_CUDA: "OFF"
      RANKBENCH_WERROR: "ON"
      RANKBENCH_REQUIRE_BROWSER: "1"
    steps:
      - name: Install git and the browser
        run: |
          apt-get update
          apt-get install -y --no-install-recommends git ca-certificates chromium chromium-driver python3-selenium \
            fonts-dejavu-core poppler-utils
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v4
      - name: Test
        run: scripts/test
      - name: Run the benchmark on CPUs
        run: scripts/run --out benchmark
      - name: Write the summary
        if: ${{ !cancelled() && hashFiles('benchmark/journal.jsonl') != '' }}
        run: build/rankbench report benchmark --format markdown >>"$GITHUB_STEP_SUMMARY"
      - name: Upload the run
        if: ${{ !cancelled() && hashFiles('benchmark/journal.jsonl') != '' }}
        uses: actions/upload-artifact@v4
        with:
          name: cpu-benchmark
          path: |
            benchmark/run.json
            benchmark/report.html
