"""`condor-mpi submit`, on a real pool."""

import json
import os
import shutil

import pytest
from hypothesis import given, settings
from support import MPIS, wait_until
from support.jobs import events
from support.strategies import WORDS

ARGV = "import os, sys; print([os.fsencode(word).hex() for word in sys.argv[1:]])"


def submit(pool, job_dir, *words, **where):
    done = pool.cli("submit", *words, cwd=job_dir, **where)
    return pool.job(done.stdout.strip(), job_dir), done.stderr


def refusal(pool, job_dir, *words):
    done = pool.cli("submit", *words, cwd=job_dir, check=False)
    assert done.returncode in (125, 127) and not done.stdout and "Traceback" not in done.stderr
    assert pool.as_user("condor_q", "-af", "ClusterId").stdout == ""
    return done.stderr


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_one_command_runs_the_printed_layout_even_in_larger_slots(pool, job_dir):
    mpi = MPIS["mpich"]
    shutil.copyfile(mpi.build("tests/support/programs/hello.c"), job_dir / "hello")
    job, said = submit(pool, job_dir, "-N", 3, "--mpi-prefix", mpi.prefix, "./hello")
    assert "3 ranks on 3 nodes (1 per node)" in said and "1 GiB per CPU" in said
    assert f"hello-{job.cluster}.out" in said and "Sends:   hello" in said
    assert job.wait().exit_code == 0
    assert (job_dir / f"hello-{job.cluster}.out").read_text().count("of 3 sum 3") == 3


def test_wait_streams_output_and_exits_with_the_jobs_code(pool, job_dir):
    script(job_dir / "fail", 'echo "said $CONDOR_MPI_SIZE"; [ $CONDOR_MPI_RANK != 0 ] || exit 7')
    done = pool.cli("submit", "-n", 3, "--wait", "./fail", cwd=job_dir, check=False)
    assert done.returncode == 7 and "3 ranks on 2 nodes" in done.stderr
    assert set(done.stdout.splitlines()) == {"said 3"}


def test_files_that_the_command_names_are_there_on_every_node(pool, job_dir):
    elsewhere = pool.workdir()
    names = ["data/a b.dat", "q\"$(x)'.dat", "é;#=.dat", "case/deep/mesh", "opt.dat", "extra"]
    for name in names:
        (job_dir / name).parent.mkdir(parents=True, exist_ok=True)
        (job_dir / name).write_text(f"{name}\n")
    (elsewhere / "far").write_text("far\n")
    (elsewhere / "big").mkdir()
    (elsewhere / "big/linked").write_text("linked\n")
    (job_dir / "link").symlink_to(elsewhere / "big")
    (job_dir / "unnamed").write_text("stays")
    script(
        job_dir / "show",
        'cat "$1" "$2" "$3" "$4/deep/mesh" "${5#*=}" extra "$6" "$7/linked" > seen.$NODE_RANK\n'
        "[ ! -e unnamed ] && mkdir case/__pycache__ && touch case/__pycache__/x.pyc",
    )
    far = f"../{elsewhere.name}/far"
    arguments = [job_dir / names[0], *names[1:3], "case", "--in=opt.dat", far, "link", "/etc/hosts"]
    job, said = submit(pool, job_dir, "-N", 2, "--per-node", "-i", "extra", "./show", *arguments)
    assert (
        f"{far} is called .condor-mpi-outside{elsewhere}/far on" in said
        and "/etc/hosts is not sent" in said
    )
    assert job.wait().exit_code == 0
    assert not list(job_dir.glob("**/__pycache__"))
    for node in (0, 1):
        assert (job_dir / f"seen.{node}").read_text().splitlines() == [*names, "far", "linked"]


def test_any_arguments_and_name_reach_the_job_byte_for_byte(pool, job_dir):
    words = ["$$(x)", "$$([1+1])", "$(Node)", "$ENV(HOME)", "", "it's", '\\"', "\udcff", "-x"]

    @settings(max_examples=300)
    @given(WORDS)
    def collect(word):
        words.append(word)

    collect()
    words.append("ends in \\")
    name = 'my "job" $(x)'
    job, _ = submit(pool, job_dir, "-N", 1, "--name", name, "python3", "-c", ARGV, *words)
    assert job.wait().stdout == f"{[os.fsencode(word).hex() for word in words]}\n"
    assert job.attribute("JobBatchName") == name


