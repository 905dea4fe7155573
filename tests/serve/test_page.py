import json
import os
import shutil
from contextlib import contextmanager
from dataclasses import asdict

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect, sync_playwright

from duplexlm import Event
from duplexlm.serve.app import listening
from duplexlm.serve.config import ServerConfig
from duplexlm.serve.scheduler import Scheduler
from tests.llm_server import stream_of
from tests.serve.serving import PATIENCE_S, serving

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not (CHROMIUM or os.getenv("CI")), reason="needs Chromium")
MARKUP = "Eat <img src=x> rice."
PHONE, LAPTOP = {"width": 360, "height": 640}, {"width": 1366, "height": 657}
expect.set_options(timeout=1000 * PATIENCE_S)


@pytest.fixture(scope="module")
def browser(question, tmp_path_factory):
    microphone = tmp_path_factory.mktemp("page") / "mic.wav"
    soundfile.write(microphone, np.pad(question, 24000), 24000)
    flags = [
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={microphone}%noloop",
        "--deny-permission-prompts",
        "--no-proxy-server",
        "--host-resolver-rules=MAP box.test 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture(scope="module")
def site():
    """The real routes, with no model behind them."""
    with listening(Scheduler(ServerConfig()), "127.0.0.1", 0) as url:
        yield url


@contextmanager
def browsing(browser, url, size=PHONE, permissions=("microphone",), prepare=lambda page: None):
    with browser.new_context(viewport=size, permissions=list(permissions)) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda r: url in r.url or faults.append(r.url))
        prepare(page)
        page.goto(url)
        yield page
        assert not faults
        if not page.is_closed():
            extent = "({width: document.body.scrollWidth, height: document.body.scrollHeight})"
            assert all(length <= size[side] for side, length in page.evaluate(extent).items())


class ScriptedServer:
    """Answers the page's socket, and owns its clock."""

    def attach(self, page):
        self.page, self.commands, self._ticks = page, [], 0
        page.clock.install(time=0)
        page.clock.pause_at(10)
        ready = {"status": "ready", "authorized": True, "free_slots": 1}
        page.route("**/health", lambda route: route.fulfill(json=ready))
        page.route_web_socket("**/v1/live/**", self._accept)

    def _accept(self, socket):
        self._socket = socket
        socket.on_message(lambda text: self._receive(json.loads(text)))

    def _receive(self, command):
        self.commands.append(command)
        if command["type"] == "session.start":
            own = {"patience": 0.5, "rate": 1, "voice": "female", "voices": ["female", "male"]}
            self.send("session.started", session={"duplexlm": own})

    def send(self, type, **fields):
        self._socket.send(json.dumps({"type": type, **fields}))

    def tick(self, count=1, **fields):
        for _ in range(count):
            self._ticks += 1
            event = asdict(Event(time=0.08 * self._ticks)) | {"user_is_speaking": False}
            self.send("duplexlm.event", **event | fields)

    def start(self, click="click"):
        getattr(self.page.locator("#talk"), click)()
        expect(self.page.locator("#mute")).to_be_visible()
        self.tick()
        expect(self.page.get_by_role("status")).to_have_text("Listening")

    def until(self, type, has=lambda command: True):
        for _ in range(20 * PATIENCE_S):
            if found := [c for c in self.commands if c["type"] == type and has(c)]:
                self.commands.clear()
                return found[-1]
            self.page.wait_for_timeout(50)
        raise TimeoutError(type)


@pytest.fixture
def scripted(browser, site, request):
    server = ScriptedServer()
    with browsing(browser, site, getattr(request, "param", LAPTOP), prepare=server.attach):
        yield server


def test_a_conversation_on_a_phone_by_keyboard(browser, model, server):
    server.body = stream_of(MARKUP)
    with serving(model, token="sesame") as served, browsing(browser, served.url) as page:
        page.get_by_role("button", name="Settings").press("Enter")
        page.get_by_label("Role").fill("You are a cook.")
        page.locator("#talk").press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("needs its token")
        page.keyboard.type("barley’\n")
        expect(page.get_by_role("alert")).to_contain_text("token is wrong")
        page.keyboard.type(" sesame \n")
        expect(page.get_by_role("log")).to_contain_text("rice.")
        expect(page.get_by_role("log").locator("p").first).to_contain_text("money")
        expect(page.locator("#answer")).to_contain_text("ms")
        assert not page.locator("img").count()
        page.locator("#talk").press("Space")
        with page.expect_download() as download:
            page.get_by_role("link").press("Enter")
        audio, rate = soundfile.read(download.value.path())
        served.wait_until_empty()
    model_starts, user_starts = (np.abs(audio) > 0.02).argmax(axis=0) / rate
    assert 0 < user_starts < model_starts
    assert "You are a cook." in server.requests[-1]["messages"][0]["content"]


