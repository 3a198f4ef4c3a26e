"""Turns a directory of templates into versions that can be stored."""

import re
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import TypeVar

from sendledger.content.files import BrokenTemplates, Files, Snippet, suggestion
from sendledger.content.locales import DEFAULT, UNSUBSCRIBE_LABELS, fallbacks
from sendledger.content.mustache import Node, tags
from sendledger.content.options import LOCALE_KEYS, SHARED_KEYS, TEMPLATE_KEYS, Options
from sendledger.content.templates import Part, Source, Wording
from sendledger.errors import SendledgerError

PARTIALS, LAYOUT, DEFAULTS, SETTINGS = "_partials", "_layout", "defaults.toml", "template.toml"
BODY = "body"  # the partial by which a layout includes the template

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")
_AS_WRITTEN = ("required", "topic", "expires_in", "collapse_interval", "sensitive", "purpose", "from_name", "reply_to")

T = TypeVar("T")
Snippets = dict[str, Snippet]


def load(directory: Path) -> dict[str, Source]:
    """Every template in `directory`, by name. Raises BrokenTemplates, listing every problem, if there is any."""
    if not directory.is_dir():
        raise SendledgerError(f"{directory} is not a directory. Give the one that holds a folder for each template.")
    if (directory / SETTINGS).exists():
        raise SendledgerError(f"{directory} is one template. Give the directory above it.")
    folder = _Folder(directory)
    sources = {
        path.name: folder.source(path)
        for path in folder.files.entries(directory)
        if path.is_dir() and path.name not in (PARTIALS, LAYOUT)
    }
    if folder.files.problems:
        raise BrokenTemplates(sorted(folder.files.problems))
    if not sources:
        raise SendledgerError(f"{directory} has no templates. Each is a folder with a {SETTINGS}.")
    return {name: source for name, source in sources.items() if source}


def _for_locale(by_locale: Mapping[str, Mapping[str, T]], locale: str) -> dict[str, T]:
    """Each name's entry from the nearest locale that has one."""
    return {name: item for tag in reversed(fallbacks(locale)) for name, item in by_locale.get(tag, {}).items()}


