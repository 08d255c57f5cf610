name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly

jobs:
  measure:
    # A JSON list of runner labels, one for each card, such as ["h100", "h200"].
    if: vars.KERNELGATE_CARDS != ''
    strategy:
      fail-fast: false
      matrix:
        card: ${{ fromJSON(vars.KERNELGATE_CARDS) }}
    runs-on: [self-hosted, "${{ matrix.card }}"]
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # suspects are measured again beside the baseline's commit
          persist-credentials: false
      - name: Install
        run: |
          python3 -m venv "$RUNNER_TEMP/environment"
          "$RUNNER_TEMP/environment/bin/pip" install --quiet \
            --requirement .github/kernelgate-requirements.txt
          echo "$RUNNER_TEMP/environment/bin" >>"$GITHUB_PATH"
      - name: Bench, confirm and judge
        timeout-minutes: 105 # leaves time for the steps below
        run: kernelgate nightly --require-gpu --reports "$RUNNER_TEMP/reports"
      - name: Collect the run and the summary
        if: always()
        run: |
          mkdir -p "$RUNNER_TEMP/runs"
          git ls-files -z --others -- 'baselines/*/runs/*.json' |
            xargs -0 -r cp --parents -t "$RUNNER_TEMP/runs"
          cat "$RUNNER_TEMP/reports/report.md" >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: runs-${{ matrix.card }}-${{ github.run_attempt }}
          path: ${{ runner.temp }}/runs
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: reports-${{ matrix.card }}-${{ github.run_attempt }}
          path: ${{ runner.temp }}/reports

  record:
    needs: measure
    if: always() && needs.measure.result != 'skipped'
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.ref }}
      - uses: actions/download-artifact@v8
        with:
          pattern: runs-*
          merge-multiple: true
          path: ${{ runner.temp }}/runs
      - name: Commit the runs
        env:
          BRANCH: ${{ vars.KERNELGATE_RUNS_BRANCH || github.ref_name }}
        run: |
          if git ls-remote --exit-code origin "refs/heads/$BRANCH"; then
            git fetch --depth=1 origin "refs/heads/$BRANCH"
            git switch --detach FETCH_HEAD
          else
            git switch --orphan "$BRANCH"
          fi
          if [ ! -d "$RUNNER_TEMP/runs/baselines" ]; then exit 0; fi
          cp -r "$RUNNER_TEMP/runs/baselines" .
          git add baselines
          if git diff --cached --quiet; then exit 0; fi
          git config user.name "github-actions[bot]"
          git config user.email "41898282+github-actions[bot]@users.noreply.github.com"
          git commit --message "Record the nightly runs"
          for _ in 1 2 3; do
            git push origin "HEAD:refs/heads/$BRANCH" && exit 0
            git pull --rebase origin "refs/heads/$BRANCH"
          done
          exit 1

  publish:
    # Only on request, since a site on GitHub Pages is public even if its repository is not.
    needs: record
    if: always() && needs.record.result != 'skipped' && vars.KERNELGATE_PAGES == 'true'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.ref }} # with tonight's runs, unless they have a branch of their own
          persist-credentials: false
      - uses: actions/checkout@v7
        if: vars.KERNELGATE_RUNS_BRANCH != ''
        with:
          ref: ${{ vars.KERNELGATE_RUNS_BRANCH }}
          path: .nights
          persist-credentials: false
      - run: cp -r .nights/baselines .
        if: vars.KERNELGATE_RUNS_BRANCH != ''
      - name: Install
        run: |
          python3 -m venv "$RUNNER_TEMP/environment"
          "$RUNNER_TEMP/environment/bin/pip" install --quiet --no-cache-dir \
            --requirement .github/kernelgate-requirements.txt
          echo "$RUNNER_TEMP/environment/bin" >>"$GITHUB_PATH"
      - run: kernelgate export site
      # A damaged file fails the export, but its site says so and must replace the last one.
      - uses: actions/upload-pages-artifact@v4
        if: always() && hashFiles('site/index.html') != ''
        with:
          path: site
      - uses: actions/deploy-pages@v4
        id: deployment
        if: always() && hashFiles('site/index.html') != ''
