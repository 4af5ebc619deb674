"""Builds the extension, one .vsix a platform, and prints their paths. Run `npm ci` first."""

from __future__ import annotations

import argparse
import fnmatch
import json
import platform
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WHEELS = ROOT / ".cache" / "wheels"

# VS Code's name for a platform, and pip's. The universal one is for all others, and has no parser.
UNIVERSAL = "universal"
TARGETS = {
    "linux-x64": "manylinux_2_28_x86_64",
    "linux-arm64": "manylinux_2_28_aarch64",
    "darwin-arm64": "macosx_11_0_arm64",
    "win32-x64": "win_amd64",
    UNIVERSAL: "manylinux_2_28_x86_64",
}
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
UNUSED_IN_WHEELS = (
    *("libcst/*tests/*", "*.pdb", "*.c", "*.cpp", "debugpy/*.pyd", "debugpy/*.exe"),
    "debugpy/*/pydevd_attach_to_process/*",  # injects a debugger into a running process
)
PARSER = "libcst/native.*"
LICENCE_FILE = re.compile(r"licen[cs]e|copying|notice", re.IGNORECASE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "targets",
        nargs="*",
        metavar="TARGET",
        help=f"all, or some of {', '.join(TARGETS)} (default: this machine's)",
    )
    parser.add_argument(
        "--images-url",
        metavar="URL",
        help="the https address of docs/images; without it the README is packed with no pictures",
    )
    arguments = parser.parse_args()
    targets = list(TARGETS) if arguments.targets == ["all"] else arguments.targets
    for target in targets or [this_machine()]:
        if target not in TARGETS:
            parser.error(f"there is no extension for {target}, only for {', '.join(TARGETS)}")
        print(package(target, arguments.images_url), flush=True)


def this_machine() -> str:
    processor = platform.machine().lower()
    names = {"x86_64": "x64", "amd64": "x64", "aarch64": "arm64"}
    target = f"{sys.platform}-{names.get(processor, processor)}"
    has_musl = sys.platform == "linux" and platform.libc_ver()[0] != "glibc"
    return target if target in TARGETS and not has_musl else UNIVERSAL


def package(target: str, images_url: str | None) -> Path:
    """Lays the extension out under build/extension, where VS Code can also run it unpacked."""
    stage = ROOT / "build" / "extension" / target
    shutil.rmtree(stage, ignore_errors=True)
    notices = add_client(stage) + add_python(stage / "bundled", target)
    (stage / "ThirdPartyNotices.txt").write_text("\n\n".join(notices), encoding="utf-8")
    (stage / "README.md").write_text(readme(images_url), encoding="utf-8")

    manifest = json.loads((ROOT / "package.json").read_text(encoding="utf-8"))
    for key in ("scripts", "prettier", "dependencies", "devDependencies"):
        del manifest[key]
    manifest["files"] = [entry.name for entry in stage.iterdir()]
    (stage / "package.json").write_text(json.dumps(manifest, indent=2), encoding="utf-8")

    vsix = ROOT / "dist" / f"gradguard-{manifest['version']}-{target}.vsix"
    vsix.parent.mkdir(exist_ok=True)
    run(
        *(tool("vsce"), "package", "--out", vsix),
        *(() if target == UNIVERSAL else ("--target", target)),
        *("--no-dependencies", "--allow-missing-repository", "--skip-license"),
        cwd=stage,
    )
    return vsix


def add_client(stage: Path) -> list[str]:
    """Returns the notices of the npm packages that went in."""
    copy(ROOT / "client" / "media", stage / "client" / "media", "icon.svg")
    copy(ROOT / "client" / "walkthrough", stage / "client" / "walkthrough")
    copy(ROOT / "examples", stage / "examples", "*.ipynb")
    copy(ROOT / "syntaxes", stage / "syntaxes")
    contents = stage.parent / "esbuild.json"
    run(
        *(tool("esbuild"), "client/src/extension.ts", "--bundle", "--minify", "--platform=node"),
        *("--target=node20", "--external:vscode", f"--metafile={contents}"),
        f"--outfile={stage / 'dist' / 'extension.js'}",
    )
    inputs = json.loads(contents.read_text(encoding="utf-8"))["inputs"]
    matches = (re.match(r".*node_modules/(@[^/]+/)?[^/]+", file) for file in inputs)
    notices = []
    for folder in sorted({ROOT / match[0] for match in matches if match}):
        about = json.loads((folder / "package.json").read_text(encoding="utf-8"))
        texts = (file.read_bytes() for file in folder.iterdir() if LICENCE_FILE.search(file.name))
        notices.append(notice(f"{about['name']} {about['version']}", texts))
    return notices


