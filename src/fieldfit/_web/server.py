"""Serving the labelling page to one user on this machine, for as long as the command runs."""

import json
import os
import secrets
import socket
import sys
import threading
import webbrowser
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Protocol

import uvicorn
from PIL import Image
from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from fieldfit._core.errors import InputError
from fieldfit._core.progress import tracker
from fieldfit._web.label_page import ClassGuide, served_page
from fieldfit._web.pictures import encoded

_HOSTS = ("127.0.0.1", "localhost")
_PREVIEW_SIDE = 1600
_SECONDS_A_POLL, _SECONDS_FOR_THE_REPORT = 0.5, 5
_HEADERS = [
    ("Cache-Control", "no-store"),
    ("Referrer-Policy", "same-origin"),
    ("X-Content-Type-Options", "nosniff"),
    ("X-Frame-Options", "DENY"),
]

Picture = Callable[[int, int | None], Image.Image]


class Questions(Protocol):
    def status(self) -> dict[str, Any]: ...

    def answer(self, place: int, label: str | None) -> None: ...


class _Answer(BaseModel, strict=True):
    place: Annotated[int, Field(ge=0)]
    label: str | None


class Desk:
    """What the page can ask for. An image is known by its place in the queue, never by a path."""

    def __init__(
        self, questions: Questions, picture: Picture, page: str, report: Path | None
    ) -> None:
        self._questions, self._picture, self._page, self._report = questions, picture, page, report
        self._lock = threading.Lock()
        self.finished, self.ended, self.told = (threading.Event() for _ in range(3))
        self.progress: dict[str, Any] = {"stage": "asking"}

    def app(self, token: str) -> ASGIApp:
        routes = [
            Route("/", lambda _: HTMLResponse(self._page)),
            Route("/state", lambda _: self._state()),
            Route("/answer", self._answer, methods=["POST"]),
            Route("/finish", self._finish, methods=["POST"]),
            Route("/progress", self._progress),
            Route("/image/{place:int}", self._image),
            Route("/report", self._show_report),
        ]
        return _guarded(Starlette(routes=[Mount(f"/{token}", routes=routes)]), token)

    def _state(self) -> Response:
        with self._lock:
            return _json(self._questions.status() | self.progress)

    async def _answer(self, request: Request) -> Response:
        try:
            answer = _Answer.model_validate_json(await request.body())
        except ValidationError:
            return PlainTextResponse("That is no answer.", 400)
        return await run_in_threadpool(self._store, answer)

    def _store(self, answer: _Answer) -> Response:
        with self._lock:
            if self.finished.is_set():
                return PlainTextResponse("Training has begun, so this answer was not taken.", 409)
            if answer.place >= len(self._questions.status()["answers"]):
                return PlainTextResponse("That image was not asked for.", 404)
            try:
                self._questions.answer(answer.place, answer.label)
            except (InputError, OSError) as error:
                return PlainTextResponse(f"The answer was not stored: {error}", 422)
        return self._state()

    def _finish(self, _: Request) -> Response:
        with self._lock:
            if not self.finished.is_set():
                self.progress = {"stage": "training"}
                self.finished.set()
        return _json(self.progress)

    def _progress(self, _: Request) -> Response:
        """It waits here, since browsers slow the timers of a tab in the background."""
        if self.ended.wait(_SECONDS_A_POLL) and self.progress["stage"] != "report":
            self.told.set()
        return _json(self.progress)

    def _image(self, request: Request) -> Response:
        place, side = (
            request.path_params["place"],
            None if "whole" in request.query_params else _PREVIEW_SIDE,
        )
        with self._lock:
            if place >= len(self._questions.status()["answers"]):
                return PlainTextResponse("That image was not asked for.", 404)
        image = self._picture(place, side).convert("RGB")
        image.thumbnail((side, side) if side else image.size)
        content, kind = encoded(image, quality=92)
        return Response(content, media_type=f"image/{kind}")

    def _show_report(self, _: Request) -> Response:
        if self._report is None or self.progress["stage"] != "report":
            return PlainTextResponse("There is no report yet.", 404)
        page = self._report.read_bytes()
        self.told.set()
        return HTMLResponse(page)

    def tracking(self, items: Iterable[Any], step: str, total: int) -> Iterator[Any]:
        for done, item in enumerate(items):
            self.progress = {"stage": "training", "step": step, "done": done, "total": total}
            yield item

    def end(self, succeeded: bool) -> None:
        reported = self._report is not None and self._report.exists()
        self.progress = {"stage": "failed" if not succeeded else "report" if reported else "done"}
        self.ended.set()


def _json(content: dict[str, Any]) -> Response:
    return Response(json.dumps(content), media_type="application/json")


def _guarded(app: ASGIApp, token: str) -> ASGIApp:
    """The token keeps out other users of the machine, and the headers keep out other sites."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        headers, given = Headers(scope=scope), [*scope["path"].split("/"), ""][1]
        host = headers.get("host", "")  # any port, since a tunnel may change it
        origin = headers.get("origin", f"http://{host}" if scope["method"] == "GET" else "")
        local = host.partition(":")[0] in _HOSTS and origin == f"http://{host}"
        allowed = local and secrets.compare_digest(given.encode(), token.encode())
        refusal = PlainTextResponse("Open the address that fieldfit printed.", 403)
        await (app if allowed else refusal)(scope, receive, send)

    return guard


@contextmanager
def serving(
    questions: Questions, picture: Picture, guides: Sequence[ClassGuide], report: Path | None
) -> Iterator[None]:
    """The block starts when the user finishes. The page shows its progress, and then `report`."""
    desk, token = Desk(questions, picture, served_page(guides), report), secrets.token_urlsafe(24)
    options: dict[str, Any] = {
        "log_config": None,
        "access_log": False,
        "timeout_graceful_shutdown": 2,
    }
    config = uvicorn.Config(desk.app(token), ws="none", lifespan="off", headers=_HEADERS, **options)
    server, outer = uvicorn.Server(config), tracker.get() or (lambda items, *_: items)
    with socket.create_server((_HOSTS[0], 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        shown = tracker.set(lambda items, *about: desk.tracking(outer(items, *about), *about))
        succeeded = False
        try:
            _invite(f"http://{_HOSTS[0]}:{listener.getsockname()[1]}/{token}/")
            while not desk.finished.wait(_SECONDS_A_POLL):  # Windows cannot interrupt a long wait
                pass
            yield
            succeeded = True
        finally:
            tracker.reset(shown)
            desk.end(succeeded)
            desk.told.wait(_SECONDS_FOR_THE_REPORT * desk.finished.is_set())
            server.should_exit = True
            thread.join()


def _invite(address: str) -> None:
    """Even --quiet shows the address. A text browser would take over the terminal."""
    print(f"Label the images at {address}", file=sys.stderr, flush=True)
    if sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys():
        threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
