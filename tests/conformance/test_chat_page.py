"""The chat page, in Chromium."""

import shutil
from collections.abc import Callable, Iterator
from typing import Any

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait

from bench.server import Server, serving
from harness import SMOLLM2, HubModel, Program

MARKUP = '<img src="x" onerror="document.title = 1"> `<b>code</b>` **<i>bold</i>**\n```html\n<script>a</script>\n```'


class Page:
    def __init__(self, browser: Any) -> None:
        self.browser = browser

    def all(self, selector: str) -> Any:
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def text(self, selector: str) -> str:
        """Of the last match."""
        return "".join(node.get_property("textContent") for node in self.all(selector)[-1:])

    def wait(self, condition: Callable[[], object]) -> None:
        WebDriverWait(self.browser, 120, 0.05).until(lambda _: condition())

    def configure(self, **settings: object) -> None:
        if not self.all("#settings")[0].is_displayed():
            self.all("#toggle")[0].click()
        for name, value in settings.items():
            self.all(f"[name={name}]")[0].send_keys(str(value), Keys.TAB)

    def say(self, text: str, until_done: bool = True) -> None:
        self.all("#prompt")[0].send_keys(text, Keys.ENTER)
        if until_done:
            self.wait(lambda: not self.all(".busy"))


@pytest.fixture(scope="module")
def server(kerf: Program, hub_model: HubModel) -> Iterator[Server]:
    with serving(kerf.path, hub_model(SMOLLM2), "--name", SMOLLM2, store=kerf.cache) as running:
        yield running


@pytest.fixture(scope="module")
def browser() -> Iterator[Any]:
    driver = shutil.which("chromedriver")
    if not driver:
        pytest.skip("chromedriver is not installed")
    options = webdriver.ChromeOptions()
    # Chromium's sandbox does not start as root, which containers are. The browser sees only this server.
    for flag in "headless", "no-sandbox", "disable-dev-shm-usage", "window-size=1100,800", "no-proxy-server":
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as running:
        yield running


@pytest.fixture
def page(browser: Any, server: Server) -> Iterator[Page]:
    browser.get(server.url)
    yield Page(browser)
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


def test_a_conversation(page: Page, server: Server) -> None:
    page.configure(system="Be brief.", temperature=0.3, seed=3, max_tokens=40)
    messages = [{"role": "system", "content": "Be brief."}]
    for question in ("What is the capital of France?", "Name a river that runs through it."):
        page.say(question)
        messages.append({"role": "user", "content": question})
        reply = server.post("/v1/chat/completions", messages=messages, temperature=0.3, seed=3, max_tokens=40)
        messages.append(reply["choices"][0]["message"])
        assert page.text(".content") == messages[-1]["content"]
        assert page.text(".speed").startswith(f"{reply['usage']['completion_tokens']} tokens")
    assert "tok/s" in page.text(".speed")
    assert SMOLLM2 in page.text("#model")
    loaded = page.browser.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert loaded
    assert all(name.startswith(server.url) for name in loaded)
    page.all("#clear")[0].click()
    assert page.all("#welcome")[0].is_displayed()


def test_stop_frees_the_server(page: Page, server: Server) -> None:
    cancelled = server.metric("requests_cancelled_total")
    page.configure(temperature=5, top_k=0, seed=1)
    page.say("Go on.", until_done=False)
    page.wait(lambda: "tok/s" in page.text(".speed"))
    page.all("#stop")[0].click()
    page.wait(lambda: server.metric("requests_cancelled_total") == cancelled + 1 and "stopped" in page.text(".speed"))
    assert page.all("#send")[0].is_displayed()


def test_markup_stays_text(page: Page) -> None:
    """No model says this on demand, so the page is handed the stream."""
    page.browser.execute_script(
        "const chunk = {choices: [{delta: {content: arguments[0], reasoning_content: arguments[0]}}]};"
        "window.fetch = async () => new Response(`data: ${JSON.stringify(chunk)}\\n\\ndata: [DONE]\\n\\n`)",
        MARKUP,
    )
    page.say("<h3>Hi</h3>")
    assert [node.tag_name for node in page.all(".content *, .user *, .reasoning div *")] == ["code", "strong", "pre"]
    assert (page.text(".content pre"), page.text(".reasoning div")) == ("<script>a</script>", MARKUP)
    assert page.text(".content").startswith('<img src="x"')


def test_the_key_is_asked_for(page: Page, kerf: Program, hub_model: HubModel) -> None:
    with serving(kerf.path, hub_model(SMOLLM2), "--api-key", "sesame", store=kerf.cache) as locked:
        page.browser.get(locked.url)
        page.say("Hi")
        assert page.text(".error") == "the API key is missing"
        page.configure(key="sesame", max_tokens=2)
        page.say("Hi")
        assert page.text(".speed").startswith("2 tokens")
