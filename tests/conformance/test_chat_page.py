"""The chat page, in Chromium."""

import json
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait

from bench.server import Server, serving
from harness import SMOLLM2, HubModel, Program, Tool
from pictures import data_url, photo, saved, shape
from seeing_model import write_seeing_model

MARKUP = '<img src="x" onerror="document.title = 1"> `<b>code</b>` **<i>bold</i>**\n```html\n<script>a</script>\n```'
LINKS = """[a](javascript:alert(1)) [b](JaVa&#x53;cript:alert(1)) <javascript:alert(1)> [c][d] [e](/metrics)
![f](data:image/svg+xml,x) ![g](/v1/models/relative) ![h](URL/v1/models/absolute) [i](URL/health)

[d]: data:text/html,x"""
SAMPLE = """## Rivers

The **Seine** runs through *Paris*.
It ends at `Le Havre`.

3. Loire
4. Rh&ocirc;ne
   - Sa&ocirc;ne

| river | km |
|---|--:|
| Seine | 777 |

> A quotation

```python
print("a" < "b")
```"""

# No model says these things on demand, so the page is handed the stream. A long wait starts one with a comment.
SCRIPT_REPLY = """
const [text] = arguments, real = (window.realFetch ??= window.fetch);
const chunk = {seed: 1, choices: [{delta: {content: text, reasoning_content: text}, token_ids: [1]}]};
window.fetch = async (path, options) => {
  if (path !== "v1/chat/completions") return real(path, options);
  window.asked = JSON.parse(options.body);
  if (text === null) return Response.json({error: {message: "refused"}}, {status: 400});
  return new Response(`: keep-alive\\n\\ndata: ${JSON.stringify(chunk)}\\n\\ndata: [DONE]\\n\\n`);
};"""


class Page:
    def __init__(self, browser: Any) -> None:
        self.browser = browser

    def all(self, selector: str) -> Any:
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def text(self, selector: str) -> str:
        """Of the last match."""
        return "".join(self.texts(selector)[-1:])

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
            self.settle()

    def settle(self) -> None:
        self.wait(lambda: not self.all(".busy, [aria-busy]"))

    def open(self, url: str) -> None:
        self.browser.get("about:blank")
        self.browser.get(url)
        self.wait(lambda: self.all("#model option") or self.text("#error"))
        self.settle()

    def click(self, selector: str, index: int = -1) -> None:
        self.all(selector)[index].click()
        self.settle()

    def texts(self, selector: str) -> list[str]:
        script = "return [...document.querySelectorAll(arguments[0])].map(node => node.textContent.trim())"
        return list(self.browser.execute_script(script, selector))

    def script(self, reply: str | None) -> None:
        """Replies are this text from now on, or are refused."""
        self.browser.execute_script(SCRIPT_REPLY, reply)

    def asked(self) -> list[str]:
        return [message["content"] for message in self.browser.execute_script("return window.asked.messages")]

    def paste(self) -> str:
        (prompt,) = self.all("#prompt")
        prompt.clear()
        prompt.send_keys(Keys.CONTROL, "v")
        return str(prompt.get_property("value"))


@pytest.fixture(scope="module")
def server(kerf: Program, hub_model: HubModel) -> Iterator[Server]:
    with serving(kerf.path, hub_model(SMOLLM2), "--name", SMOLLM2, "--threads", 1, store=kerf.cache) as running:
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
    page = Page(browser)
    page.open(server.url)
    yield page
    browser.execute_script("localStorage.clear()")
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


def test_a_conversation(page: Page, server: Server) -> None:
    page.configure(system="Be brief.", temperature=0.3, seed=3, max_tokens=40)
    messages = [{"role": "system", "content": "Be brief."}]
    for question in ("What is the capital of France?", "Name a river that runs through it."):
        page.say(question)
        messages.append({"role": "user", "content": question})
        reply = server.post("/v1/chat/completions", messages=messages, temperature=0.3, seed=3, max_tokens=40)
        messages.append(reply["choices"][0]["message"])
        page.click(".assistant .actions .copy")
        assert page.paste() == messages[-1]["content"]
        page.all("#prompt")[0].clear()
        assert messages[-1]["content"].split()[0] in page.text(".content")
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
    page.script(MARKUP)
    page.say("<h3>Hi</h3>")
    made = [node.tag_name for node in page.all(".content *, .user *, .reasoning div *, #chats a *")]
    assert made == ["p", "code", "strong", "div", "pre", "code", "button"]
    assert (page.text(".content pre"), page.text(".reasoning div")) == ("<script>a</script>", MARKUP)
    assert page.text(".content").startswith('<img src="x"')
    assert page.browser.title == "kerf"


