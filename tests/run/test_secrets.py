"""Which variables a job gets, and that no secret reaches its log, its result or its files."""

import base64
import io
import json
import os
import random
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest.mock import patch

import pytest

from kernelyard.run.environment import build_variables, mask_for, ordinary_variables, passed_variables
from kernelyard.run.events import Learned, RowEnded
from kernelyard.run.limits import JobLog
from kernelyard.run.masking import Mask
from kernelyard.schema import Request, Row
from kernelyard.settings import Settings
from kernelyard.sources import redacted
from tests.serving import Server

# In pieces, so that no scanner takes this file for a leak.
RANDOM = "q7Lm2Xc9" + "Vb4Nn8Rt1Yw5Zk3Hd6Fs0PjAaEe"
SECRET_NAMES = """
PGPASSWORD GITHUB_PAT OPENAI_APIKEY HF_TOKEN MYSQL_PWD AWS_SECRET_ACCESS_KEY DB_PASS SSHPASS GPG_PASSPHRASE
npm_config__authToken DOCKER_AUTH_CONFIG SENTRY_DSN REDISCLI_AUTH CLIENTSECRET SLACK_WEBHOOK_URL
REDIS_PASS_PROD MYSQLPWD ADMINPASS LDAP_BINDPW API_TOKENS DEPLOYKEY VAULT_SECRET_ID CACHE_KEY_PASSWORD
"""
SECRET_VALUES = [
    "postgres://app:hunter2@db.invalid/app",
    "redis://:hunter2@cache.invalid",
    "https://a.invalid/simple https://hunter2@b.invalid/simple",
    "https://store.invalid/a?sv=1&sig=hunter2",
    "me:hunter2@proxy.invalid:3128",
    "host=db user=app password=hunter2",
    '{"auths": {"a": {"auth": "aHVudGVyMg=="}}}',
    "Authorization: Bearer hunter2hunter2",
    "X-Api-Key: hunter2hunter2",
    "--user me --password hunter2hunter2",
    "--silent -u me:hunter2",
    "--api-key hunter2 --quiet",
    "ghp" + f"_{RANDOM}",
    f"--key sk-proj-{RANDOM}",
    "-----BEGIN OPENSSH PRIVATE" + f" KEY-----\n{RANDOM}\n",
    RANDOM,
]
ORDINARY = {
    "PATH": "/usr/bin:/bin",
    "CPATH": "/opt/include",
    "PWD": "/home/me",
    "OLDPWD": "/home",
    "TOKENIZERS_PARALLELISM": "auto",
    "MAX_NEW_TOKENS": "128",
    "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
    "PAD_TOKEN_ID": "128004",
    "USE_PER_TOKEN_QUANT": "float16",
    "KEY_DIM": "128",
    "NUM_KEY_VALUE_HEADS": "8",
    "TORCH_COMPILE_CACHE_KEY_TAG": "nightly-1",
    "MLIR_DUMP_PASS": "tritongpu-coalesce",
    "AUTH_USER": "me@example.invalid",
    "PYTHONPATH": "src:/home/me@example.invalid/lib",
    "CLONE": "https://kernels@example.invalid/kernels/a",
    "GIT_AUTHOR_NAME": "Me",
    "GITHUB_SHA": "d237833" + "0a1b" * 8 + "c",
    "PIP_INDEX_URL": "https://index.invalid:8443/simple?page=2",
    "IMAGE": "torch:2.11@sha256:" + "0a" * 32,
    "REMOTE": "ssh://git@example.invalid/a",
    "MODEL": "meta-llama/Llama-3_1-70B-Instruct-FP8-dynamic",
    "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",
    "ARGS": "--eos_token=endoftext",
    "HOTKEY": "ctrl-b",
    "CACHEKEY": "0a1b" * 10,
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "safe.directory",
    "GIT_CONFIG_VALUE_0": "*",
}


@pytest.fixture
def environ():
    with patch.dict(os.environ, ORDINARY | {"HOME": "/home/me"}, clear=True):
        yield os.environ


def test_secrets_are_known_by_name_and_by_value(environ):
    ordinary = dict(environ)
    environ.update(dict.fromkeys(SECRET_NAMES.split(), "hunter2"))
    environ.update({f"V{number}": value for number, value in enumerate(SECRET_VALUES)})
    environ.update(A_TOKEN="0123456789abcdef", COPY="-t 0123456789abcdef", A_KEY="/usr/bin:/bin")
    environ["WANDBKEY"] = "2c3d" * 10
    assert ordinary_variables(Settings()) == ordinary


