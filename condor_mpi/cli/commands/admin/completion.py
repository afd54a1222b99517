"""Print the script that completes condor-mpi's words in bash, zsh or fish."""

from __future__ import annotations

import contextlib
import io
import re

from condor_mpi.cli import command_sources, load_command
from condor_mpi.cli.parser import Parser
from condor_mpi.model.errors import CondorMpiError

# Each script asks `completion --words` with the line so far, and falls back on file names.
_SCRIPTS = {
    "bash": """\
_condor_mpi() {
    mapfile -t COMPREPLY < <(
        condor-mpi completion --words "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null
    )
}
complete -o default -F _condor_mpi condor-mpi""",
    "zsh": """\
_condor_mpi() {
    local -a found
    found=(${(f)"$(condor-mpi completion --words "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    if (( $#found )); then compadd -a found; else _files; fi
}
compdef _condor_mpi condor-mpi""",
    "fish": """\
function __condor_mpi
    set -l word (commandline -ct)
    condor-mpi completion --words (commandline -opc)[2..] "$word" 2>/dev/null
end
complete -c condor-mpi -a '(__condor_mpi)'""",
}


def main(argv: list[str]) -> int:
    if argv[:1] == ["--words"]:
        *before, typed = argv[1:] or [""]
        for word in sorted(set(_candidates(before, typed))):
            if word.startswith(typed):
                print(word)
        return 0
    parser = Parser("completion", __doc__, 'eval "$(condor-mpi completion bash)"')
    parser.add_argument("shell", metavar="SHELL", choices=_SCRIPTS, help=", ".join(_SCRIPTS))
    print(_SCRIPTS[parser.parse_args(argv).shell])
    return 0


def _candidates(before: list[str], typed: str) -> list[str]:
    """The words that may follow `before`. The caller picks those that start with `typed`."""
    if not before:
        return [*command_sources(), "--help", "--version"]
    if before[0] not in command_sources():
        return []
    text = _help(before[:1])
    actions = re.findall(r"(?m)^  (\w+)  ", text.partition("\nactions:")[2].partition("\n\n")[0])
    if before[1:2] and before[1] in actions:
        text, actions = _help(before[:2]), []
    if typed.startswith("-"):
        rows = re.findall(r"(?m)^  (-.*?)(?:  |$)", text)
        return [name for row in rows for name in re.findall(r"--[\w-]+", row)]
    if before == ["template"]:
        from condor_mpi.access.submit_file.templates import templates

        return list(templates())
    if before == ["completion"]:
        return list(_SCRIPTS)
    if len(before) == 1 and re.search(r"\bJOB\b", text.partition("\n\n")[0]):
        return _own_jobs()
    return actions


def _help(words: list[str]) -> str:
    """Return a command's --help. Its options are read from there, to avoid a second list."""
    module = load_command(command_sources()[words[0]])
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        module.main([*words[1:], "--help"])
    return text.getvalue()


def _own_jobs() -> list[str]:
    from condor_mpi.access.follow.listing import list_arrays, own_ads

    with contextlib.suppress(CondorMpiError):
        return [*(str(ad["ClusterId"]) for ad in own_ads()), *(array.id for array in list_arrays())]
    return []
