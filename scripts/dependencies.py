"""Fails if a dependency's licence is not on the list, or a package names one that it never uses."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

PERMISSIVE = {
    "0BSD",
    "Apache-2.0",
    "Apache-2.0 WITH LLVM-exception",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "CC0-1.0",
    "CDLA-Permissive-2.0",
    "ISC",
    "MIT",
    "MIT-0",
    "Unicode-3.0",
    "Unlicense",
    "Zlib",
    "zlib-acknowledgement",
}
# File-level copyleft, which asks nothing of a program that uses these crates unchanged.
EXCEPTIONS = {"colored": "MPL-2.0", "option-ext": "MPL-2.0"}


def is_allowed(expression: str) -> bool:
    """Evaluates an SPDX expression, from its innermost parentheses outwards."""
    while group := re.search(r"\(([^()]*)\)", expression):
        verdict = "MIT" if is_allowed(group[1]) else "refused"
        expression = expression[: group.start()] + verdict + expression[group.end() :]
    choices = re.split(r" OR |/", expression)
    return any({part.strip() for part in choice.split(" AND ")} <= PERMISSIVE for choice in choices)


def unused(package: dict[str, Any]) -> list[str]:
    folder = Path(package["manifest_path"]).parent
    sources = (path for path in folder.rglob("*.rs") if "clients" not in path.parts)
    words = set(re.findall(r"\w+", "\n".join(path.read_text() for path in sources)))
    if "JsonSchema" in words:
        words.add("schemars")
    if words & {"Serialize", "Deserialize"}:
        words.add("serde")
    names = (dependency["name"] for dependency in package["dependencies"])
    return [name for name in names if name.replace("-", "_") not in words]


command = ["cargo", "metadata", "--format-version=1", "--all-features"]
metadata = json.loads(subprocess.check_output(command))
faults = []
for package in metadata["packages"]:
    name, licence = package["name"], package["license"] or "none"
    if package["id"] in metadata["workspace_members"]:
        faults += [f"{name} does not use {dependency}" for dependency in unused(package)]
    elif not is_allowed(licence) and EXCEPTIONS.get(name) != licence:
        faults.append(f"{name} has the licence {licence}")
sys.exit("\n".join(faults) or None)