def test_gits_settings_go_together(environ):
    environ["GIT_CONFIG_KEY_0"] = "url.https://me:hunter2@example.invalid/.insteadOf"
    assert not [name for name in ordinary_variables(Settings()) if name.startswith("GIT_CONFIG")]
    assert len(build_variables(Settings())) == 3


def test_the_operator_passes_and_withholds_by_name(environ):
    index = "https://me:hunter2@index.invalid"
    environ.update(HF_TOKEN="hunter3", PIP_INDEX_URL=index, HTTPS_PROXY=index, SALT="pepper-9")
    environ.update(KERNELYARD_PASS_ENV="HF_TOKEN, SALT,UNSET", KERNELYARD_WITHHOLD_ENV="SALT,HTTPS_PROXY")
    assert passed_variables(Settings()) == {"HF_TOKEN": "hunter3"}
    assert "SALT" not in ordinary_variables(Settings())
    assert build_variables(Settings()) == {"PIP_INDEX_URL": index}
    assert build_variables(Settings(runner="docker")) == {}
    assert mask_for(Request(), Settings()).output(b"hunter2 hunter3 pepper-9") == b"*** *** ***"


def test_a_password_that_is_a_word_garbles_nothing(environ):
    environ.update(PGPASSWORD="kernelyard", SHORT_TOKEN="test")
    assert not mask_for(Request(), Settings(pass_env=["SHORT_TOKEN"]))
    row = Row(params={"by": "triton"}, impl="triton", status="raised", detail="triton raised")
    masked = Mask.of(["triton", "raised"]).result(RowEnded(0, row))
    assert masked == RowEnded(0, row.model_copy(update={"detail": "*** ***"}))


def test_a_commit_that_a_secret_variable_holds_stays_in_the_result(environ):
    environ["DEPLOY_KEY"] = commit = ORDINARY["GITHUB_SHA"]
    learned = Learned({"source": {"commit": commit, "digest": commit}})
    assert mask_for(Request(), Settings()).result(learned) == learned


def test_a_requests_own_secrets_are_hidden_too(environ):
    env = {"HF_TOKEN": "hunter2", "MAX_JOBS": "2", "DB": "user=me password=hunter3"}
    source = {"git": "https://me:hunter4@example.invalid/a", "env": env, "build": "make PASSWORD=$HF_TOKEN"}
    request = Request(source=source, pytest=["--token=hunter5"])
    shown = redacted(request)
    assert shown.source.env == {"HF_TOKEN": "***", "MAX_JOBS": "2", "DB": "user=me password=***"}
    assert (shown.source.build, shown.pytest, redacted(shown)) == (source["build"], ["--token=***"], shown)
    assert b"hunter" not in mask_for(request, Settings()).output(b"hunter2 hunter3 hunter4 hunter5")


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("--password hunter2", "--password ***"),
        ("--api-key hunter2 --hf_token=hunter2", "--api-key *** --hf_token=***"),
        ("--license-key 'hunter2'", "--license-key '***'"),
        ("-u me:hunter2 --proxy-user=me:hunter2", "-u me:*** --proxy-user=me:***"),
        ("--max-tokens 100000 --eos-token endoftext --key hidden_size --sort-key median", None),
        ("--token-file secrets/hf --use-auth-token --verbose --token $HF_TOKEN", None),
        ("-u bench.py --user 100000:100000", None),
    ],
)
def test_a_secret_that_follows_its_flag_is_hidden(environ, typed, shown):
    for request in (
        Request(command=["tool", *typed.split()]),
        Request(source={"files": {"a": ""}, "build": f"tool {typed}"}),
    ):
        public = redacted(request)
        assert (
            public.source.build if public.source else " ".join(public.command)
        ) == f"tool {shown or typed}"
        assert redacted(public) == public
        assert mask_for(request, Settings()).output(typed.encode()).decode() == (shown or typed)


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("tool --api-key hunter2; make", "tool --api-key ***; make"),
        ("tool --api-key hunter2&&make", "tool --api-key ***"),
        ("echo $(tool --password hunter2) | tee log", "echo $(tool --password ***) | tee log"),
        ('tool "--api-key hunter2" "next"', 'tool "--api-key ***" "next"'),
        ("sh -c 'curl -u me:hunter2'", "sh -c 'curl -u me:***'"),
        ('curl -u me:"hunter2" -u "me":"hunter2"', 'curl -u me:"***" -u "me":"***"'),
        ('tool --api-key "$(login --token hunter2)"', 'tool --api-key "$(login --token ***"'),
        ("tool --password -hunter2 --token -u me:hunter2", "tool --password *** --token -u me:***"),
        (r"tool --api-key \$hunter2 --token hunter2", "tool --api-key *** --token ***"),
        ("curl -ume:hunter2", "curl -ume:***"),
        ("tool --password hun'ter'2", "tool --password ***"),
        (r'sh -c "tool --api-key \"hunter2\""', r'sh -c "tool --api-key \"***\""'),
        ("tool --verbose --use-auth-token --token=hunter2", "tool --verbose --use-auth-token --token=***"),
        ("tool --api-key \\\n  hunter2", "tool --api-key \\\n  ***"),
    ],
)
def test_a_flags_secret_is_found_inside_a_shells_line(environ, typed, shown):
    build = Request(source={"files": {"a": ""}, "build": typed})
    command = Request(command=["sh", "-c", typed])
    assert (redacted(build).source.build, redacted(command).command[-1]) == (shown, shown)
    for request in (build, command):
        assert mask_for(request, Settings()).output(b"got hunter2.") == b"got ***."