def add_python(bundle: Path, target: str) -> list[str]:
    """Makes the layout that client/src/bundle.ts reads. Returns the wheels' notices."""
    copy(ROOT / "client" / "python", bundle)
    copy(ROOT / "server" / "gradguard", bundle / "package" / "gradguard")
    lines = (ROOT / "scripts" / "bundled-requirements.txt").read_text(encoding="utf-8").splitlines()
    has_parser = target != UNIVERSAL
    pythons = PYTHONS if has_parser else PYTHONS[:1]
    unused = UNUSED_IN_WHEELS if has_parser else (*UNUSED_IN_WHEELS, PARSER)
    notices = []
    for requirement in (line for line in lines if line and not line.startswith("#")):
        name, version = requirement.split("==")
        # libcst's wheels differ only in the parser, whose file name says which Python it is for.
        wheels = (
            [fetch(requirement, python, TARGETS[target]) for python in pythons]
            if name == "libcst"
            else [fetch(requirement, PYTHONS[0], "any")]
        )
        folder = bundle / ("debugger" if name == "debugpy" else "libraries")
        licences = {text for wheel in wheels for text in unpack(wheel, folder, unused)}
        notices.append(notice(f"{name} {version}", sorted(licences)))
        if name == "libcst" and has_parser:  # its wheel does not name what is compiled into it
            crates = ROOT / "scripts" / f"libcst-{version}-crates.txt"
            notices.append(notice(f"The parser of libcst {version}", [crates.read_bytes()]))
    return notices


def fetch(requirement: str, python: str, pip_platform: str) -> Path:
    folder = WHEELS / f"{requirement.replace('==', '-')}-{python}-{pip_platform}"
    if not any(folder.glob("*.whl")):
        run(
            *(sys.executable, "-m", "pip", "download", requirement, "--dest", folder, "--no-deps"),
            *("--only-binary=:all:", "--python-version", python, "--platform", pip_platform),
        )
    return next(folder.glob("*.whl"))


def unpack(wheel: Path, folder: Path, unused: Iterable[str]) -> list[bytes]:
    """Returns the texts of the wheel's licences."""
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
        for name in names:
            is_used = not any(fnmatch.fnmatchcase(name, pattern) for pattern in unused)
            if is_used and not (folder / name).exists():
                archive.extract(name, folder)
        return [archive.read(name) for name in names if LICENCE_FILE.search(Path(name).name)]


def notice(title: str, licences: Iterable[bytes]) -> str:
    texts = [licence.decode("utf-8", "replace").replace("\r\n", "\n") for licence in licences]
    if not texts:
        sys.exit(f"{title} comes with no licence, so it cannot be bundled")
    return "\n\n".join([f"{'=' * 79}\n{title}\n{'=' * 79}", *texts])


def readme(images_url: str | None) -> str:
    """VS Code and the marketplace show a README's pictures only from an https address."""
    text = (ROOT / "client" / "README.md").read_text(encoding="utf-8")
    if images_url:
        return text.replace("](../docs/images/", f"]({images_url.rstrip('/')}/")
    return re.sub(r"^!\[.*\n\n", "", text, flags=re.MULTILINE)


def copy(source: Path, destination: Path, *left_out: str) -> None:
    shutil.copytree(source, destination, ignore=shutil.ignore_patterns("__pycache__", *left_out))


def tool(name: str) -> str:
    program = shutil.which(name, path=ROOT / "node_modules" / ".bin")
    return program or sys.exit(f"{name} is not installed: run `npm ci`")


def run(*command: str | Path, cwd: Path = ROOT) -> None:
    """Shows the command's output only if it fails."""
    result = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if result.returncode:
        output = result.stdout.decode(errors="replace")
        sys.exit(f"{output}\nfailed: {' '.join(map(str, command))}")


if __name__ == "__main__":
    main()
