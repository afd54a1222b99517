"""The generated file, before it meets a pool."""

import importlib.metadata
import io
import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from support.jobs.common import IMPORT_ALL
from support.software.cache import CLONE

from condor_mpi.generator.bundle import make_wrapper

OPTIONS = ["--mpi-prefix", "/opt/my mpi", "--exclude", "$(touch pwned)\n`touch pwned`"]


def _generate(folder, *words, **environment):
    command = [sys.executable, "-m", "condor_mpi", "wrapper", *words]
    environment = {**os.environ, **environment}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def _sources(wrapper):
    return json.loads(zipfile.ZipFile(wrapper).read("sources.json"))


@pytest.fixture(scope="module")
def wrapper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wrapper")
    assert _generate(folder, *OPTIONS, "-o", "wrapper", PYTHONHASHSEED="1").returncode == 0
    return folder / "wrapper"


def test_the_same_options_give_the_same_bytes(wrapper, tmp_path):
    other = {"PYTHONHASHSEED": "2", "TZ": "Asia/Tokyo", "XDG_CACHE_HOME": str(tmp_path / "cache")}
    _generate(tmp_path, *OPTIONS, "-o", "other name", **other)
    assert (tmp_path / "other name").read_bytes() == wrapper.read_bytes() == make_wrapper(OPTIONS)


def test_its_head_says_what_made_it_and_with_which_defaults(wrapper):
    head = b"\n".join(wrapper.read_bytes().split(b"\n")[:3]).decode()
    assert "made by condor-mpi 0." in head
    assert "# Defaults: --mpi-prefix '/opt/my mpi' --exclude" in head


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_help_works_in_any_environment_and_defaults_stay_text(wrapper, shell):
    junk = {"PYTHONHOME": "/nowhere", "PYTHONSTARTUP": "x", "LC_ALL": "C", "TMPDIR": "/nowhere"}
    environment = {**junk, "PATH": f"{os.path.dirname(sys.executable)}:/usr/bin"}
    command = [shell, "wrapper", "--help"]
    done = subprocess.run(command, cwd=wrapper.parent, env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"universe = parallel" in done.stdout
    assert b"--mpi-prefix '/opt/my mpi'" in done.stdout
    assert os.listdir(wrapper.parent) == ["wrapper"]


def test_it_carries_its_libraries_with_their_licences(wrapper):
    names = set(zipfile.ZipFile(wrapper).namelist())
    assert names >= {f"licences/{name}" for name in ("condor-mpi", "psutil", "tenacity")}
    assert {"psutil/__init__.py", "tenacity/__init__.py"} <= _sources(wrapper).keys()


def test_it_carries_a_module_that_a_later_psutil_adds(tmp_path):
    installed = importlib.metadata.distribution("psutil")
    for file in installed.files:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file.locate(), tmp_path / file)
    (tmp_path / "psutil/_enums.py").write_text("LATER = True\n")
    with open(next(tmp_path.glob("*.dist-info/RECORD")), "a") as record:
        record.write("psutil/_enums.py,,\n")
    _generate(tmp_path, "-o", "wrapper")
    names = _sources(tmp_path / "wrapper")
    assert ("psutil/_enums.py" in names, "psutil/_pswindows.py" in names) == (True, False)


def test_it_packs_every_module_of_a_node_and_each_imports_from_it(wrapper, tmp_path):
    command = [sys.executable, "-I", "-S", "-c", IMPORT_ALL, wrapper, tmp_path]
    _, *packed = subprocess.check_output(command, cwd=tmp_path, text=True).split()
    sources = {path.relative_to(CLONE) for path in (CLONE / "condor_mpi").rglob("*.py")}
    elsewhere = ("__main__.py", "access", "cli", "generator", "pool")
    assert set(packed) == {str(path) for path in sources if path.parts[1] not in elsewhere}