@pytest.mark.parametrize("scripted", [PHONE, LAPTOP], indirect=True)
def test_the_transcript_shows_what_happens_in_order_and_in_view(scripted):
    page, tick, speak = scripted.page, scripted.tick, {"action": "speak", "source": "llm"}
    lines, status = page.get_by_role("log").locator("p:visible"), page.get_by_role("status")
    scripted.start("dblclick")
    tick(4, user_is_speaking=True)
    tick(user_partial="Book a")
    expect(lines).to_have_text(["You Book a"])
    tick(text="Okay.", **speak)
    tick(user_text="Book a table.", tool_calls=[{"id": "a", "name": "book", "state": "started"}])
    expect(status).to_have_text("Using book")
    tick(tool_calls=[{"id": "a", "name": "book", "state": "finished"}], **speak)
    tick(text=MARKUP, **speak)
    tick(4, user_is_speaking=True, **speak)
    tick(interruption={"heard": MARKUP, "unheard": "And beans."})
    tick(user_text=" Give me a moment.", settings={"listening": "hold"})
    tick(4, user_is_speaking=True)  # a cough, which never gets words
    tick(time=100)
    expect(status).to_have_text("On hold")
    expect(lines).to_have_text(
        [
            "YouBook a table.",
            "ModelOkay.",
            "Used book",
            f"Model{MARKUP} And beans.Interrupted",
            "You Give me a moment.",
            "On hold until you speak to it",
        ]
    )
    assert page.get_by_role("log").bounding_box()["height"] > page.viewport_size["height"] / 2
    scripted.send("duplexlm.dropped", seconds=1)  # Its alert takes some of the transcript's room.
    for part in (page.get_by_role("alert"), lines.last, page.locator("#talk")):
        expect(part).to_be_in_viewport(ratio=1)


def test_settings_reach_the_server_and_outlast_a_reload(scripted):
    page = scripted.page
    expect(page.locator("#microphone option")).to_have_count(3)
    page.get_by_label("Role").fill("A cook")
    page.locator("#microphone").select_option(index=2)
    microphone = page.locator("#microphone option:checked").text_content()
    page.get_by_label("Patience").fill("0.9")
    page.reload()
    expect(page.locator("#microphone option:checked")).to_have_text(microphone)
    scripted.start()
    session = scripted.until("session.start")["session"]
    assert (session["instructions"], session["duplexlm"]) == ("A cook", {"patience": 0.9})
    page.get_by_label("Speaking rate").fill("1.2")
    update = scripted.until("session.update", lambda c: "rate" in c["session"]["duplexlm"])
    assert update["session"]["duplexlm"] == {"patience": 0.9, "rate": 1.2}
    scripted.send("session.updated", session={"duplexlm": {"patience": 0.9, "rate": 0.8}})
    expect(page.get_by_label("Speaking rate")).to_have_value("0.8")
    page.locator("#voice").select_option("male")
    scripted.until("session.update", lambda c: c["session"]["duplexlm"].get("voice") == "male")


def test_a_second_call_starts_clean_and_leaving_warns(scripted):
    page = scripted.page
    scripted.start()
    scripted.tick(user_is_speaking=True)
    scripted.tick(4)
    scripted.tick(action="speak", text="Rice.", source="llm")
    expect(page.locator("#answer")).to_contain_text("ms")
    scripted.until("session.input_audio.append")
    page.locator("#talk").click()
    expect(page.get_by_role("link")).to_be_visible()
    with page.expect_event("dialog") as dialog:
        page.close(run_before_unload=True)
    assert dialog.value.type == "beforeunload"
    dialog.value.dismiss()
    scripted.start()
    expect(page.locator("#gap, #answer")).to_have_text(["–", "–"])
    expect(page.locator("#download")).to_be_hidden()
    expect(page.get_by_role("log", include_hidden=True)).to_be_empty()


def test_lost_audio_adds_up_and_a_frozen_server_is_noticed(scripted):
    page, alert = scripted.page, scripted.page.locator("#problem")
    scripted.start()
    for _ in range(29):
        scripted.send("duplexlm.dropped", seconds=1.04)
    expect(alert).to_contain_text("30 s of your audio")
    for second in range(7):
        scripted.tick(action="speak", text=f" {second}")
        expect(page.get_by_role("log")).to_contain_text(f"{second}")
        page.clock.run_for(1000)
    expect(alert).to_be_hidden()
    expect(page.get_by_role("log")).to_contain_text("30 s not heard")
    page.clock.run_for(2000)
    expect(page.get_by_role("status")).to_have_text("No answer from the server")
    scripted.tick()
    expect(alert).to_be_hidden()
    page.clock.run_for(11_000)
    expect(alert).to_contain_text("stopped answering")
    expect(page.locator("#talk")).to_have_text("Start talking")


def test_a_refused_microphone_is_explained(browser, site):
    with browsing(browser, site, permissions=(), prepare=ScriptedServer().attach) as page:
        page.locator("#talk").click()
        expect(page.get_by_role("alert")).to_contain_text("microphone was refused")
        expect(page.locator("#talk")).to_have_text("Start talking")


def test_plain_http_is_explained(browser, site):
    with browsing(browser, site.replace("127.0.0.1", "box.test"), permissions=()) as page:
        expect(page.get_by_role("alert")).to_contain_text("HTTPS or localhost")