@pytest.mark.parametrize("secret", ["correct horse; staple", 'hunter"2', "hunter'2", "(hunter2)"])
def test_a_quoted_secret_is_hidden_whole(environ, secret):
    quoted = '"{}"'.format(secret.replace('"', r"\""))
    request = Request(source={"files": {"a": ""}, "build": f"tool --passphrase {quoted} -v"})
    assert redacted(request).source.build == 'tool --passphrase "***" -v'
    assert mask_for(request, Settings()).output(f"got {secret}.".encode()) == b"got ***."


def test_hiding_a_flags_first_word_does_not_uncover_the_token_after_it():
    request = Request(source={"files": {"a": ""}, "build": 'tool --token "Bearer hunter2hunter2"'})
    assert "hunter2" not in redacted(request).source.build


def test_a_command_gets_its_secret_and_the_service_keeps_none(tmp_path):
    files = {"tool.py": "import sys; print('got', sys.argv[2]); assert sys.argv[2] == 'hunter' + '2'"}
    body = {
        "device": "cpu",
        "source": {"files": files},
        "command": ["python", "tool.py", "--api-key", "hunter2"],
    }
    with Server(tmp_path) as server:
        path = f"/jobs/{server.http.post('/test', json=body).json()['id']}"
        job, log = server.http.get(path, params={"wait": 60}), server.http.get(f"{path}/log")
    assert job.json()["state"] == "passed"
    assert "got ***" in log.text
    assert "hunter2" not in job.text + log.text


def test_a_secret_is_masked_as_programs_write_it():
    secret = 'p@ss "wörd"\\/0123456789'
    encoded = "p%40ss%20%22w%C3%B6rd%22%5C%2F0123456789"
    for text in (secret, repr(secret)[1:-1], json.dumps(secret)[1:-1], encoded):
        assert Mask.of([secret]).result(f"<{text}>") == "<***>"
    for text in ("a&amp;b &lt;\"/'", "a&amp;b &lt;&quot;/'", "a%26b+%3C%22%2F%27", "a%26b%20%3C%22/%27"):
        assert Mask.of(["a&b <\"/'"]).file(text.encode()) == b"*" * len(text)
    summary = "FAILED a - assert '{}...{}...\nwaiting...not yet...done"
    assert Mask.of([RANDOM]).result(summary.format(RANDOM[:12], RANDOM[-13:-2])) == summary.format(
        "***", "***"
    )
    assert Mask.of([encoded]).result(secret) == "***"
    assert Mask.of([secret]).result("assert 'p@ss \"w...3456789' == 1") == "assert '***...***' == 1"
    message = "{}" + " and more" * 50 + " {}"
    assert Mask.of([secret]).result(message.format(secret[-9:], secret[:9])) == message.format("***", "***")


