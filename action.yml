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
    description: The ref or directory that bench compares with. Empty for no comparison.
    default: ${{ github.event.pull_request.base.sha }}
  max-slowdown:
    description: The slowdown that fails a row, as 0.05 or 5%. Empty for 3%.
    default: ""
  args:
    description: More options for the command, quoted as in a shell. Nothing in them is expanded.
    default: ""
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
      run: |
        report=$(mktemp "$RUNNER_TEMP/kernelyard-report.XXXXXXXXXXXXXXXX")
        echo "report=$report" >> "$GITHUB_OUTPUT"
        # A cancelled run signals only the step's first process, which must be the client if it is to cancel its job.
        exec "$RUNNER_TEMP/kernelyard/bin/python" -I - "${report##*.}" > "$report" <<'PYTHON'
        import os, shlex, sys

        def given(name):
            return os.environ[name].strip()

        def refuse(message):
            print(f"::error::{message}", file=sys.stderr)
            sys.exit(2)

        for name in ("server", "token"):
            if not given(f"KERNELYARD_{name.upper()}"):
                refuse(f"The input `{name}` is empty. A pull request from a fork gets no secrets.")
        if (command := given("INPUT_COMMAND")) not in ("bench", "test", "run"):
            refuse("The input `command` must be bench, test or run.")
        for name in ("suite", "cases"):
            if command == "run" and given(f"INPUT_{name.upper()}"):
                refuse(f"The input `{name}` does not go with run: give the command in `args`, after --.")
        args = [command, "--format=md", f"--source={given('INPUT_SOURCE')}"]
        if command == "bench" and given("INPUT_BASELINE"):
            args.append(f"--baseline={given('INPUT_BASELINE')}")
        if command == "bench" and given("INPUT_MAX_SLOWDOWN"):
            args.append(f"--max-slowdown={given('INPUT_MAX_SLOWDOWN')}")
        if given("INPUT_CASES"):
            args.append(f"--cases={given('INPUT_CASES')}")
        try:
            args += shlex.split(given("INPUT_ARGS"))
        except ValueError as error:
            refuse(f"The input `args` cannot be split into words: {error}.")
        if given("INPUT_SUITE"):
            args += ["--", given("INPUT_SUITE")]
        # The job's output could otherwise pass for a workflow command. The next step ends the pause.
        print(f"::stop-commands::{sys.argv[1]}", file=sys.stderr, flush=True)
        os.execv(sys.executable, [sys.executable, "-I", "-m", "kernelyard", *args])
        PYTHON

    - name: Publish the report
      if: always() && steps.gate.outputs.report != ''
      shell: bash
      env:
        REPORT: ${{ steps.gate.outputs.report }}
      run: |
        echo "::${REPORT##*.}::"
        # A line of a test's output could otherwise pass for a workflow command.
        pause="$RANDOM$RANDOM$RANDOM$RANDOM"
        echo "::stop-commands::$pause"
        tee -a "$GITHUB_STEP_SUMMARY" < "$REPORT"
        echo "::$pause::"
