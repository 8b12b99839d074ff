"""What can be checked of deploy/ without a container engine, Kubernetes or Slurm: schemas, and the commands."""

import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.request import urlopen

import jsonschema
import numpy as np
import pandas as pd
import pytest
import yaml

from tests.cluster.processes import ROOT, finished, require, started, wait_until, write_trips
from tests.servers import KEY, S3, SECRET, free_ports, require_weed

DEPLOY = ROOT / "deploy"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
DASK_JOB = yaml.safe_load((DEPLOY / "daskjob.yaml").read_text())
PODS = {"job": DASK_JOB["spec"]["job"]["spec"]} | {
    role: part["spec"] for role, part in DASK_JOB["spec"]["cluster"]["spec"].items()
}


class Host:
    """Runs a container's command on this machine: its paths, names and ports become local ones."""

    def __init__(self, folder):
        self.folder, (self.port, s3_port) = folder, free_ports(2)
        self.s3 = S3(s3_port)
        self.changes = {
            r"/opt/dnorm/deploy/tls/dask.yaml": str(folder / "dask.yaml"),
            r"/opt/dnorm": str(ROOT),
            r"/etc/dnorm/tls": str(folder / "tls"),
            r"=/data$": f"={folder}",
            r"(?<=//)(scheduler|dnorm-scheduler|s3|\$\(POD_IP\))(?=:)|0\.0\.0\.0": "127.0.0.1",
            r"\b8786$": str(self.port),
            r"\b8333\b": str(s3_port),
            r"\$\{DNORM_S3_KEY.*\}": KEY,
            r"\$\{DNORM_S3_SECRET.*\}": SECRET,
            r"\$\(DASK_WORKER_NAME\)": "worker",
        }
        (folder / "dask.yaml").write_text(self.local((DEPLOY / "tls/dask.yaml").read_text()))

    def local(self, text):
        return re.sub("|".join(f"(?P<n{n}>{old})" for n, old in enumerate(self.changes)), self._new, text)

    def _new(self, found):
        return [*self.changes.values()][int(found.lastgroup[1:])]

    def process(self, command, environment):
        return [*map(self.local, command)], {name: self.local(value) for name, value in environment.items()}

    def service(self, name):
        return self.process(SERVICES[name]["command"], SERVICES[name]["environment"])

    def pod(self, role):
        (container,) = PODS[role]["containers"]
        values = {entry["name"]: entry["value"] for entry in container["env"] if "value" in entry}
        assert container["envFrom"] == [{"secretRef": {"name": "dnorm-storage"}}]
        return self.process(container["command"], values | self.s3.environment)


