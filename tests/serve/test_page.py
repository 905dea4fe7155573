import os
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect, sync_playwright

from tests.llm_server import stream_of
from tests.serve.serving import PATIENCE_S, serving

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not (CHROMIUM or os.getenv("CI")), reason="needs Chromium")
MARKUP = "Eat <img src=x> rice."
expect.set_options(timeout=1000 * PATIENCE_S)


@contextmanager
def browsing(url, *flags):
    flags = ["--use-fake-device-for-media-stream", "--no-proxy-server", *flags]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        page, faults = browser.new_page(viewport={"width": 360, "height": 740}), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda r: url in r.url or faults.append(r.url))
        page.goto(url)
        yield page
        assert not faults
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_conversation_on_a_phone_by_keyboard(model, server, question, tmp_path):
    soundfile.write(microphone := tmp_path / "mic.wav", np.pad(question, 24000), 24000)
    flags = (
        "--use-fake-ui-for-media-stream",
        f"--use-file-for-fake-audio-capture={microphone}%noloop",
    )
    server.body = stream_of(MARKUP)
    with serving(model, token="sesame") as served, browsing(served.url, *flags) as page:
        page.get_by_label("Role").fill("You are a cook.")
        page.get_by_role("button").press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("needs its token")
        page.keyboard.type("sesame\n")
        expect(page.get_by_role("log")).to_contain_text("rice.")
        expect(page.get_by_role("log").locator("p").first).to_contain_text("money")
        expect(page.locator("#gap")).to_contain_text("ms")
        assert not page.locator("img").count()
        page.get_by_role("button").press("Space")
        with page.expect_download() as download:
            page.get_by_role("link").press("Enter")
        audio, rate = soundfile.read(download.value.path())
        served.wait_until_empty()
    model_starts, user_starts = (np.abs(audio) > 0.02).argmax(axis=0) / rate
    assert 0 < user_starts < model_starts
    assert "You are a cook." in server.requests[-1]["messages"][0]["content"]


def test_a_refused_microphone_is_explained(served):
    with browsing(served.url, "--use-fake-ui-for-media-stream=deny") as page:
        page.get_by_role("button").click()
        expect(page.get_by_role("alert")).to_contain_text("microphone was refused")
        expect(page.get_by_role("button")).to_have_text("Start talking")


def test_plain_http_is_explained(served):
    url = served.url.replace("127.0.0.1", "box.test")
    with browsing(url, "--host-resolver-rules=MAP box.test 127.0.0.1") as page:
        expect(page.get_by_role("alert")).to_contain_text("HTTPS or localhost")
