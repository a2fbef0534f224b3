"""Runs one compiler command of a user's build, through ccache: `compiler_wrapper.py COMPILER ARGUMENT...`.

ccache alone can give a stale object. It judges a CUDA file by the device's half of the code, and it misses a
header that newly hides another, nvcc's variables, and a compiler behind a script. So this asks the compiler
which files it reads, and makes those and the compiler's identity part of ccache's key.

It starts once for each file, as a script, so it imports only the standard library.
"""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

JOURNAL = "KERNELYARD_BUILD_JOURNAL"
REAL_SUFFIX = ".real"
"""A link beside each stand-in, to the compiler that it stands in for."""
COMPILER_VARIABLES = re.compile(
    r"(NVCC|HIPCC|HIP_(CLANG|DEVICE_LIB))_.*|(PTXAS|CUDAFE)_FLAGS|HCC_AMDGPU_TARGET|CCC_OVERRIDE_OPTIONS"
    r"|COMPILER_PATH|GCC_EXEC_PREFIX"
)
SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")
HAS_INCLUDE = re.compile(rb'__has_include(?:_next)?\s*\(\s*["<]([^">\n]+)')

_ASSEMBLER_READS = re.compile(rb'\.(incbin|include\s+\\?")')
_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".cu", ".hip", ".S")
_CMAKE_PROBE = re.compile(r"/CMakeFiles/(CMakeTmp|CMakeScratch|[^/]+/CompilerId)")
_SHORT_FORMS = {
    "-MMD": "-MD",
    "--generate-dependencies-with-compile": "-MD",
    "--dependency-output": "-MF",
    "--compile": "-c",
}
_OPTIONS_FILE = ("--options-file", "-optf")
_SCRIPT_BYTES = 1 << 16


def main(command: list[str]) -> int:
    os.environ["KERNELYARD_COMPILING"] = "1"  # The stand-ins now lead straight to their compilers.
    if Path(command[0]).name == "ccache" and command[1:] and not command[1].startswith("-"):
        del command[0]
    if "KERNELYARD_BUILD_BASE" not in os.environ:  # The build has cleared its environment.
        return subprocess.call(command)
    command = [_real(command[0]), *_adjusted(command[1:])]
    sources = [word for word in command[1:] if word.endswith(_SOURCE_SUFFIXES) and Path(word).is_file()]
    if _CMAKE_PROBE.search(str(Path.cwd())) or {"-E", "-M", "-MM"} & set(command):
        return subprocess.call(command)
    only_an_object = {"-c", "-dc"} & set(command) and not {"-keep", "--keep"} & set(command)
    ccache = _find_ccache() if len(sources) == 1 and only_an_object else None
    if not (ccache or (sources and JOURNAL in os.environ)):
        record(_named_paths(command))
        return subprocess.call(command)
    with _turn(), tempfile.TemporaryDirectory() as scratch:
        read = _files_read(command, Path(scratch))
        if read and ccache:
            status, reused = _compile_cached(ccache, command, read, Path(scratch))
        else:
            status, reused = subprocess.call(command), False
    record([*read, *_named_paths(command)], **{"reused" if reused else "compiled": len(sources)})
    return status


def identity(compiler: str) -> str:
    """Changes when the compiler does. A script says little about what it runs, so it is asked too."""
    with suppress(OSError):
        path = Path(compiler)
        status = path.stat()
        if status.st_size > _SCRIPT_BYTES:
            return f"{path.resolve()} {status.st_size} {status.st_mtime_ns}"
        version = subprocess.run([compiler, "--version"], stdin=subprocess.DEVNULL, capture_output=True)
        return hashlib.sha256(path.read_bytes() + version.stdout).hexdigest()
    return "missing"


def listed_dependencies(rules: str) -> list[str]:
    """The files in a compiler's rules for Make."""
    without_targets = re.sub(r"(?m)^#.*|^\S.*?:(?=\s|$)", "", rules.replace("\\\n", " "))
    words = re.findall(r"(?:\\.|[^\s\\])+", without_targets)
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words]


