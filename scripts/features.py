#!/usr/bin/env python3
"""Checks that each crate builds, with no warning, with no feature, with each alone and with all.

Nearly every set changes a feature of something under the SDK or tantivy, such as syn, and has them
checked anew. So the crates are checked beside a package, `pins`, that keeps on all such features of
what core and rag always depend on. That hides code which needs one of them and does not ask for it.
`--exact` leaves the pins out, and takes several times as long.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = (ROOT / os.environ.get("CARGO_TARGET_DIR", "target/features")).resolve()
CRATES = [f"copilot-kit-{name}" for name in ("core", "agents", "mcp", "rag", "memory")]


def tree(edges: str, crates: list[str], features: str) -> dict[tuple[str, str], set[str]]:
    """The features of each outside dependency, by its name and version."""
    command = ["cargo", "tree", "--prefix=none", "--format={p} [{f}]", f"--edges={edges}", features]
    lines = subprocess.check_output(command + [f"-p{it}" for it in crates], cwd=ROOT, text=True)
    found: dict[tuple[str, str], set[str]] = {}
    for name, version, on in re.findall(r"^(\S+) v([^ +]+).*\[(.*)\]", lines, re.MULTILINE):
        if name not in CRATES:
            found.setdefault((name, version), set()).update(filter(None, on.split(",")))
    return found


def pins(edges: str) -> str:
    widest = tree(edges, CRATES, "--all-features")
    shared = tree(edges, ["copilot-kit-core", "copilot-kit-rag"], "--no-default-features")
    return "".join(
        f'{name}-{version.replace(".", "-")} = {{ package = "{name}", version = "={version}", '
        f"default-features = false, features = {json.dumps(sorted(widest[name, version]))} }}\n"
        for name, version in shared
    )


def workspace() -> Path:
    """A workspace of links to the crates, and the pins."""
    folder = TARGET / "workspace"
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "pins/src").mkdir(parents=True)
    (folder / "pins/src/lib.rs").touch()
    (folder / "pins/Cargo.toml").write_text(
        '[package]\nname = "pins"\nedition = "2024"\n'
        f"[dependencies]\n{pins('normal,no-proc-macro')}[build-dependencies]\n{pins('normal,build')}"
    )
    members = f"members = {json.dumps([*CRATES, 'pins'])}"
    manifest = re.sub("members = .*", members, (ROOT / "Cargo.toml").read_text())
    (folder / "Cargo.toml").write_text(manifest)
    shutil.copy(ROOT / "Cargo.lock", folder)
    for name in [*CRATES, "README.md", "clippy.toml"]:
        (folder / name).symlink_to(ROOT / name)
    return folder


os.environ.update(CARGO_TARGET_DIR=str(TARGET), CARGO_INCREMENTAL="0")
folder, beside = (ROOT, []) if "--exact" in sys.argv else (workspace(), ["-ppins"])
failed = []
for crate in CRATES:
    features = list(tomllib.loads((ROOT / crate / "Cargo.toml").read_text())["features"])
    for chosen in [[], *([it] for it in features), features]:
        print(crate, chosen, flush=True)
        command = ["cargo", "clippy", "--quiet", f"-p{crate}", *beside, "--no-default-features"]
        command += [f"--features={crate}/{it}" for it in chosen]
        if subprocess.call([*command, "--", "--deny=warnings"], cwd=folder):
            failed.append(f"{crate} fails with {chosen}")
sys.exit("\n".join(failed) or None)