class _Folder:
    def __init__(self, directory: Path) -> None:
        self.files = Files()
        defaults = next((path for path in self.files.entries(directory) if path.name.lower() == DEFAULTS), None)
        self._defaults = Options(self.files, defaults, SHARED_KEYS).values
        self._partials = self._shared(directory / PARTIALS, None)
        self._layouts = self._shared(directory / LAYOUT, ["text", "html"])

    def source(self, folder: Path) -> Source | None:
        if not _NAME.fullmatch(folder.name):
            self.files.report(
                folder,
                1,
                f"name a template with letters, digits, _ . and -; shared files go in {PARTIALS} and {LAYOUT}",
            )
            return None
        paths = self.files.by_locale(folder)
        own = {tag: self._snippets(found, ["subject", "text", "html"]) for tag, found in paths.items()}
        options = {
            tag: Options(self.files, found.get(SETTINGS), TEMPLATE_KEYS if tag == DEFAULT else LOCALE_KEYS)
            for tag, found in paths.items()
        }
        for name in (SETTINGS, "subject.mustache", "text.mustache"):
            if name not in paths[DEFAULT]:
                self.files.report(folder / name, 1, "this file is missing; every template needs it")
        self._check_settings(folder / SETTINGS, options[DEFAULT])
        if not {"subject", "text"} <= own[DEFAULT].keys():
            return None

        values = self._defaults | options[DEFAULT].values
        translated = {tag: given.values for tag, given in options.items()}
        topic = values.get("topic")
        return Source(
            locales={tag: self._wording(tag, own, options) for tag in sorted(paths)},
            topic_labels={
                tag: _for_locale(translated, tag).get("topic_label", topic) for tag in sorted(paths) if topic
            },
            priority=values.get("priority", "urgent" if "purpose" in values else "normal"),
            brand=dict(sorted((self._defaults.get("brand", {}) | values.get("brand", {})).items())),
            **{key: values[key] for key in _AS_WRITTEN if key in values},
        )

    def _check_settings(self, path: Path, options: Options) -> None:
        if options.readable and "footer" not in options.written:
            self.files.report(
                path, 1, 'footer is missing: say why they get this, as in footer = "You ordered from us."'
            )
        if "purpose" in options.written and "topic" in options.written:
            self.files.report(
                path, options.line_of("topic"), "remove topic: nobody may opt out of mail that has a purpose"
            )

    def _shared(self, folder: Path, names: list[str] | None) -> dict[str, Snippets]:
        paths = self.files.by_locale(folder) if folder.is_dir() else {}
        return {tag: self._snippets(found, names) for tag, found in paths.items()}

    def _snippets(self, paths: dict[str, Path], names: list[str] | None) -> Snippets:
        """The Mustache files among `paths`. Partials may have any name, and are taken exactly as written."""
        snippets = {}
        known = [f"{name}.mustache" for name in names or []]
        for lower_name, path in paths.items():
            if names and lower_name not in (*known, SETTINGS):
                if lower_name.endswith((".mustache", ".toml", ".html", ".mustache.txt", ".toml.txt")):
                    self.files.report(
                        path, 1, f"this file would be ignored; {suggestion(lower_name, [*known, SETTINGS])}"
                    )
            elif lower_name.endswith(".mustache") and (text := self.files.text(path)) is not None:
                if names and not text.strip():
                    self.files.report(path, 1, "this file is empty")
                snippets[path.stem.lower()] = self.files.snippet(path, text.rstrip() + "\n" if names else text)
        return snippets

    def _wording(self, locale: str, own: dict[str, Snippets], options: dict[str, Options]) -> Wording:
        settings = options[DEFAULT].values
        snippets, partials = _for_locale(own, locale), _for_locale(self._partials, locale)
        layouts = _for_locale(self._layouts, locale) if settings.get("layout", True) else {}
        self._check_translation(snippets, own[DEFAULT])

        subject, used = self._part(snippets["subject"], partials)
        if "purpose" in settings:
            for snippet, tag in used:
                if tag.value == "link":
                    self._report(
                        snippet, tag, "the subject may not hold {{link}}: it shows on lock screens and in logs"
                    )
        bodies = {
            name: self._body(snippets[name], layouts.get(name), partials, needs_link="purpose" in settings)
            for name in ("text", "html")
            if name in snippets
        }
        chain = [options[tag] for tag in fallbacks(locale) if tag in options]
        # A translated footer for everyone outranks an untranslated one for a single kind.
        footers: Snippets = {}
        for given in reversed(chain):
            footers = given.footers if "default" in given.footers else footers | given.footers
        labels = [
            *(given.values.get("unsubscribe_label") for given in chain[:-1]),
            *map(UNSUBSCRIBE_LABELS.get, fallbacks(locale)),
            (self._defaults | settings).get("unsubscribe_label"),
        ]
        return Wording(
            subject=Part(subject.mustache.strip(), subject.partials),
            text=bodies["text"],
            html=bodies.get("html"),
            footers={kind: self._part(footers[kind], partials)[0] for kind in sorted(footers)},
            unsubscribe_label=next(filter(None, labels), UNSUBSCRIBE_LABELS["en"]),
        )

    def _check_translation(self, snippets: Snippets, untranslated: Snippets) -> None:
        """Mail clients show one body or the other, so translating only one would leave some readers without."""
        for done, other in (("text", "html"), ("html", "text")):
            if other in untranslated and snippets[other] is untranslated[other]:
                translation = snippets.get(done)
                if translation and translation is not untranslated.get(done):
                    self.files.report(
                        translation.path, 1, f"add {other}.mustache beside this: both bodies need translating"
                    )

    def _body(self, snippet: Snippet, layout: Snippet | None, partials: Snippets, *, needs_link: bool) -> Part:
        part, used = self._part(layout, partials | {BODY: snippet}) if layout else self._part(snippet, partials)
        if layout and layout.nodes and BODY not in part.partials:
            self.files.report(layout.path, 1, "a layout needs {{> body}} where the template's own content goes")
        elif (
            needs_link
            and snippet.nodes
            and not any(t.value == "link" and t.kind in ("escaped", "raw") for _, t in used)
        ):
            self.files.report(snippet.path, 1, "add {{link}}: a template with a purpose exists to deliver it")
        return part

    def _part(self, snippet: Snippet, partials: Snippets) -> tuple[Part, list[tuple[Snippet, Node]]]:
        """`snippet` with the partials that it reaches, and every tag in them."""
        reached: Snippets = {}
        used = [(snippet, tag) for tag in tags(snippet.nodes)]
        for within, tag in used:  # grows as partials are reached
            if tag.kind != "partial" or tag.value in reached:
                continue
            if partial := partials.get(tag.value.lower()):
                reached[tag.value] = partial
                used.extend((partial, inner) for inner in tags(partial.nodes))
            else:
                self._report(
                    within, tag, f"{PARTIALS} has no partial {tag.value!r}; {suggestion(tag.value, sorted(partials))}"
                )
        self._check_recursion(reached)
        return Part(snippet.text, {name: reached[name].text for name in sorted(reached)}), used

    def _check_recursion(self, partials: Snippets) -> None:
        """Only a section can end a recursion, so a cycle that passes through none never ends."""
        includes = {
            name: {node.value: node for node in partial.nodes if node.kind == "partial"}
            for name, partial in partials.items()
        }
        try:
            TopologicalSorter(includes).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            self._report(
                partials[cycle[0]],
                includes[cycle[0]][cycle[1]],
                f"partials include each other for ever: {' > '.join(cycle)}",
            )

    def _report(self, snippet: Snippet, tag: Node, message: str) -> None:
        self.files.report(snippet.path, snippet.first_line + tag.line - 1, message)
