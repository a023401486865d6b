"""Streaming XML in bounded memory: the wanted elements are yielded as they end, and then dropped."""

from collections.abc import Collection, Iterator
from typing import TextIO
from xml.etree.ElementTree import Element

from defusedxml.ElementTree import DefusedXMLParser

from ekbaar.infra.files.errors import BadFile

# The deepest element of camt.053 is about 15 down, and its schema has about 600 names.
MAX_DEPTH = 40
MAX_NAMES = 5000
MAX_ELEMENTS = 100_000
_MAX_HELD_LENGTH = 2**23
_CHUNK_LENGTH = 2**16
_MAX_CHUNKS_WITHOUT_A_TAG = 16


def read_elements(file: TextIO, wanted: Collection[str], repeated: Collection[str]) -> Iterator[Element]:
    """Tags lose their namespaces. Of `repeated` siblings only two are kept, which shows that there are many."""
    builder = _Builder(wanted, repeated)
    parser, chunks_without_a_tag = DefusedXMLParser(target=builder), 0
    while chunk := file.read(_CHUNK_LENGTH):
        tags_before = builder.tags
        parser.feed(chunk)
        chunks_without_a_tag = chunks_without_a_tag + 1 if builder.tags == tags_before else 0
        if chunks_without_a_tag > _MAX_CHUNKS_WITHOUT_A_TAG:
            raise BadFile("A tag or a text in the XML is over 1 MB long.")
        yield from builder.ended
        builder.ended.clear()
    parser.close()
    yield from builder.ended


class _Builder:
    def __init__(self, wanted: Collection[str], repeated: Collection[str]) -> None:
        self.ended: list[Element] = []
        self.tags = 0
        self._wanted = wanted
        self._repeated = repeated
        self._open: list[tuple[Element, int, int]] = []  # each with the counts from before it opened
        self._text: list[str] = []
        self._names: dict[str, str] = {}
        self._elements = self._length = 0

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if len(self._open) >= MAX_DEPTH:
            raise BadFile(f"The XML is nested more than {MAX_DEPTH} deep. Are its tags closed?")
        element = Element(self._name(tag), {self._name(name): text for name, text in attributes.items()})
        self._open.append((element, self._elements, self._length))
        self._text.clear()
        self.tags += 1
        self._elements += 1 + len(attributes)
        self._length += sum(map(len, attributes.values()))
        if self._elements > MAX_ELEMENTS or self._length > _MAX_HELD_LENGTH:
            raise BadFile(f"An entry or a heading has over {MAX_ELEMENTS:,} elements, or over 8 MB of text.")

    def start_ns(self, prefix: str, uri: str) -> None:
        """The parser keeps every prefix and URI in memory, so they count towards the limit on names."""
        self._name(prefix)
        self._name(uri)

    def data(self, text: str) -> None:
        self._text.append(text)

    def end(self, _: str) -> None:
        element, *held_before = self._open.pop()
        element.text = "".join(self._text).strip()
        self._text.clear()
        self._length += len(element.text)
        self.tags += 1
        if element.tag in self._wanted:
            self.ended.append(element)
        elif self._open and not self._is_extra_repeat(element, parent := self._open[-1][0]):
            parent.append(element)
            return
        self._elements, self._length = held_before

    def _is_extra_repeat(self, element: Element, parent: Element) -> bool:
        return element.tag in self._repeated and [each.tag for each in parent[-2:]] == [element.tag] * 2

    def _name(self, full: str) -> str:
        if full not in self._names:
            if len(self._names) >= MAX_NAMES or len(full) > 1000:
                raise BadFile(f"The XML has over {MAX_NAMES:,} different names, or a very long one.")
            self._names[full] = full.rpartition("}")[2]
        return self._names[full]
