import json
import queue
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from duplexlm import DuplexError
from duplexlm.jobs import Call
from duplexlm.llm.mcp_servers import entries_of
from duplexlm.llm.router import JobRouter, Services

SHOP = str(Path(__file__).with_name("mcp_shop.py"))


def file_of(folder, **servers):
    path = folder / "my servers.json"
    path.write_text(json.dumps({"mcpServers": servers}), encoding="utf-8-sig")
    return str(path)


def call(router, name, **arguments):
    results = queue.SimpleQueue()
    router.submit(Call("1", name, json.dumps(arguments)), results.put)
    return results.get()


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    shop = {"command": sys.executable, "args": [SHOP], "env": {"SHOP_NAME": "${NO_SUCH:-Ada's}"}}
    closed = {"command": "no-such-program", "disabled": True}
    path = file_of(tmp_path_factory.mktemp("mcp"), shop=shop, closed=closed)
    services = Services(Mock(), "none", None, [path])
    yield services
    services.close()


def test_its_tools_run(services):
    router = JobRouter(services, ())
    assert call(router, "shop_price", item="rice").text == "2 euros"
    assert "ServerError" in call(router, "shop_price", item="gold").error


def test_it_gets_its_environment_and_its_resources_reach_the_llm(services):
    text, photo = call(JobRouter(services, ()), "menu").text.splitlines()
    assert (text, "image/png" in photo) == ("Soup at Ada's", True)


def test_one_that_dies_is_started_again_and_every_conversation_is_told(services):
    router, other = JobRouter(services, ()), JobRouter(services, ())
    assert call(router, "die").error
    assert call(other, "shop_price", item="rice").text == "2 euros"
    (error,) = router.take_errors()
    assert "shop: the MCP server stopped" in error
    assert (router.take_errors(), other.take_errors()) == ([], [error])
    assert not JobRouter(services, ()).take_errors()


def test_a_command_that_is_no_mcp_server_is_named():
    with pytest.raises(DuplexError, match="no-such-program: no MCP server answered"):
        Services(Mock(), "none", None, ["no-such-program"])


def test_a_command_may_end_in_a_json_file():
    (entry,) = entries_of("shop --config 'a b/c.json' d.json").values()
    assert (entry.command, entry.args) == ("shop", ["--config", "a b/c.json", "d.json"])


@pytest.mark.parametrize(
    ("servers", "cause"),
    [
        ({}, "no `mcpServers`"),
        ({"shop": {"env": {"KEY": "secret"}}}, "shop: .*either `command` or `url`"),
        ({"shop": {"command": "x", "args": "secret"}}, r"shop\.args: .*list"),
        ({"shop": {"command": "${NO_SUCH}"}}, "variable 'NO_SUCH'"),
    ],
)
def test_a_bad_file_is_named_without_its_secrets(tmp_path, servers, cause):
    with pytest.raises(DuplexError, match=rf"my servers\.json: .*{cause}") as raised:
        entries_of(file_of(tmp_path, **servers))
    assert "secret" not in str(raised.value).replace(str(tmp_path), "")