def test_a_wrapper_that_was_cut_short_says_so(wrapper, tmp_path):
    (tmp_path / "half").write_bytes(wrapper.read_bytes()[:100_000])
    done = subprocess.run(["sh", "half", "true"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 125
    assert done.stderr.startswith("condor-mpi: the wrapper is damaged")


@pytest.mark.parametrize("part", ["common", "launch", "output", "rest"])
def test_damaged_bytecode_is_found_before_the_program_starts(wrapper, tmp_path, part):
    data = bytearray(wrapper.read_bytes())
    for member in zipfile.ZipFile(wrapper).infolist():
        if member.filename.endswith(f"/{part}"):
            data[member.header_offset + member.compress_size] ^= 1
    (tmp_path / "damaged").write_bytes(data)
    command = ["sh", "damaged", "--per-node", "echo", "ran"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (125, "")
    assert "the wrapper is damaged" in done.stderr


def test_a_closed_stdin_reads_as_empty(wrapper, tmp_path):
    command = ["sh", "-c", '"$0" --per-node wc -c <&-', wrapper]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "0\n", "")


def test_a_psutil_that_does_not_load_names_both_architectures(wrapper, tmp_path):
    original, data = zipfile.ZipFile(wrapper), wrapper.read_bytes()
    foreign = io.BytesIO(data[: data.index(b"PK\3\4")])
    settings = {**json.loads(original.read("settings.json")), "machine": "riscv64"}
    with zipfile.ZipFile(foreign, "a") as archive:
        for name in set(original.namelist()) - {"settings.json"}:
            archive.writestr(name, b"\x7fELF" if name.endswith(".so") else original.read(name))
        archive.writestr("settings.json", json.dumps(settings))
    (tmp_path / "foreign").write_bytes(foreign.getvalue())
    done = subprocess.run(["sh", "foreign", "true"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 125
    assert f"for riscv64, which does not load on this {os.uname().machine} host" in done.stderr


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["-o", "missing/wrapper"], "cannot write the wrapper to missing/wrapper"),
        (["-o", "."], "not a plain file"),
        (["-o", "wrapper", "./solver"], "the program is named in `arguments`"),
        (["--grace", "soon", "-o", "wrapper"], "--grace soon"),
        ([], "-o"),
    ],
)
def test_a_bad_call_says_why_and_keeps_the_old_file(tmp_path, words, said):
    (tmp_path / "wrapper").write_text("old")
    done = _generate(tmp_path, *words)
    assert (done.returncode, done.stderr.count("\n")) == (125, 1)
    assert said in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"wrapper": "old"}


def test_output_that_its_reader_never_took_is_no_success(wrapper, tmp_path):
    command = ["sh", wrapper, "--per-node", "--transfer-timeout", "1", "seq", "50000"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        assert process.wait(120) == 125
    [events] = tmp_path.rglob("events.jsonl")
    assert "stdout or stderr is not whole" in events.read_text()


def test_a_node_unpacks_only_the_parts_of_the_bytecode_that_it_needs(wrapper):
    start = """if True:
        import sys, zipfile
        archive, parts = zipfile.ZipFile(sys.argv[1]), []
        exec(archive.read("loader.py"))
        unmarshal = (loader := install(archive.read))._unmarshal
        loader._unmarshal = lambda part, offset: parts.append(part) or unmarshal(part, offset)
        import condor_mpi.node.boot.wrapper, condor_mpi.batch.htcondor.job
        print(*parts)
        import condor_mpi.node.ranks.ranks, condor_mpi.mpi.openmpi
        import condor_mpi.node.ranks.copies.watch, condor_mpi.node.files.transfers
        print(*parts)
        import condor_mpi.node.head.port, condor_mpi.node.head.job_facts
        import condor_mpi.protocol.head.head
        print(*parts)
    """
    said = subprocess.check_output([sys.executable, "-I", "-S", "-c", start, wrapper], text=True)
    worker = "common launch copies output"
    assert said.splitlines() == ["common", worker, f"{worker} head"]


def test_a_worker_starts_without_the_costly_parts_of_the_standard_library(wrapper):
    start = """if True:
        import sys, zipimport
        read = zipimport.zipimporter(sys.argv[1]).get_data
        exec(read("loader.py"))
        install(read)
        import condor_mpi.node.boot.wrapper, condor_mpi.batch.htcondor.job
        import condor_mpi.node.ranks.ranks, condor_mpi.mpi.openmpi, condor_mpi.mpi.hydra
        import condor_mpi.node.ranks.copies.watch
        # Nor to say how a rank has ended, when there may be no descriptor left for an import.
        from condor_mpi.node.ranks.launch.pmi_proxy import PmiProxy
        proxy = PmiProxy.__new__(PmiProxy)
        proxy.variables = {"HYDRA_LAUNCHER": "", "PMIX_MCA_bfrops": ""}
        proxy.foreign_family(b"x"), proxy.missed_pmix(b"x"), proxy.ran_a_launcher(b"x")
        condor_mpi.model.values.signal_name(15)
        print(*sys.modules)
    """
    said = subprocess.check_output([sys.executable, "-I", "-S", "-c", start, wrapper], text=True)
    costly = {
        "_hashlib",
        "ctypes",
        "enum",
        "json",
        "re",
        "socket",
        "threading",
        "typing",
        "shutil",
        "psutil",
    }
    assert costly.intersection(said.split()) == set()


def test_a_node_can_import_everything_without_the_file(wrapper):
    start = """if True:
        import sys, zipfile
        archive = zipfile.ZipFile(sys.argv[1])
        exec(archive.read("loader.py"))
        loader = install(archive.read)
        import condor_mpi.node.boot.wrapper
        archive.close()
        import condor_mpi.node.head.port, condor_mpi.node.files.transfers, tenacity
        import condor_mpi.node.ranks.ranks, condor_mpi.node.ranks.copies.watch
        print(loader.get_source("condor_mpi.node.script.client"), end="")
    """
    said = subprocess.check_output([sys.executable, "-I", "-S", "-c", start, wrapper], text=True)
    assert said == (CLONE / "condor_mpi/node/script/client.py").read_text()