def answers(url):
    try:
        return urlopen(url, timeout=5).status == 200
    except OSError:
        return False


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """With the Compose stack's certificates, S3 server and sample."""
    require_weed()
    require(shutil.which("openssl"), "openssl is not on PATH")
    host = Host(tmp_path_factory.mktemp("host"))
    finished(*host.service("certificates"))
    command, environment = host.service("s3")
    inner = [
        "s3.port.grpc",
        *(f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")),
    ]
    ports = [f"-{name}={port}" for name, port in zip(inner, free_ports(len(inner)), strict=True)]
    quick = ["-volume.minFreeSpace=0", "-master.electionTimeout=300ms", "-master.heartbeatInterval=100ms"]
    with started(["weed", *command, *ports, *quick], environment, cwd=host.folder):
        wait_until(lambda: answers(host.local(SERVICES["s3"]["healthcheck"]["test"][-1])))
        finished(*host.service("sample"))
        yield host


@pytest.mark.parametrize("kind", ["service", "pod"])
def test_the_scheduler_worker_and_job_commands_work_together_over_tls(host, tmp_path, kind):
    if host.s3.fs.exists("data/clean"):
        host.s3.fs.rm("data/clean", recursive=True)
    process = getattr(host, kind)
    with ExitStack() as stack:
        log = stack.enter_context(open(tmp_path / "log", "w"))
        for role in ("scheduler", "worker"):
            stack.enter_context(started(*process(role), stderr=log, cwd=tmp_path))
        assert json.loads(finished(*process("job"), cwd=tmp_path))["rows"] == 40_000
        assert refuses_a_client_without_a_certificate(host)
    raw, clean = (pd.read_parquet(f"data/{name}", filesystem=host.s3.fs) for name in ("raw", "clean"))
    logged = np.log1p(raw)
    np.testing.assert_allclose(clean, (logged - logged.mean()) / logged.std(ddof=0), atol=1e-12)
    logs = (tmp_path / "log").read_text()
    assert re.search(r"Register worker .*tls://127.0.0.1", logs)
    assert "Receive client connection" in logs
    assert SECRET not in logs


def refuses_a_client_without_a_certificate(host):
    context = ssl.create_default_context(cafile=host.folder / "tls/ca.pem")
    context.check_hostname = False
    with context.wrap_socket(socket.create_connection(("127.0.0.1", host.port), timeout=60)) as connection:
        try:
            return not connection.recv(1)
        except (ssl.SSLError, ConnectionError):
            return True


def test_the_s3_server_wants_credentials(host):
    with pytest.raises(OSError, match="403"):
        urlopen(f"{host.s3.endpoint}/data/raw/part-0.parquet", timeout=60)


def test_the_key_is_private_and_certificates_are_kept(host):
    files = {path: path.read_bytes() for path in (host.folder / "tls").iterdir()}
    assert {path.name for path in files} == {"ca.pem", "cert.pem", "key.pem"}
    assert not (host.folder / "tls/key.pem").stat().st_mode & 0o077
    finished(*host.service("certificates"))
    assert {path: path.read_bytes() for path in files} == files


def test_compose_accepts_the_stack_and_publishes_on_loopback_only():
    program = require(shutil.which("docker-compose"), "docker-compose is not on PATH")
    command = [program, "-f", DEPLOY / "compose.yaml", "config", "--format", "json"]
    stack = json.loads(finished(command, {"DNORM_S3_KEY": KEY, "DNORM_S3_SECRET": SECRET}))
    assert {port["host_ip"] for one in stack["services"].values() for port in one.get("ports", ())} == {"127.0.0.1"}
    with started(command, {"DNORM_S3_KEY": KEY, "DNORM_S3_SECRET": ""}, stderr=subprocess.PIPE) as process:
        assert "choose a secret" in process.communicate()[1]


def closed(schema):
    """Kubernetes drops a field that it does not know, so a misspelt one must fail here."""
    if not isinstance(schema, dict):
        return schema
    strict = {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
    return strict | {key: closed(value) for key, value in schema.items()}


def test_the_dask_job_meets_the_operators_schema():
    folder = require(os.environ.get("DNORM_TEST_OPERATOR"), "DNORM_TEST_OPERATOR does not name dask-kubernetes' folder")
    (path,) = Path(folder).glob("**/crds/daskjob.yaml")
    definition = yaml.load(path.read_text(), yaml.CSafeLoader)["spec"]
    (version,) = definition["versions"]
    assert DASK_JOB["apiVersion"] == f"{definition['group']}/{version['name']}"
    validator = jsonschema.Draft4Validator(closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"]))
    validator.validate(DASK_JOB["spec"])
    assert not validator.is_valid(json.loads(json.dumps(DASK_JOB["spec"]).replace("readOnly", "readonly")))


def test_the_image_is_not_root_and_holds_the_files_that_commands_name():
    assert re.findall(r"^USER (.*)", DOCKERFILE, re.MULTILINE) == [str(PODS["job"]["securityContext"]["fsGroup"])]
    included = re.findall(r"^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    named = re.findall(r"/opt/dnorm/([\w./-]+)", DOCKERFILE + json.dumps([SERVICES, DASK_JOB]))
    named += re.findall(r'^path = "(deploy/.*)"', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)
    assert {*named} == {name for name in included if name.startswith("deploy/")}
    assert all((ROOT / name).exists() for name in included)


def test_after_the_images_last_step_a_job_compiles_nothing(tmp_path):
    cache = {"DNORM_CACHE_DIR": str(tmp_path / "kernels")}
    (step,) = re.findall(r"^RUN (\[.*)", DOCKERFILE, re.MULTILINE)
    finished(json.loads(step.replace("/opt/dnorm", str(ROOT))), cache)
    defined = sum(len(re.findall(r"^@(brief_)?kernel", path.read_text(), re.M)) for path in ROOT.glob("dnorm/**/*.py"))
    assert len([*(tmp_path / "kernels").iterdir()]) == defined
    code = "import sys, dnorm; dnorm.run(*sys.argv[1:]); print('numba' in sys.modules)"
    source = write_trips(tmp_path / "trips")
    assert finished([sys.executable, "-c", code, source, tmp_path / "out", "robust"], cache) == "False\n"


def test_the_slurm_script_runs_a_job_on_the_workers_that_it_submits(tmp_path):
    """`sbatch` and `scancel` are stand-ins that run and end the submitted script here."""
    for name, body in {
        "sbatch": 'cp "$1" "$HOME/job"; bash "$HOME/job" >"$HOME/log" 2>&1 </dev/null & echo "Submitted batch job $!"',
        "scancel": 'echo "$1" >"$HOME/cancelled"',
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    options = ["--interface", loopback, "--jobs=1", "--cores=1", "--memory=1GB", "--queue=short", "--patience=2m"]
    job = ["run", write_trips(tmp_path / "trips"), tmp_path / "out", "--json"]
    environment = {"HOME": str(tmp_path), "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    environment["XDG_CACHE_HOME"] = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    out = finished([sys.executable, DEPLOY / "slurm.py", *options, "--", *job], environment)
    assert json.loads(out)["rows"] == 10_000
    assert {"#SBATCH -p short", "#SBATCH -t 04:00:00"} <= {*(tmp_path / "job").read_text().splitlines()}
    assert re.search(r"Registered to: +tls://127.0.0.1", (tmp_path / "log").read_text())
    assert (tmp_path / "cancelled").exists()
    assert not [*tmp_path.glob(".dnorm-tls-*")]
