"""What makes a light export run anywhere: this package as a wheel that does not ask for torch, and its requirements."""

import base64
import hashlib
import zipfile
from importlib.metadata import version
from pathlib import Path

from packaging.version import Version

_PACKAGE = Path(__file__).parents[1]
_CONTENTS = (".py", ".yaml", ".jinja", ".json", ".txt", ".html", ".js", ".css", ".typed")
_TO_ANSWER = ("numba", "numpy", "safetensors", "tokenizers", "tokie", "wrapt")
_TO_SERVE = ("fastapi", "httptools", "prometheus-client", "pydantic", "rich", "typer", "uvicorn")
_TO_READ_TABLES = ("chardet", "clevercsv", "filelock", "pyarrow", "python-calamine", "pyyaml")
_WHEEL = "Wheel-Version: 1.0\nGenerator: hf_labelemb\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def _compatible(names: tuple[str, ...]) -> list[str]:
    """The present release of each library, or a compatible later one."""
    releases = {name: Version(version(name)) for name in names}
    return [f"{name}~={now.major}.{now.minor}{'' if now.major else f'.{now.micro}'}" for name, now in releases.items()]


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")


def _write_wheel(folder: Path) -> str:
    """Returns its version, which names its contents. An index holds no such local version, so pip takes this file."""
    paths = sorted(path for path in _PACKAGE.rglob("*") if path.suffix in _CONTENTS)
    files = {path.relative_to(_PACKAGE.parent).as_posix(): path.read_bytes() for path in paths}
    contents = hashlib.sha256(b"".join(files.values())).hexdigest()[:8]
    release = f"{Version(version('hf_labelemb')).public}+light.x{contents}"
    info = f"hf_labelemb-{release}.dist-info"
    about = {
        "METADATA": f"Metadata-Version: 2.1\nName: hf_labelemb\nVersion: {release}\nRequires-Python: >=3.11\n",
        "WHEEL": _WHEEL,
        "entry_points.txt": "[console_scripts]\nlabelemb = hf_labelemb.cli:main\n",
    }
    files |= {f"{info}/{name}": text.encode() for name, text in about.items()}
    record = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    with zipfile.ZipFile(folder / f"hf_labelemb-{release}-py3-none-any.whl", "w") as wheel:
        for name, content in files.items():
            wheel.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 9)
    return release


def write_code(folder: Path, needs_onnx: bool) -> None:
    """Write the wheel, requirements.txt, and requirements-commands.txt for `labelemb serve` and `labelemb predict`."""
    libraries = _compatible(_TO_ANSWER + ("onnxruntime",) * needs_onnx)
    for name, lines in {
        "requirements.txt": ["--find-links .", f"hf_labelemb=={_write_wheel(folder)}", *libraries],
        "requirements-commands.txt": [
            "--requirement requirements.txt",
            *_compatible(_TO_SERVE + _TO_READ_TABLES),
            "uvloop; sys_platform != 'win32'",
        ],
    }.items():
        (folder / name).write_text("\n".join(lines) + "\n", "utf-8")
