name: Kernelyard
description: Build, check and time GPU kernels on a Kernelyard service, and fail on a wrong or slower commit.

inputs:
  server:
    description: The service's URL.
    required: true
  token:
    description: The service's token. Keep it in a secret.
    required: true
  command:
    description: bench; test, for checks without timing; or run, for the command that follows "--" in args.
    default: bench
  suite:
    description: A built-in suite, a .py path inside the source, or a problem's folder or .json file.
    default: ""
  cases:
    description: A JSON, JSON Lines or CSV file of cases, which replace the suite's list.
    default: ""
  source:
    description: The directory to send.
    default: .
  baseline:
    description: >-
      The ref or directory that bench compares with. Empty for no comparison. By default, the commit that the
      pull request was merged into for this run.
    default: ${{ github.event.pull_request.base.sha }}
  max-slowdown:
    description: The slowdown that fails a row, as 0.05 or 5%. Empty for 3%.
    default: ""
  args:
    description: More options for the command, quoted as in a shell. Nothing in them is expanded.
    default: ""
  comment:
    description: "true posts the report as one comment on the pull request, which later runs update."
    default: "false"
  comment-key:
    description: Gates with different keys keep separate comments. Empty for the command, source, suite and cases.
    default: ""
  github-token:
    description: The token that comments. It needs write access to pull requests.
    default: ${{ github.token }}
  python:
    description: The interpreter for the client, 3.11 or later.
    default: python3

outputs:
  report:
    description: The path of the report, in Markdown.
    value: ${{ steps.gate.outputs.report }}

runs:
  using: composite
  steps:
    - name: Install the client
      shell: bash
      env:
        INPUT_PYTHON: ${{ inputs.python }}
      run: |
        "$INPUT_PYTHON" -m venv "$RUNNER_TEMP/kernelyard"
        "$RUNNER_TEMP/kernelyard/bin/python" -I -m pip install --quiet "$GITHUB_ACTION_PATH"

    - name: Run the job
      id: gate
      shell: bash
      env:
        KERNELYARD_SERVER: ${{ inputs.server }}
        KERNELYARD_TOKEN: ${{ inputs.token }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_SUITE: ${{ inputs.suite }}
        INPUT_CASES: ${{ inputs.cases }}
        INPUT_MAX_SLOWDOWN: ${{ inputs.max-slowdown }}
        INPUT_SOURCE: ${{ inputs.source }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_COMMENT: ${{ inputs.comment }}
      run: |
        report=$(mktemp "$RUNNER_TEMP/kernelyard-report.XXXXXXXXXXXXXXXX")
        echo "report=$report" >> "$GITHUB_OUTPUT"
        # A cancelled run signals only the step's first process, which must be the client if it is to cancel its job.
        exec "$RUNNER_TEMP/kernelyard/bin/python" -I -m kernelyard.cli.action gate "${report##*.}" > "$report"

    - name: Publish the report
      if: always() && steps.gate.outputs.report != ''
      shell: bash
      env:
        REPORT: ${{ steps.gate.outputs.report }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_COMMENT_KEY: ${{ inputs.comment-key }}
        INPUT_GITHUB_TOKEN: ${{ inputs.github-token }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_SUITE: ${{ inputs.suite }}
        INPUT_CASES: ${{ inputs.cases }}
        INPUT_SOURCE: ${{ inputs.source }}
      run: |
        "$RUNNER_TEMP/kernelyard/bin/python" -I -m kernelyard.cli.action publish
