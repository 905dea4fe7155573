import pytest
import torch
from duplexlm.background.llm import EmbeddedLLM, RemoteLLM

from duplexlm import DuplexError
from tests.llm_server import stream_of

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def test_remote_request_and_stream(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    server.body = stream_of("Ça, c'est Paris.")
    assert "".join(RemoteLLM(server.url + "/", "big").answer(QUESTION)) == "Ça, c'est Paris."
    (request,) = server.requests
    assert (request["path"], request["key"]) == ("/v1/chat/completions", "Bearer sk-test")
    assert (request["model"], request["stream"], request["messages"][1:]) == ("big", True, QUESTION)


def test_no_key_sends_no_header(server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    list(RemoteLLM(server.url, None).answer(QUESTION))
    assert server.requests[0]["key"] is None


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (401, '{"error": "bad key"}', "HTTP 401.*bad key"),
        (200, "<html>", "not a stream"),
        (200, 'data: {"error": {"message": "overloaded"}}', "overloaded"),
        (200, "data: {", "did not answer"),
    ],
)
def test_remote_failures_name_the_server(server, status, body, cause):
    server.status, server.body = status, body
    with pytest.raises(DuplexError, match=f"{server.url}.*{cause}"):
        list(RemoteLLM(server.url, None).answer(QUESTION))


def test_the_embedded_llm_answers_alike_whatever_its_cache_holds():
    llm = EmbeddedLLM("HuggingFaceTB/SmolLM2-135M-Instruct", torch.device("cpu"))
    first = "".join(llm.answer(QUESTION))
    abandoned = llm.answer([{"role": "user", "content": "What is the best way to cook rice?"}])
    next(filter(None, abandoned))
    abandoned.close()
    assert "Paris" in first
    assert "".join(llm.answer(QUESTION)) == first


def test_a_missing_model_is_named_with_the_remedy(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(
        DuplexError, match=r"nobody/nothing: could not be downloaded.*Check the name"
    ):
        EmbeddedLLM("nobody/nothing", torch.device("cpu"))
