"""The file that `pipe build` writes: a few lines that start Pipe, then a zip archive."""

import io
import json
import zipfile
import zlib
from typing import Any, NamedTuple

from pipe_lang.config.whole_files import json_bytes
from pipe_lang.core.failures import reported
from pipe_lang.drivers.files.modules import BUNDLE_FIRST_LINE
from pipe_lang.errors import Fault

FORMAT_VERSION = 1
MAX_MIB = 256
MAX_FILES = 10_000

# The second line serves `sh BUNDLE`, where `env` has no -S.
_HEADER = f"""{BUNDLE_FIRST_LINE}\
exec pipe -build --run "$0" "$@"
# A built Pipe program. The rest is a zip archive, which `unzip -l` lists.
""".encode()
_INDEX = "bundle.json"
_FILES = "files/"


class Member(NamedTuple):
    data: bytes
    executable: bool = False


class Bundle(NamedTuple):
    """A name is a relative path in the folder that it is unpacked into."""

    entry: str
    files: dict[str, Member]
    # For each source by name: the module that each of its imports stands for.
    imports: dict[str, dict[str, str]]
    embedded: list[str]


def is_bundle(path: str) -> bool:
    with reported("open", path), open(path, "rb") as file:
        return file.read(len(BUNDLE_FIRST_LINE)) == BUNDLE_FIRST_LINE.encode()


def bundle_bytes(bundle: Bundle) -> bytes:
    """The same sources always give the same bytes."""
    index = {"version": FORMAT_VERSION, **bundle._asdict()}
    del index["files"]
    members = {_FILES + name: member for name, member in sorted(bundle.files.items())}
    members = {_INDEX: Member(json_bytes(index))} | members
    _check_size("the program", [len(member.data) for member in members.values()])
    written = io.BytesIO(_HEADER)
    with zipfile.ZipFile(written, "a") as archive:
        for name, member in members.items():
            if not name.isprintable():
                raise Fault(f"cannot pack '{name.removeprefix(_FILES)}': give it a plainer name")
            info = zipfile.ZipInfo(name)
            info.external_attr = (0o100755 if member.executable else 0o100644) << 16
            archive.writestr(info, member.data, zipfile.ZIP_DEFLATED)
    return written.getvalue()


def read_bundle(path: str) -> Bundle:
    if not is_bundle(path):
        raise Fault(f"{path} is no built program; pipe build makes one")
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, [info.file_size for info in archive.infolist()])
            index = json.loads(_member(archive, archive.getinfo(_INDEX)).data)
            if index["version"] != FORMAT_VERSION:
                raise Fault(
                    f"{path} was built by a newer Pipe: this one runs built programs of version "
                    f"{FORMAT_VERSION} only; upgrade it"
                )
            return _bundle_in(archive, index)
    except (
        *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
        *(ValueError, KeyError, TypeError, AttributeError),
    ):
        raise Fault(f"{path} is damaged; copy or build it again") from None


def _bundle_in(archive: zipfile.ZipFile, index: dict[str, Any]) -> Bundle:
    files = {
        info.filename.removeprefix(_FILES): _member(archive, info)
        for info in archive.infolist()
        if info.filename.startswith(_FILES)
    }
    bundle = Bundle(index["entry"], files, index["imports"], list(index["embedded"]))
    modules = [module for table in bundle.imports.values() for module in table.values()]
    stay_inside = all({"", ".", ".."}.isdisjoint(name.split("/")) for name in files)
    if not (
        stay_inside and {bundle.entry, *bundle.imports, *modules, *bundle.embedded} <= {*files}
    ):
        raise ValueError
    return bundle


def _member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Member:
    # Only this method unpacks no more than it is asked for.
    if info.compress_type != zipfile.ZIP_DEFLATED:
        raise ValueError
    with archive.open(info) as file:
        return Member(file.read(info.file_size + 1), bool(info.external_attr >> 16 & 0o100))


def _check_size(subject: str, sizes: list[int]) -> None:
    if len(sizes) > MAX_FILES or sum(sizes) > MAX_MIB * 2**20:
        raise Fault(f"{subject} has more than {MAX_FILES} files or {MAX_MIB} MiB")