def test_site_options_setup_variables_and_raw_lines_apply_without_getenv(pool, job_dir):
    (job_dir / "site.sh").write_text("export ORDER=site\n")
    (job_dir / "own.sh").write_bytes(b'export ORDER="$ORDER own"\r\n')
    site = f"--setup {job_dir}/site.sh -x OF_SITE -x UNSET"
    env = {"_CONDOR_CONDOR_MPI_OPTIONS": site, "OF_SITE": "s", "MINE": "two\nlines $(x)"}
    job, _ = submit(
        pool, job_dir, "-N", 2, "--script", "--setup", "own.sh", "-x", "MINE",
        "--memory", "0.5g", "--disk", "10 MB", "--requirements", "SlotID == 2",
        "-a", 'Requirements = Machine != "ep1"', "-a", '+Project = "p"', "-a", "Output = chosen",
        "sh", "-c", 'mpirun -n 1 printenv ORDER OF_SITE MINE', env=env,
    )  # fmt: skip
    assert job.wait().exit_code == 0
    assert (job_dir / "chosen").read_text() == "site own\ns\ntwo\nlines $(x)\n"
    assert {job.slot_of(0), job.slot_of(1)} == {"slot2@ep2", "slot2@ep3"}
    assert job.attribute('join(" ", RequestMemory, RequestDisk, Project)') == "512 10240 p"
    assert job.attribute("Environment") == ""


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (["-N", 7, "true"], "7 nodes, and the slots have room for 6"),
        (["-N", 1, "-c", 3, "true"], "3 CPUs per node, and the largest slot has 2 CPUs"),
        (["-N", 1, "--memory", "3G", "true"], "6 slots (2 CPUs, 2 GiB of memory)"),
        (["-N", 1, "--gpus", 1, "true"], "1 GPU per node"),
        (["-N", 1, "--shared-fs", "true"], "FileSystemDomain"),
        (["-N", 1, "--requirements", "Cpus >", "true"], "condor_submit cannot use"),
        (["-N", 2, "-c", 2, "-n", 5, "true"], "2 + 2 = 4"),
        (["-N", 1, "-i", "absent", "true"], "the input absent does not exist"),
        (["-N", 2, "python3", "-u", "typo.py"], "the script typo.py was not found"),
        (["-N", 1, "-a", "log = logs/log", "true"], "logs"),
    ],
)
def test_job_that_cannot_run_is_refused_before_anything_is_queued(pool, job_dir, words, why):
    assert why in refusal(pool, job_dir, *words)


def test_python_script_is_never_handed_to_a_shell(pool, job_dir):
    (job_dir / "pi.py").write_text("import mpi4py\n")
    assert "write `python3 ./pi.py`" in refusal(pool, job_dir, "-N", 2, "./pi.py")


def test_force_queues_a_job_that_cannot_fit(pool, job_dir):
    job, _ = submit(pool, job_dir, "-N", 7, "--force", "true")
    assert job.attribute("JobStatus") == "1"


def test_dry_run_files_work_as_a_dag_node_that_is_retried(pool, job_dir):
    flag = pool.shared_dir() / "failed-once"
    script(job_dir / "flaky", f"[ -e {flag} ] || {{ touch {flag}; exit 3; }}; echo done > result")
    done = pool.cli("submit", "-N", 1, "--dry-run", "--json", "./flaky", cwd=job_dir)
    assert json.loads(done.stdout)["submit_file"] == "flaky.sub"
    assert pool.as_user("condor_q", "-af", "ClusterId").stdout == ""
    assert "flaky.sub exists already" in refusal(pool, job_dir, "-N", 2, "--dry-run", "./flaky")
    (job_dir / "a.dag").write_text("JOB a flaky.sub\nRETRY a 1\n")
    quickly = {"_CONDOR_DAGMAN_USER_LOG_SCAN_INTERVAL": "1"}
    dag = pool.as_user("condor_submit_dag", "a.dag", cwd=job_dir, env=quickly).stdout.split()
    assert pool.job(dag[dag.index("cluster") + 1], job_dir).wait().exit_code == 0
    assert flag.exists() and (job_dir / "result").read_text() == "done\n"


def test_carried_mpi_keeps_its_links_and_is_not_delivered(pool, job_dir):
    mpi, copy = MPIS["mpich"], job_dir / "my mpi"
    for folder in ("bin", "lib"):
        (copy / folder).mkdir(parents=True)
    patterns = ["bin/mpirun", "bin/mpiexec*", "bin/hydra_pmi_proxy", "lib/libmpi.so*"]
    for path in (path for pattern in patterns for path in mpi.prefix.glob(pattern)):
        shutil.copy(path, copy / path.relative_to(mpi.prefix), follow_symlinks=False)
    shutil.copy(mpi.build("tests/support/programs/hello.c"), job_dir / "hello")
    script(job_dir / "run", 'command -v mpirun; test -L .carried-mpi/lib/libmpi.so && exec "$1"')
    libraries = f"export LD_LIBRARY_PATH={mpi.prefix}/lib\n"
    (job_dir / "libraries.sh").write_text(libraries)
    job, _ = submit(
        pool,
        job_dir,
        "-N",
        2,
        "--carry-mpi",
        "my mpi",
        "--setup",
        "libraries.sh",
        "./run",
        "./hello",
    )
    result = job.wait()
    assert result.exit_code == 0 and result.stdout.count("of 2 sum 1") == 2
    assert result.stdout.count("/.carried-mpi/bin/mpirun") == 2
    assert not list(job_dir.glob("*carried*"))


