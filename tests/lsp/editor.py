"""A small editor that talks to a real `gradguard server` over its standard streams."""

import json
import os
import queue
import re
import subprocess
import sys
import threading
from itertools import count
from urllib.parse import unquote
from urllib.request import urlopen

TIMEOUT_SECONDS = 120  # seconds; only a failing test waits that long

COMMANDS = [
    f"gradguard.{name}" for name in ("confirmWithRun", "showTimeline", "showRule", "showPlace")
]
CAPABLE = {
    "textDocument": {
        "codeAction": {
            "dataSupport": True,
            "disabledSupport": True,
            "resolveSupport": {"properties": ["edit"]},
        }
    },
    "notebookDocument": {"synchronization": {}},
    "window": {"workDoneProgress": True},
    "workspace": {
        "codeLens": {"refreshSupport": True},
        "configuration": True,
        "didChangeWatchedFiles": {"dynamicRegistration": True},
        "inlayHint": {"refreshSupport": True},
        "workspaceEdit": {"documentChanges": True},
        "workspaceFolders": True,
    },
}
CREATED, CHANGED, DELETED = 1, 2, 3


class Failed(Exception):
    """The server answered with an error."""


def linked_commands(markdown):
    """Each command that the text links to, with its argument."""
    links = re.findall(r"\(command:gradguard\.(\w+)\?([^)]*)\)", markdown)
    return [(name, json.loads(unquote(query))[0]) for name, query in links]


