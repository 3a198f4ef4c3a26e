"""An event's attachments: checked first, then read at send time, a few messages' worth at once."""

import base64
import mimetypes
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from sendledger import settings
from sendledger.content.lines import one_line
from sendledger.content.s3 import S3, ObjectVersion
from sendledger.errors import Unsendable
from sendledger.message import Attachment

MEGABYTE = 1_000_000
MAX_BYTES = 40 * MEGABYTE
MAX_COUNT = 100
_COPIES = 5  # the file itself, and its base64 as bytes, as text and in the request's body

_TOKEN = r"[A-Za-z0-9!#$&^_.+-]+"
_CONTENT_TYPE = re.compile(rf'{_TOKEN}/{_TOKEN}( *; *{_TOKEN}=({_TOKEN}|"{_TOKEN}"))*')
_SHAPE = "give a filename with either bucket, key and version, or content in base64"


class AttachmentSettings(Struct):
    attachment_buckets: str = ""
    attachment_memory_mb: Annotated[int, Meta(ge=1)] = 80


class _Listed(Struct, forbid_unknown_fields=True):
    filename: Annotated[str, Meta(max_length=255)]
    content_type: Annotated[str, Meta(max_length=255)] | None = None
    bucket: str | None = None
    key: Annotated[str, Meta(max_length=1024)] | None = None
    version: Annotated[str, Meta(max_length=1024)] | None = None
    content: str | None = None


class Reference(Struct, frozen=True):
    filename: str
    content_type: str
    size: int
    source: ObjectVersion | bytes


class AttachmentStore:
    """Safe to share between threads."""

    def __init__(self, environ: settings.Environ) -> None:
        configured = settings.read(AttachmentSettings, environ)
        self._buckets = settings.split(configured.attachment_buckets)
        self._budget = _process_budget(configured.attachment_memory_mb * MEGABYTE)
        self._s3 = S3()

    def describe(self, listed: object) -> list[Reference]:
        """Check an event's `attachments` and learn their sizes, downloading nothing."""
        if listed is None:
            return []
        if not isinstance(listed, list) or len(listed) > MAX_COUNT:
            raise Unsendable("bad_attachment", f"attachments must be a list of at most {MAX_COUNT}")
        # All are checked before S3 is asked, so that an outage never delays a failure that is certain.
        checked = [self._checked(number, item) for number, item in enumerate(listed, 1)]
        references = [
            Reference(
                filename, content_type, len(source) if isinstance(source, bytes) else self._s3.size(source), source
            )
            for filename, content_type, source in checked
        ]
        _check_total(references)
        return references

    @contextmanager
    def open(self, references: Sequence[Reference]) -> Iterator[list[Attachment]]:
        """Wait for room in memory, then read the files.

        The list is emptied when the block ends, since that is when its memory is promised to another message.
        """
        attachments: list[Attachment] = []
        # Inline files are in memory already, and bounded by the size of their batch.
        total = sum(reference.size for reference in references if not isinstance(reference.source, bytes))
        if total > MEGABYTE:
            _return_large_blocks_to_the_system()
        with self._budget.reserve(total * _COPIES):
            try:
                attachments.extend(map(self._read, references))
                yield attachments
            finally:
                attachments.clear()

    def _read(self, reference: Reference) -> Attachment:
        source = reference.source
        content = source if isinstance(source, bytes) else self._s3.read(source)
        return Attachment(reference.filename, reference.content_type, content)

    def _checked(self, number: int, item: object) -> tuple[str, str, ObjectVersion | bytes]:
        def bad(why: str) -> Unsendable:
            return Unsendable("bad_attachment", f"attachment {number}: {why}")

        try:
            listed = msgspec.convert(item, _Listed)
        except msgspec.ValidationError as error:
            field = re.search(r" - at `\$\.(filename|content_type|bucket|key|version|content)`$", str(error))
            raise bad(f"{field[1]} is not text, or is too long" if field else f"{_SHAPE}, and no other field") from None
        filename = one_line(re.sub(r"[/\\]", "_", listed.filename), 255)
        if not filename:
            raise bad("filename is blank")
        content_type = (listed.content_type or _guess_type(filename)).strip()
        if not _CONTENT_TYPE.fullmatch(content_type):
            raise bad("content_type must look like application/pdf")

        if listed.content is not None and not (listed.bucket or listed.key or listed.version):
            try:
                # Postgres's encode() breaks base64 into lines.
                return filename, content_type, base64.b64decode("".join(listed.content.split()), validate=True)
            except ValueError:
                raise bad("content is not base64") from None
        if listed.content is not None or not listed.bucket or not listed.key:
            raise bad(_SHAPE)
        if listed.bucket not in self._buckets:
            raise bad("its bucket is not in SENDLEDGER_ATTACHMENT_BUCKETS")
        # S3 calls an unversioned object's version "null", and lets it be overwritten.
        if not listed.version or listed.version == "null":
            raise bad("it has no version: turn on the bucket's versioning and give the VersionId of the upload")
        return filename, content_type, ObjectVersion(listed.bucket, listed.key, listed.version)


def _guess_type(filename: str) -> str:
    content_type, compression = mimetypes.guess_type(f"/{filename}")
    return content_type if content_type and not compression else "application/octet-stream"


def _check_total(references: Sequence[Reference]) -> None:
    if (total := sum(reference.size for reference in references)) > MAX_BYTES:
        raise Unsendable("too_large", f"the attachments are {total:,} bytes, and the limit is {MAX_BYTES:,}")


@cache
def _return_large_blocks_to_the_system() -> None:
    """glibc learns to keep freed blocks of this size, for each thread, so memory would grow with concurrency."""
    import ctypes

    mmap_threshold = -3
    if mallopt := getattr(ctypes.pythonapi, "mallopt", None):
        mallopt(mmap_threshold, MEGABYTE)


class _Budget:
    """Hands out bytes of memory in turn. A request for more than all of it is served alone."""

    def __init__(self, capacity: int) -> None:
        self._capacity = self._free = capacity
        self._freed = threading.Condition()
        self._turn = threading.Lock()  # held while waiting, so that small requests cannot starve a large one

    @contextmanager
    def reserve(self, wanted: int) -> Iterator[None]:
        wanted = min(wanted, self._capacity)
        if wanted:
            with self._turn, self._freed:
                self._freed.wait_for(lambda: self._free >= wanted)
                self._free -= wanted
        try:
            yield
        finally:
            with self._freed:
                self._free += wanted
                self._freed.notify()


_process_budget = cache(_Budget)