def test_the_log_is_the_same_however_the_writes_are_split(tmp_path):
    rng, secrets = random.Random(0), ["abcabcab", "cabbage", "two\nlines"]
    for trial in range(100):
        (folder := tmp_path / str(trial)).mkdir()
        text = b" ".join(rng.choices([*map(str.encode, secrets), b"abc", b"two\n", b"\xff"], k=12))
        log, stream = JobLog(folder / "log", 1, Mask.of(secrets)), io.BytesIO(text)
        with log.inlet(folder).open("ab", buffering=0) as worker:
            while worker.write(stream.read(rng.randint(1, 9))):
                log.catch_up()
        log.trim()
        for secret in secrets:
            text = text.replace(secret.encode(), b"***")
        assert log.path.read_bytes() == text


def test_a_flood_of_what_may_be_a_secret_still_fills_the_log(tmp_path):
    log = JobLog(tmp_path / "log", 1, Mask.of(["xxxxxx"]))
    log.inlet(tmp_path).write_bytes(b"x" * (8 << 20))
    log.catch_up()
    assert log.is_full()
    log.trim()


WITHHELD = {
    "PGPASSWORD": "pg-Hx71mQ",
    "GITHUB_PAT": "pat-Zr40kL",
    "OPENAI_APIKEY": "key-Wd93sB",
    "DATABASE_URL": "postgres://app:db-Tn58vC@db.invalid/app",
}
PASSED = {"HF_TOKEN": f"passed-{RANDOM * 2}", "KERNELYARD_PASS_ENV": "HF_TOKEN"}
LEAKY_TEST = f"""
import os, pathlib

def test_what_it_has():
    assert not os.environ.keys() & {{*{[*WITHHELD]}, "PIP_INDEX_URL"}}
    assert len(os.environ["HF_TOKEN"]) == {len(PASSED["HF_TOKEN"])}
    pathlib.Path("env.txt").write_text(str(dict(os.environ)))

def test_that_shortens():
    assert os.environ["HF_TOKEN"] == 1

def test_that_prints():
    print(dict(os.environ))
    assert False, os.environ["HF_TOKEN"] + os.environ["OWN_TOKEN"]
"""


def run_leaky_job(server, secrets=(), **source):
    """On a service whose node has WITHHELD and PASSED. Gives the log, if no file has a secret."""
    source |= {"files": {"test_it.py": LEAKY_TEST}, "env": {"OWN_TOKEN": "own-Kp26gJ"}}
    request = {"source": source, "pytest": [], "collect": ["env.txt"], "device": "cpu"}
    job = server.job(server.submit(request), wait=240)
    assert [test.outcome for test in job.tests] == ["passed", "failed", "failed"], server.log(job.id)
    assert "******" in job.tests[2].message and b"'HF_TOKEN': '***" in server.client.file(job.id, "env.txt")
    kept = b"".join(path.read_bytes() for path in server.state_dir.rglob("*") if path.is_file())
    for secret in (*WITHHELD.values(), "db-Tn58vC", "own-Kp26gJ", "passed-q7", RANDOM[-8:], *secrets):
        assert secret.encode() not in kept + server.output.encode(), secret
    return server.log(job.id)


class PrivateIndex(BaseHTTPRequestHandler):
    def do_GET(self):
        allowed = self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:pip@Qy82').decode()}"
        body = io.BytesIO()
        if self.path.endswith(".whl"):
            with zipfile.ZipFile(body, "w") as wheel:
                wheel.writestr(
                    "private-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: private\nVersion: 1\n"
                )
                wheel.writestr("private-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
                wheel.writestr("private-1.dist-info/RECORD", "")
        else:
            body.write(b'<!doctype html><a href="private-1-py3-none-any.whl">1</a>')
        self.send_response(200 if allowed else 401)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(body.getvalue())


@pytest.mark.slow
def test_a_build_uses_a_private_index_and_nothing_keeps_a_secret(tmp_path):
    with HTTPServer(("127.0.0.1", 0), PrivateIndex) as index:
        threading.Thread(target=index.serve_forever, daemon=True).start()
        url = f"http://me:pip%40Qy82@127.0.0.1:{index.server_port}/simple"
        env = WITHHELD | PASSED | {"PIP_INDEX_URL": url, "PIP_CONFIG_FILE": os.devnull, "COLOUR": "teal"}
        with Server(tmp_path, env=env, cache_dir=tmp_path / "cache") as server:
            build = 'echo "$COLOUR <${PIP_INDEX_URL#*me:}>"'
            log = run_leaky_job(server, ["Qy82"], requirements=["private"], build=build)
        index.shutdown()
    assert "Successfully installed private-1" in log and "teal <***@127.0.0.1" in log