class Editor:
    def __init__(self, capabilities=None, options=None, root=None, command=None):
        self.process = subprocess.Popen(
            command or [sys.executable, "-m", "gradguard", "server"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.settings = {}
        self.texts, self.versions, self.published, self.status = {}, {}, {}, {}
        self.received = []  # every request and notification from the server
        self._answers = {}
        self._ids = count(1)
        self._inbox = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()
        self.capabilities = self.request(
            "initialize",
            processId=os.getpid(),
            rootUri=root and root.as_uri(),
            capabilities=capabilities or {},
            initializationOptions=options,
        )["capabilities"]
        self.encoding = self.capabilities["positionEncoding"]
        self.notify("initialized")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def notify(self, method, /, **params):
        self._send({"method": method, "params": params})

    def send(self, method, /, **params):
        number = next(self._ids)
        self._send({"id": number, "method": method, **({"params": params} if params else {})})
        return number

    def answer(self, number):
        self.until(lambda: number in self._answers)
        message = self._answers.pop(number)
        if "error" in message:
            raise Failed(message["error"])
        return message["result"]

    def has_answered(self, number):
        return number in self._answers

    def request(self, method, /, **params):
        return self.answer(self.send(method, **params))

    def until(self, condition):
        while not (result := condition()):
            message = self._inbox.get(timeout=TIMEOUT_SECONDS)
            assert message, "the server has ended"
            self._receive(message)
        return result

    def params_of(self, method):
        return [message.get("params") for message in self.received if message["method"] == method]

    def open(self, where, text=None):
        """`where` is a path or a URI. The text is the file's, unless it is given."""
        uri = where if isinstance(where, str) else where.as_uri()
        self.texts[uri] = where.read_bytes().decode() if text is None else text
        self.versions[uri] = 1
        self.notify("textDocument/didOpen", textDocument=self.item(uri))
        return uri

    def item(self, uri, language="python"):
        text, version = self.texts[uri], self.versions[uri]
        return {"uri": uri, "languageId": language, "version": version, "text": text}

    def type(self, uri, text):
        self.texts[uri] = text
        self.versions[uri] += 1
        document = {"uri": uri, "version": self.versions[uri]}
        self.notify(
            "textDocument/didChange", textDocument=document, contentChanges=[{"text": text}]
        )

    def close(self, uri):
        del self.texts[uri], self.versions[uri]
        self.notify("textDocument/didClose", textDocument={"uri": uri})

    def configure(self, **settings):
        self.notify("workspace/didChangeConfiguration", settings={"gradguard": settings})

    def touch(self, path, kind=CHANGED):
        self.notify(
            "workspace/didChangeWatchedFiles", changes=[{"uri": path.as_uri(), "type": kind}]
        )

    def wait_until_idle(self):
        """Waits until the open files are shown, and background work too if there is a status."""
        self.request("gradguard/timeline", id="none")
        self.until(lambda: self.status.get("state") != "busy")

    def diagnostics(self, uri):
        self.wait_until_idle()
        return self.published.get(uri, {"diagnostics": []})["diagnostics"]

    def squiggles(self, uri):
        """Each diagnostic as its rule and the text that it underlines."""
        return [(d.get("code"), self.text_at(uri, d["range"])) for d in self.diagnostics(uri)]

    def position(self, uri, needle):
        before = self.texts[uri][: self.texts[uri].index(needle)]
        lines = re.split(r"\r\n|\r|\n", before)
        return {"line": len(lines) - 1, "character": self._units(lines[-1])}

    def text_at(self, uri, where):
        text = self._text(uri)
        return text[self._offset(text, where["start"]) : self._offset(text, where["end"])]

    def hover(self, uri, needle):
        position = self.position(uri, needle)
        result = self.request("textDocument/hover", textDocument={"uri": uri}, position=position)
        return result and result["contents"]["value"]

    def lenses(self, uri):
        return self.request("textDocument/codeLens", textDocument={"uri": uri})

    def lens_titles(self, uri):
        """Each with the text that it stands above."""
        return [(self.text_at(uri, e["range"]), e["command"]["title"]) for e in self.lenses(uri)]

    def actions(self, uri, needle, only=None):
        position = self.position(uri, needle)
        return self.request(
            "textDocument/codeAction",
            textDocument={"uri": uri},
            range={"start": position, "end": position},
            context={"diagnostics": [], **({"only": only} if only else {})},
        )

    def resolve(self, action):
        return self.request("codeAction/resolve", **action)

    def result_of(self, edit):
        """The new text of each document that a workspace edit changes."""
        changes = edit.get("changes", {})
        for change in edit.get("documentChanges", []):
            uri = change["textDocument"]["uri"]
            assert change["textDocument"]["version"] == self.versions.get(uri)
            changes[uri] = change["edits"]
        texts = {}
        for uri, edits in changes.items():
            text = self._text(uri)
            for one in reversed(edits):
                start, end = (self._offset(text, one["range"][side]) for side in ("start", "end"))
                text = text[:start] + one["newText"] + text[end:]
            texts[uri] = text
        return texts

    def _text(self, uri):
        if uri in self.texts:
            return self.texts[uri]
        with urlopen(uri) as file:
            return file.read().decode()

    def _units(self, text):
        size = {"utf-8": 1, "utf-16": 2, "utf-32": 4}[self.encoding]
        return len(text.encode(self.encoding + ("-le" if size > 1 else ""))) // size

    def _offset(self, text, position):
        starts = [0, *(match.end() for match in re.finditer(r"\r\n|\r|\n", text))]
        start = end = starts[position["line"]]
        while self._units(text[start:end]) < position["character"]:
            end += 1
            assert end <= len(text)
        return end

    def _receive(self, message):
        if "method" not in message:
            self._answers[message["id"]] = message
            return
        self.received.append(message)
        method, params = message["method"], message.get("params")
        if method == "textDocument/publishDiagnostics":
            self.published[params["uri"]] = params
        elif method == "gradguard/status":
            self.status = params
        elif "id" in message:
            result = [self.settings] if method == "workspace/configuration" else None
            self._send({"id": message["id"], "result": result})

    def _send(self, message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def _read(self):
        stream = self.process.stdout
        while header := stream.readline():
            length = int(header.split(b":")[1])
            while stream.readline().strip():
                pass
            self._inbox.put(json.loads(stream.read(length)))
        self._inbox.put(None)
