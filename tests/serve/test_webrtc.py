import json
import os
import shutil

import numpy as np
import openai
import pytest
import soundfile
from playwright.sync_api import sync_playwright

from tests.llm_server import stream_of
from tests.serve.serving import PATIENCE_S, get, serving

CHROMIUM = shutil.which("chromium")
ROUTE = "/v1/realtime/calls"
# The microphone is a file played by script, so that it waits for the call however slow that is.
CALL = """async ([url, sound]) => {
  const context = new AudioContext(), microphone = context.createMediaStreamDestination();
  const hum = new ConstantSourceNode(context, {offset: 0});
  hum.connect(microphone), hum.start();
  const buffer = await context.decodeAudioData(new Uint8Array(sound).buffer);
  window.ask = () => {
    const source = new AudioBufferSourceNode(context, {buffer});
    source.connect(microphone), source.start();
  };
  window.events = [], window.peer = new RTCPeerConnection();
  peer.ontrack = ({track}) =>
    Object.assign(new Audio(), {srcObject: new MediaStream([track])}).play();
  peer.addTrack(microphone.stream.getTracks()[0]);
  window.channel = peer.createDataChannel("oai-events");
  channel.onmessage = ({data}) => events.push(JSON.parse(data));
  await peer.setLocalDescription();
  const body = new FormData();
  body.set("sdp", peer.localDescription.sdp);
  body.set("session", JSON.stringify({type: "realtime", instructions: "You are a cook."}));
  const headers = {Authorization: "Bearer sesame"};
  const answer = await fetch(url, {method: "POST", body, headers});
  await peer.setRemoteDescription({type: "answer", sdp: await answer.text()});
}"""
ENERGY = """async () => [...(await peer.getStats()).values()]
  .find((each) => each.type == "inbound-rtp").totalAudioEnergy"""
OFFER = (
    "v=0\r\no=- 1 1 IN IP4 0.0.0.0\r\ns=-\r\nt=0 0\r\na=group:BUNDLE 0\r\n"
    "m=audio 9 UDP/TLS/RTP/SAVPF 111\r\nc=IN IP4 0.0.0.0\r\na=mid:0\r\na=sendrecv\r\na=rtcp-mux\r\n"
    "a=rtpmap:111 opus/48000/2\r\na=ice-ufrag:abcd\r\na=ice-pwd:abcdefghijklmnopqrstuvwx\r\n"
    f"a=setup:actpass\r\na=fingerprint:sha-256 {':'.join(['AB'] * 32)}\r\n"
)


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    monkeypatch.setattr("aioice.ice.get_host_addresses", lambda **_: ["127.0.0.1"])


@pytest.mark.skipif(not (CHROMIUM or os.getenv("CI")), reason="needs Chromium")
def test_chromium_holds_a_conversation_from_another_origin(model, server, question, tmp_path):
    soundfile.write(sound := tmp_path / "question.wav", np.pad(question, 2400), 24000)
    server.body = stream_of("Eat rice.")
    flags = [
        "--no-proxy-server",
        "--allow-loopback-in-peer-connection",
        "--autoplay-policy=no-user-gesture-required",
        "--disable-features=WebRtcHideLocalIpsWithMdns",
    ]
    with serving(model, token="sesame", origins=("*",)) as served, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=flags).new_page()
        page.set_default_timeout(1000 * PATIENCE_S)

        def until(kind, having=""):
            found = "events.some((e) => e.type == kind && JSON.stringify(e).includes(having))"
            page.wait_for_function(f"([kind, having]) => {found}", arg=[kind, having], polling=50)

        page.goto(served.url.replace("127.0.0.1", "localhost") + "/health")
        page.evaluate(CALL, [served.url + ROUTE, list(sound.read_bytes())])
        until("session.updated", "You are a cook.")
        page.evaluate("ask()")
        until("response.done", "rice.")
        until("output_audio_buffer.stopped")
        assert page.evaluate(ENERGY) > 0.001
        server.body = stream_of("One two three four five six seven eight nine ten eleven twelve.")
        page.evaluate("channel.send(JSON.stringify({type: 'response.create'}))")
        until("response.output_audio_transcript.delta", "two")
        page.evaluate("channel.send(JSON.stringify({type: 'output_audio_buffer.clear'}))")
        until("output_audio_buffer.cleared")
        events = json.dumps(page.evaluate("events"))
        page.evaluate("peer.close()")
        served.wait_until_empty()
    assert "money" in events and "output_audio.delta" not in events and '"error"' not in events
    assert "client_cancelled" in events and "conversation.item.truncated" in events
    assert "You are a cook." in server.requests[-1]["messages"][0]["content"]


def test_the_sdks_offer_is_answered_and_a_peer_that_never_comes_is_dropped(model):
    with serving(model, idle_s=0.3) as served:
        client = openai.OpenAI(api_key="unused", base_url=f"{served.url}/v1")
        for session in ({}, {"session": {"type": "realtime"}}):
            answer = client.realtime.calls.create(sdp=OFFER, **session)
            assert answer.response.status_code == 201 and "typ host" in answer.text
        served.wait_until_empty()
        with pytest.raises(openai.BadRequestError, match=r"session\.instructions"):
            client.realtime.calls.create(sdp=OFFER, session={"instructions": 5})


def test_a_bad_offer_is_refused_and_keeps_no_slot(model):
    with serving(model, token="sesame", slots=1) as served:
        url, token = served.url + ROUTE, {"Authorization": "Bearer sesame"}
        assert get(url, OFFER.encode())[0] == 401
        assert get(url, OFFER.encode(), Origin="https://other.example", **token)[0] == 403
        for offer in ("", "hello", OFFER[:90], OFFER.replace("sendrecv", "recvonly")):
            status, body = get(url, offer.encode(), **token)
            assert status == 400 and "The SDP offer cannot be used" in body
        form = {"Content-Type": "multipart/form-data; boundary=x"}
        assert get(url, b"no form", **form, **token)[0] == 400
