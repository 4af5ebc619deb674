"""Just enough of a Debug Adapter Protocol client to drive debugpy as an editor does."""

import itertools
import json
import os
import queue
import subprocess
import sys
import threading

import gradguard

_TIMEOUT_SECONDS = 180


class Debugger:
    def __init__(self):
        command = [sys.executable, "-m", "debugpy.adapter"]
        self._adapter = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._numbers = itertools.count(1)
        self._inbox = queue.Queue()
        self._unread = []
        threading.Thread(target=self._listen, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._send("disconnect", terminateDebuggee=True)
        self._adapter.stdin.close()
        try:
            self._adapter.wait(30)
        finally:
            self._adapter.kill()

    def launch(self, program, environment, **options):
        package = os.path.dirname(gradguard.__file__)
        self.request("initialize", adapterID="gradguard", linesStartAt1=True, pathFormat="path")
        self._send(
            "launch",
            module="gradguard.tracer",
            args=[str(program)],
            cwd=str(program.parent),
            env={"OMP_NUM_THREADS": "1", **environment},
            console="internalConsole",
            subProcess=False,
            rules=[{"path": f"{package}/**", "include": False}],
            **options,
        )
        self.event("initialized")
        self.request("configurationDone")

    def request(self, command, **arguments):
        number = self._send(command, **arguments)
        response = self._next(lambda message: message.get("request_seq") == number)
        assert response["success"], response
        return response.get("body")

    def event(self, *names):
        return self._next(lambda message: message.get("event") in names)

    def stop(self):
        """The next stop: its event's body, and the top frame."""
        stopped = self.event("stopped", "terminated")
        assert stopped["event"] == "stopped", self._unread
        self.thread = stopped["body"]["threadId"]
        return stopped["body"], self.request("stackTrace", threadId=self.thread)["stackFrames"][0]

    def evaluate(self, frame, expression):
        return self.request("evaluate", frameId=frame["id"], expression=expression)["result"]

    def _send(self, command, **arguments):
        number = next(self._numbers)
        request = {"seq": number, "type": "request", "command": command, "arguments": arguments}
        body = json.dumps(request).encode()
        self._adapter.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self._adapter.stdin.flush()
        return number

    def _next(self, is_wanted):
        while not (found := [message for message in self._unread if is_wanted(message)]):
            self._unread.append(self._inbox.get(timeout=_TIMEOUT_SECONDS))
        self._unread.remove(found[0])
        return found[0]

    def _listen(self):
        with self._adapter.stdout as stream:
            while header := stream.readline():
                stream.readline()
                self._inbox.put(json.loads(stream.read(int(header.split(b":")[1]))))
