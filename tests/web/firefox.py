"""The few calls of Playwright's page that a test needs, for a Firefox that Playwright cannot drive.

They go by WebDriver BiDi, which Firefox speaks itself.
"""

import json
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from websockets.sync.client import connect


class Page:
    def __init__(self, socket):
        self._socket, self.keyboard = socket, self
        self._call("session.new", capabilities={})
        self._tab = {"context": self._call("browsingContext.create", type="tab")["context"]}

    def _call(self, method, **params):
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        if "error" in (reply := json.loads(self._socket.recv(60))):
            raise RuntimeError(reply)
        return reply["result"]

    def _act(self, source, **kind):
        self._call(
            "input.performActions", actions=[{"id": source, "type": source, **kind}], **self._tab
        )

    def goto(self, url):
        self._call("browsingContext.navigate", url=url, wait="complete", **self._tab)

    def evaluate(self, code):
        found = self._call("script.evaluate", expression=code, target=self._tab, awaitPromise=True)
        return found["result"].get("value")

    def inner_text(self, selector):
        return self.evaluate(f"document.querySelector({selector!r}).innerText")

    def wait_for_selector(self, selector, timeout=30_000, **_):
        end = time.monotonic() + timeout / 1000
        while time.monotonic() < end:
            with suppress(RuntimeError):  # while another page loads
                if self.evaluate(f"Boolean(document.querySelector({selector!r}))"):
                    return
            time.sleep(0.05)
        raise TimeoutError(selector)

    def press(self, chord):
        keys = [{"Control": "\ue009"}.get(key, key) for key in chord.split("+")]
        self._act(
            "key",
            actions=[{"type": way, "value": key} for way in ("keyDown", "keyUp") for key in keys],
        )

    def click(self, selector):
        box = f"document.querySelector({selector!r}).getBoundingClientRect()"
        place = {axis: int(self.evaluate(f"{box}.{axis}")) + 9 for axis in "xy"}
        presses = [{"type": way, "button": 0} for way in ("pointerDown", "pointerUp")]
        self._act("pointer", actions=[{"type": "pointerMove", **place}, *presses])


@contextmanager
def firefox_page(program):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        Path(profile, "user.js").write_text('user_pref("network.dns.disabled", true);')  # offline
        words = [program, "--headless", "--remote-debugging-port", "0", "--profile", profile]
        with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
            try:
                address = next(line for line in process.stderr if "ws://" in line).split()[-1]
                with connect(f"{address}/session", proxy=None) as socket:
                    yield Page(socket)
            finally:
                process.terminate()