def test_checkpointing_job_goes_on_after_losing_a_node(pool, job_dir):
    script(
        job_dir / "long",
        'if [ -e restart ]; then echo "resumed $(cat restart)"; exit; fi\n'
        "echo $CONDOR_MPI_RANK > new; mv new restart; exec sleep 300",
    )
    options = ["--checkpoint", "restart", "--checkpoint-every", 1]
    job, _ = submit(pool, job_dir, "-N", 2, *options, "./long")
    saved = f".condor-mpi/{job.id}/checkpoints/*/"
    job.wait_until(lambda: list(job_dir.glob(f"{saved}node-1/restart")), what="a checkpoint")
    job.wait_until(lambda: list(job_dir.glob(f"{saved}manifest.json")), what="its manifest")
    pool.kill(job.host_of(1), job.wrapper_pid(1))
    result = job.wait()
    assert (result.exit_code, result.starts) == (0, 2)
    assert sorted(result.stdout.splitlines()) == ["resumed 0", "resumed 1"]


def test_job_whose_wrapper_never_starts_is_held_and_can_be_released(make_pool):
    pool = make_pool(1, config="PERIODIC_EXPR_INTERVAL = 1\nPERIODIC_EXPR_TIMESLICE = 1")
    job_dir = pool.workdir()
    pool.cli(
        "submit", "-N", 2, "--dry-run", "-a", "periodic_hold = Unknown > 1", "true", cwd=job_dir
    )
    (job_dir / "true.wrapper").write_text("#!/no/such/shell\n")
    # As if it had been started nearly 20 times already.
    done = pool.as_user("condor_submit", "-terse", "true.sub", "MY.NumShadowStarts=19", cwd=job_dir)
    job = pool.job(done.stdout.split()[0], job_dir)
    job.wait_for_event(events.HELD, "keeps restarting")
    starts = int(job.attribute("NumShadowStarts"))
    job.release()
    wait_until(lambda: int(job.attribute("NumShadowStarts")) > starts + 1, 60, "two more starts")
    assert len(job.events(events.HELD)) == 1


def test_a_hold_that_htcondor_counted_but_dropped_buys_no_more_starts(make_pool):
    pool = make_pool(1, config="PERIODIC_EXPR_INTERVAL = 1\nPERIODIC_EXPR_TIMESLICE = 1")
    job_dir = pool.workdir()
    pool.cli("submit", "-N", 9, "--dry-run", "true", cwd=job_dir)  # too large to start
    job = pool.job(
        pool.as_user("condor_submit", "-terse", "true.sub", cwd=job_dir).stdout.split()[0], job_dir
    )
    pool.on("ap", "condor_qedit", job.id, "NumShadowStarts=21", "NumHolds=1", "HoldReasonCode=3")
    job.wait_for_event(events.HELD, "keeps restarting")


def test_python_api_submits_in_place_where_the_schedd_takes_only_fs(make_pool):
    only_fs = {"ap": "SCHEDD.SEC_WRITE_AUTHENTICATION_METHODS = FS"}
    pool = make_pool(2, cpus=4, partitionable=True, shared_filesystem=True, host_config=only_fs)
    job_dir = pool.workdir()
    script(job_dir / "where", "pwd")
    code = f"""if True:
        import condor_mpi
        request = dict(cpus=2, shared_fs=True, directory={str(job_dir)!r})
        try:
            condor_mpi.submit(["./where"], nodes=5, **request)
        except condor_mpi.NeverFitsError as error:
            print(error)
        job = condor_mpi.submit(["./where"], nodes=2, **request)
        print(job.wait(90), job.id)
    """
    *refused, last = pool.as_user("python3", "-c", code).stdout.splitlines()
    assert "5 nodes with 2 CPUs and 2 GiB of memory each" in refused[0] and "for 4" in refused[0]
    assert last.startswith("0 ")
    assert pool.job(last[2:], job_dir).wait().stdout == f"{job_dir}\n" * 4


def test_dry_run_replaces_no_file_of_the_users(pool, job_dir):
    for name in ("cat.stdin", "other"):
        (job_dir / name).write_text(name)
    words = "submit", "--dry-run", "-N", 1, "--stdin", "other", "cat"
    assert "cat.stdin exists already" in pool.cli(*words, cwd=job_dir, check=False).stderr
    assert (job_dir / "cat.stdin").read_text() == "cat.stdin"
    pool.cli(words[0], "--force", *words[1:], cwd=job_dir)
    pool.cli(*words, cwd=job_dir)
    assert (job_dir / "cat.stdin").read_text() == "other"


@pytest.mark.parametrize("words", [(), ("--array", "1-2")], ids=["job", "array"])
def test_a_colleagues_records_that_are_closed_to_us_are_named(pool, job_dir, words):
    job_dir.chmod(0o777)
    pool.as_user("mkdir", ".condor-mpi", cwd=job_dir, user="colleague")
    refused = pool.cli("submit", "-N", 1, *words, "true", cwd=job_dir, check=False)
    assert refused.returncode == 125
    assert "/.condor-mpi, in which jobs keep" in refused.stderr and "chmod g+w" in refused.stderr