def _real(program: str) -> str:
    found = shutil.which(program) or program
    link = Path(found + REAL_SUFFIX)
    return str(link.readlink()) if link.is_symlink() else found


def _find_ccache() -> str | None:
    return _real("ccache") if shutil.which("ccache") else None


def _adjusted(arguments: list[str]) -> Iterator[str]:
    """The same request, in words that ccache knows and that are the same in every job."""
    base, arch = os.environ["KERNELYARD_BUILD_BASE"], os.environ.get("KERNELYARD_BUILD_ARCH")
    link = Path(base, ".source")
    tree = link.readlink() if Path.cwd().is_relative_to(base) and link.is_symlink() else None
    for previous, word in zip(["", *arguments], arguments, strict=False):
        option, equals, value = word.rpartition("=")
        if (option or previous) in ("-ccbin", "--compiler-bindir"):
            value = _real(value)
        elif option in _OPTIONS_FILE:  # ccache reads the file only if its name is a word of its own.
            yield option
            option = equals = ""
        elif (option or previous) in ("-arch", "--gpu-architecture", "--offload-arch") and value == "native":
            value = arch or value  # With no GPU in sight, nvcc would take its oldest.
            if value.startswith("sm_"):  # Alone, -arch=sm_90a also compiles for sm_90, which has no wgmma.
                yield option + equals + value.replace("sm_", "compute_")
                yield f"-code={value}"
                continue
        word = option + equals + value
        if tree:
            word = re.sub(re.escape(str(tree)) + "(?=/|$)", lambda _: str(link), word)
        yield _SHORT_FORMS.get(word, word)


@contextmanager
def _turn() -> Iterator[None]:
    """Holds one of MAX_JOBS locks, so that no `make -j`, and no crowd of jobs, runs more compilers."""
    import fcntl

    folder, jobs = Path(os.environ["KERNELYARD_CACHE_DIR"], "compilers"), os.environ.get("MAX_JOBS", "")
    folder.mkdir(parents=True, exist_ok=True)
    while True:
        for number in range(max(int(jobs), 1) if jobs.isdecimal() else 1):
            with (folder / f"{number}.lock").open("a") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                yield
                return
        time.sleep(0.05)


def _files_read(command: list[str], scratch: Path) -> list[str]:
    """Empty if the compiler cannot say. Compiling will then show why."""
    with_value = ("-o", "--output-file", "-MF", "-MT", "-MQ")
    query = [
        word
        for previous, word in zip(["", *command], command, strict=False)
        if previous not in with_value and word not in (*with_value, "-c", "-MD", "-MP")
    ]
    # Clang's rules leave out what only a HIP file's device code includes.
    (headers := scratch / "headers").touch()
    env = os.environ | {"CC_PRINT_HEADERS": "1", "CC_PRINT_HEADERS_FILE": str(headers)}
    done = subprocess.run([*query, "-M"], env=env, stdin=subprocess.DEVNULL, capture_output=True)
    listed = [] if done.returncode else listed_dependencies(os.fsdecode(done.stdout))
    files = list(dict.fromkeys(listed + os.fsdecode(headers.read_bytes()).splitlines()))
    return files if listed and all(Path(file).is_file() for file in files) else []


def _compile_cached(ccache: str, command: list[str], read: list[str], scratch: Path) -> tuple[int, bool]:
    """The exit status, and whether ccache had the object."""
    variables = sorted(item for item in os.environ.items() if COMPILER_VARIABLES.fullmatch(item[0]))
    key = hashlib.sha256(json.dumps([variables, *map(identity, _compilers(command))]).encode())
    folders = _values(_words(command), "-I|-isystem|-iquote|-idirafter") + listed_in(*SEARCH_VARIABLES)
    for file in map(Path, read):
        content = file.read_bytes()
        if _ASSEMBLER_READS.search(content):  # That file is in no list.
            return subprocess.call(command), False
        key.update(hashlib.sha256(content).digest())
        for name in map(os.fsdecode, HAS_INCLUDE.findall(content)):  # Nor is one that is only asked about.
            places = [str(file.parent), *folders]
            key.update(bytes([any(os.access(Path(place, name), os.F_OK) for place in places)]))
    (statistics := scratch / "statistics").touch()
    env = os.environ | {
        "CCACHE_DIR": str(Path(os.environ["KERNELYARD_CACHE_DIR"], "ccache")),
        "CCACHE_BASEDIR": os.environ["KERNELYARD_BUILD_BASE"],
        "CCACHE_COMPILERCHECK": f"string:{key.hexdigest()}",
        "CCACHE_DEPEND": "1",
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime",  # A job's files are always new.
        "CCACHE_STATSLOG": str(statistics),
    }
    env.pop("SUNPRO_DEPENDENCIES", None)  # ccache would take it for the build's own request.
    rules = [] if "-MD" in command else ["-MD", "-MF", str(scratch / "rules")]
    return subprocess.call([ccache, *command, *rules], env=env), b"_cache_hit\n" in statistics.read_bytes()