def test_only_web_links_work_and_no_image_is_fetched(page: Page, server: Server) -> None:
    """The images are on the page's own server, which its content security policy would let through."""
    page.script(LINKS.replace("URL", server.url))
    page.say("Hi")
    targets = [node.get_attribute("href") for node in page.all(".content a")]
    assert targets == [f"{server.url}/v1/models/absolute", f"{server.url}/health"]
    assert [node.tag_name for node in page.all(".content *")] == ["p", "a", "a"]
    assert page.text(".content").startswith("[a](javascript:alert(1))")
    with server.open("/metrics") as metrics:
        assert b'status="404"' not in metrics.read()


def test_markdown_and_copying(page: Page) -> None:
    page.script(SAMPLE)
    page.say("Which rivers?")
    assert page.texts(".content :is(h2, strong, em, ul li, th, blockquote)") == [
        *("Rivers", "Seine", "Paris", "Sa\u00f4ne", "river", "km", "A quotation")
    ]
    assert page.all(".content ol")[0].get_attribute("start") == "3"
    copied = {
        ".code .copy": 'print("a" < "b")\n',
        ".assistant .actions .copy": SAMPLE,
        ".question .copy": "Which rivers?",
    }
    for selector, text in copied.items():
        page.click(selector)
        assert page.paste() == text


def test_editing_and_regenerating(page: Page) -> None:
    for question, reply in ("one", "1"), ("two", "2"):
        page.script(reply)
        page.say(question)
    page.script("again")
    page.click(".regenerate")
    assert (page.asked(), page.texts(".content")) == (["one", "1", "two"], ["1", "again"])

    for said, shown in (None, ["one", "1", "two", "again"]), ("edited", ["one more", "edited"]):
        page.script(said)
        page.click(".edit", 0)
        page.all(".editor textarea")[0].send_keys(" more", Keys.ENTER)
        page.settle()
        assert (page.asked(), page.texts(".user, .content")) == (["one more"], shown)
        assert page.text("#error") == ("" if said else "refused")


def test_chats_are_saved(page: Page) -> None:
    first = {"version": 1, "id": "a", "updated": 1, "model": "gone", "system": "Be brief."}
    turns = [
        {"role": "user", "content": "old"},
        {"role": "assistant", "content": "*1*", "reasoning": "r", "facts": "f"},
    ]
    stored = {"a": first | {"messages": turns}, "b": first | {"version": 2, "id": "b", "messages": turns}, "c": 7}
    for name, chat in stored.items():
        page.browser.execute_script("localStorage.setItem(...arguments)", f"kerf.chat.{name}", json.dumps(chat))
    page.configure(key="secret")
    page.script("2")
    page.say("new")
    page.open(page.browser.current_url)
    assert (page.texts("#chats a"), page.texts(".user, .content")) == (["new", "old"], ["new", "2"])

    page.click("#chats a")
    page.wait(lambda: page.texts(".user, .content em, .reasoning div, .speed") == ["old", "r", "1", "f"])
    page.script("3")
    page.say("more")
    assert page.asked() == ["Be brief.", "old", "*1*", "more"]
    page.all("#chats .open .delete")[0].click()
    page.browser.switch_to.alert.accept()
    page.wait(lambda: page.texts("#chats a") == ["new"] and not page.all(".user"))
    kept = page.browser.execute_script("return {...localStorage}")
    assert json.loads(kept["kerf.chat.b"]) == stored["b"]
    assert "secret" not in json.dumps(kept)


