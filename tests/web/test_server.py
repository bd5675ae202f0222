"""Who may speak to the labelling server, and about what."""

import threading
from contextlib import contextmanager

import httpx
import pytest
from PIL import Image

from fieldfit._web import server
from fieldfit._web.label_page import class_guides


class TwoQuestions:
    def __init__(self):
        self.answers = [None, None]

    def status(self):
        return {"answers": self.answers}

    def answer(self, place, label):
        if label == "full":
            raise OSError("No space left on device")
        self.answers[place] = label


@contextmanager
def served(questions):
    addresses, invited = [], threading.Event()

    def work():
        def picture(place, side):
            return Image.new("L", (2000, 100))

        with server.serving(questions, picture, class_guides(["a", "b"]), None):
            pass

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(server, "_invite", lambda address: (addresses.append(address), invited.set()))
        (thread := threading.Thread(target=work, daemon=True)).start()
        assert invited.wait(30)
    origin = addresses[0].rsplit("/", 2)[0]
    with httpx.Client(base_url=addresses[0], headers={"Origin": origin}, trust_env=False) as client:
        yield client, origin
        client.post("finish")
        while client.get("progress").json()["stage"] == "training":
            pass
        thread.join(30)
        with pytest.raises(httpx.TransportError):
            client.get("state")


def test_only_the_page_with_the_token_is_heard():
    questions, answer = TwoQuestions(), {"place": 0, "label": "a"}
    with served(questions) as (client, origin):
        assert origin.startswith("http://127.0.0.1:")
        for path in ("/", "/state", "/wrong/state", "/image/0", "/%C3%A9/"):
            assert client.get(origin + path).status_code == 403
        for headers in (
            {"Origin": "http://other.invalid"},
            {"Origin": "null"},
            {"Origin": "http://127.0.0.1:1"},
            {"Host": "other.invalid", "Origin": "http://other.invalid"},
        ):
            assert client.post("answer", json=answer, headers=headers).status_code == 403
            assert client.get("image/0", headers=headers).status_code == 403
        bare = httpx.post(f"{client.base_url}answer", json=answer, trust_env=False)
        assert bare.status_code == 403
        assert questions.answers == [None, None]
        tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
        assert client.post("answer", json=answer, headers=tunnel).json()["answers"] == ["a", None]


def test_only_the_asked_images_are_served_and_only_stored_answers_count():
    questions = TwoQuestions()
    with served(questions) as (client, _):
        for path in ("image/2", "image/-1", "image/..%2F..%2Fsetup.py", "image/a.png", "report"):
            assert client.get(path).status_code == 404
        sizes = [Image.open(client.get(path)).size for path in ("image/1", "image/1?whole")]
        assert sizes == [(1600, 80), (2000, 100)]
        for place, label, status in ((2, "a", 404), (-1, "a", 400), (0, 7, 400), (0, "full", 422)):
            assert (
                client.post("answer", json={"place": place, "label": label}).status_code == status
            )
        client.post("finish")
        assert client.post("answer", json={"place": 0, "label": "a"}).status_code == 409
        assert questions.answers == [None, None]