def _compilers(command: list[str]) -> list[str]:
    """nvcc hands the host's half of a file to a second one."""
    if "nvcc" not in Path(command[0]).name:
        return command[:1]
    words = " ".join([os.environ.get("NVCC_PREPEND_FLAGS", ""), os.environ.get("NVCC_APPEND_FLAGS", "")])
    named = re.findall(r"(?:-ccbin|--compiler-bindir)[=\0]([^\0]+)", "\0".join(command + words.split()))
    hosts = named or [os.environ.get("NVCC_CCBIN", "gcc")]
    return [command[0], *(_real(f"{host}/gcc" if Path(host).is_dir() else host) for host in hosts)]


def _named_paths(command: list[str]) -> list[str]:
    """The compilers, the libraries, and the folders in which a new file could hide one that was used."""
    words = _words(command)
    system = ["/usr/local/lib", "/usr/lib", "/usr/lib64", f"/usr/lib/{os.uname().machine}-linux-gnu"]
    folders = _values(words, "-L") + listed_in("LIBRARY_PATH")
    names = [name[1:] if name[0] == ":" else f"lib{name}.a" for name in _values(words, "-l")]
    archives = [f"{folder}/{name}" for name in names for folder in folders + system]
    files = [path for path in (*_compilers(command), *words, *archives) if os.access(path, os.F_OK)]
    folders += _values(words, "-I|-isystem|-iquote")  # Even those that do not exist yet.
    return [path for path in files if not Path(path).is_char_device()] + folders


def options_in_files(arguments: Sequence[str]) -> list[str]:
    """Those in the response files that the arguments name."""
    lists = _values(arguments, "|".join(_OPTIONS_FILE))
    words = []
    for file in _values(arguments, "@") + [file for files in lists for file in files.split(",")]:
        with suppress(OSError, ValueError):
            words += shlex.split(Path(file).read_text())
    return words


def _words(command: list[str]) -> list[str]:
    """The arguments, with those in response files and those that are passed on to the linker."""
    words = command[1:] + options_in_files(command)
    return [part for word in words for part in (word.split(",")[1:] if word.startswith("-Wl,") else [word])]


def _values(words: Sequence[str], options: str) -> list[str]:
    """Of options whose value may be joined to them, or be the next word."""
    return re.findall(rf"\0(?:{options})[=\0]?([^\0]+)", "\0" + "\0".join(words))


def listed_in(*variables: str) -> list[str]:
    return [path for name in variables for path in os.environ.get(name, "").split(os.pathsep) if path]


def record(paths: list[str], **counts: int) -> None:
    """Notes what was used, and how many files were `compiled` or `reused`, if a build is keeping track."""
    if journal := os.environ.get(JOURNAL):
        cwd = Path.cwd()
        entry = json.dumps({"paths": [str(cwd / path) for path in paths], **counts})
        with Path(journal).open("ab", buffering=0) as file:
            file.write(entry.encode() + b"\n")


if __name__ == "__main__":
    try:
        status = main(sys.argv[1:])
    except OSError as error:
        sys.exit(f"error: cannot run {sys.argv[1]}: {error}")
    sys.exit(status if status >= 0 else 128 - status)
