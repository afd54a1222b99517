"""With `submit`, output goes back to where its path leads, and run records never travel."""

from support.jobs.common import script

ODD = 'a b;=%"$(x)é'


def run(pool, job_dir, *words):
    done = pool.cli("submit", "--per-node", *words, cwd=job_dir)
    result = pool.job(done.stdout.strip(), job_dir).wait()
    assert result.exit_code == 0, result.stderr
    return result


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_output_returns_to_the_path_that_the_argument_named(pool, job_dir):
    top, run_dir = job_dir, job_dir / "run"
    old = ["out.dat", "abs/old", "linked/old", f"{ODD}/old", "given", "whole/old"]
    unrelated = ["run/out.dat", "run/old", "run/whole/old", "run/new", "run/given"]
    write(top, dict.fromkeys([*old, *unrelated, "run/real/unsent"], "old\n"))
    for name, target in {"link": "../linked", "all": "../whole", "near": "real"}.items():
        (run_dir / name).symlink_to(target)
    script(
        run_dir,
        "[ $NODE_RANK = 1 ] || exit 0; echo own > ./own.dat; echo new >> given; dir=$1; shift\n"
        'for path in "$dir/old" "$dir/new" "$@"; do echo new >> "${path#--to=}"; done\n'
        'echo new > "$1.log"',
    )
    (top / "abs/own.dat").write_text("old\n")
    (top / "inputs").mkdir()
    (top / "given").rename(top / "inputs/given")
    arguments = ["all", "../out.dat", f"{top}/abs/own.dat", f"../{ODD}/new", "--to=../new"]
    arguments += [f"{top}/abs/new", "link/old", "link/new", "near/new", run_dir / "here"]
    pool.as_user("true", cwd=top)
    run(pool, run_dir, "-N", 2, "-i", "../inputs/given", "sh", "program.sh", *arguments)

    def read(*names):
        return {(top / name).read_text() for name in names}

    assert read("out.dat", "abs/own.dat", "linked/old", "whole/old", "inputs/given") == {
        "old\nnew\n"
    }
    new = [f"{ODD}/new", "new", "abs/new", "linked/new", "whole/new", "run/real/new", "run/here"]
    assert read(*new, "out.dat.log") == {"new\n"}
    assert read(*unrelated) == {"old\n"} and read("run/own.dat") == {"own\n"}
    assert not list(top.rglob(".condor-mpi-*"))


def test_submit_sends_no_run_record_at_any_depth(pool, job_dir):
    far = pool.workdir()
    record = ".condor-mpi/1.0/events.jsonl"
    write(job_dir, dict.fromkeys([record, f"a/b/{record}", "a/b/in", f"a/only/{record}"], ""))
    write(far, dict.fromkeys([f"case/deep/{record}", "case/deep/mesh", "case/input"], ""))
    pool.as_user("true", cwd=far)
    listing = "find a case .condor-mpi/1.0 2>/dev/null | sort; echo new > case/deep/result"
    result = run(pool, job_dir, "-N", 1, "-i", ".", "-i", far / "case", "sh", "-c", listing)
    expected = "a a/b a/b/in a/only case case/deep case/deep/mesh case/input"
    assert (result.stdout.split(), result.stderr) == (expected.split(), "")
    assert (far / "case/deep/result").read_text() == "new\n"
    done = pool.cli("submit", "-N", 1, "cat", f"a/b/{record}", cwd=job_dir, check=False)
    assert done.returncode == 125 and "copy what you need out of it" in done.stderr


def test_the_wrapper_and_import_say_that_a_submit_file_sends_records(pool, job_dir):
    write(job_dir, {"case/deep/.condor-mpi/1.0/events.jsonl": "", "clean/in": ""})
    job = pool.submit(job_dir, ["--per-node", "true"], nodes=2, transfer_input_files="case, clean")
    assert job.wait().stderr.count("the job's inputs hold case/deep/.condor-mpi,") == 1
    imported = pool.cli("import", "job.sub", cwd=job_dir).stdout
    assert "case takes .condor-mpi/ along" in imported and "clean takes" not in imported