def test_picking_a_model(page: Page, kerf: Program, tool: Tool, tmp_path: Path) -> None:
    for name in "ab":
        tool("tiny_model")(tmp_path / name, "llama", env={"TMPDIR": str(tmp_path)})
    models = shutil.copy(tmp_path / "a/config.json", tmp_path), tmp_path / "a", tmp_path / "b"
    flags = "--name=mute", "--name=a", "--name=b", "--threads=1"
    with serving(kerf.path, *models, *flags, store=kerf.cache) as several:
        page.open(several.url)
        page.wait(lambda: page.texts("#model option") == ["a", "b"])
        page.configure(max_tokens=2, seed=1)
        page.click("#model option[value=b]")
        page.say("Hi")
        assert "seed 1 \u00b7 b" in page.text(".speed")
        assert [several.metric(f'model_loaded{{model="{name}"}}') for name in "ab"] == [0, 1]
        page.wait(lambda: page.text("#about").startswith("context of "))
        page.open(several.url)
        assert page.all("#model")[0].get_property("value") == "b"


def test_the_key_is_asked_for(page: Page, kerf: Program, hub_model: HubModel) -> None:
    with serving(kerf.path, hub_model(SMOLLM2), "--api-key", "sesame", store=kerf.cache) as locked:
        page.open(locked.url)
        page.say("Hi")
        assert page.text("#error") == "the API key is missing"
        page.configure(key="sesame", max_tokens=2)
        page.wait(lambda: page.all("#model option"))
        page.say("")
        assert page.texts(".user") == ["Hi"]
        assert page.text(".speed").startswith("2 tokens")


PASTE = """
const [name, bytes] = arguments, clipboardData = new DataTransfer();
clipboardData.items.add(new File([new Uint8Array(bytes)], name, {type: `image/${name.split(".")[1]}`}));
document.activeElement.dispatchEvent(new ClipboardEvent("paste", {clipboardData, bubbles: true}));"""
COUNT_IMAGES = """
const [done] = arguments;
indexedDB.open("kerf.images").onsuccess = ({target}) =>
  (target.result.transaction("images").objectStore("images").count().onsuccess = ({target}) => done(target.result));"""


def test_images(page: Page, kerf: Program, tmp_path: Path) -> None:
    first, second = saved(photo(96, 64)), saved(shape("red"), "JPEG")
    (tmp_path / "first.png").write_bytes(first)

    def attach(count: int) -> None:
        page.all("#files")[0].send_keys(str(tmp_path / "first.png"))
        page.wait(lambda: len(page.all("#attached canvas")) == count)

    def paste(name: str, file: bytes, count: int) -> None:
        page.browser.execute_script(PASTE, name, list(file))
        page.wait(lambda: len(page.all("#attached canvas")) == count)

    attach(1)
    page.say("What is this?")
    assert "the model reads only text" in page.text("#error")
    assert len(page.all("#attached canvas")) == 1

    with serving(kerf.path, write_seeing_model(tmp_path / "model"), "--threads", 1, store=kerf.cache) as server:
        messages: list[Any] = []

        def check(words: str, *files: bytes) -> None:
            parts = [{"type": "image_url", "image_url": data_url(file)} for file in files]
            messages.append({"role": "user", "content": [*parts, {"type": "text", "text": words}] if files else words})
            reply = server.post("/v1/chat/completions", messages=messages, temperature=0, max_tokens=4)
            messages.append(reply["choices"][0]["message"])
            page.click(".assistant .actions .copy")
            assert page.paste() == messages[-1]["content"]
            page.all("#prompt")[0].clear()

        page.open(server.url)
        page.configure(temperature=0, max_tokens=4)
        paste("unwanted.gif", saved(shape("blue"), "GIF"), 1)
        attach(2)
        paste("second.jpeg", second, 3)
        page.click("#attached .detach", 0)
        paste("damaged.png", b"?", 2)
        page.wait(lambda: "damaged.png” is not an image" in page.text("#error"))
        page.say("What are these?")
        check("What are these?", first, second)

        page.open(page.browser.current_url)
        page.configure(temperature=0, max_tokens=4)
        assert [canvas.get_property("width") for canvas in page.all(".question canvas")] == [96, 96]
        page.say("And?")
        page.click(".regenerate")
        check("And?")

        paste("large.bmp", saved(shape("blue"), "BMP"), 1)
        page.say("")
        assert (len(page.all(".assistant")), page.text("#error")) == (3, "")
        assert page.browser.execute_async_script(COUNT_IMAGES) == 3
        page.all("#chats .delete")[0].click()
        page.browser.switch_to.alert.accept()
        page.wait(lambda: page.browser.execute_async_script(COUNT_IMAGES) == 0)
