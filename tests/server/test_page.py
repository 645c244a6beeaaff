"""The web page, in headless Chromium, against real servers."""

import json
import math
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support.pictures import about, encoded, picture
from support.scripted_model import say
from support.server import Server, wait_until

expect.set_options(timeout=120_000)

TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": {"properties": {"city": {"type": "string"}}}}},
    {"type": "function", "function": {"name": "now"}},
]


class Visit:
    """A user's tab. It notes each request and each complaint of the browser."""

    def __init__(self, context, url):
        self.page = page = context.new_page()
        self.urls, self.chats, self.complaints = [], [], []
        self.steering = {}  # Fields added to each chat request on its way, which choose the model's reply.
        page.set_default_timeout(120_000)
        page.on("request", lambda request: self.urls.append(request.url))
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        page.on("console", lambda message: message.type == "error" and self.complaints.append(message.text))
        page.route("**/v1/chat/completions", self._steer)
        page.goto(url)
        self.draft = page.get_by_label("Message")
        self.reply = page.get_by_role("article").last

    def _steer(self, route):
        self.chats.append(route.request.post_data_json)
        route.continue_(post_data=json.dumps(self.chats[-1] | self.steering))

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True).last

    def set(self, **values):
        self.button("Settings").click()
        for name, value in values.items():
            self.page.locator(f"#settings [name={name}]").fill(str(value))
        self.button("Settings").click()

    def send(self, text):
        self.draft.fill(text)
        self.button("Send").click()

    def ask(self, text="Hi", **steering):
        self.steering = steering
        replies = self.page.get_by_role("article")
        before = replies.count()
        self.send(text)
        expect(replies.nth(before)).to_have_attribute("aria-busy", "false")

    def hear(self, reply):
        """Has the model write `reply`."""
        self.ask(structured_outputs={"choice": [reply]}, chat_template_kwargs={"enable_thinking": False})


@pytest.fixture(scope="module")
def browser():
    assert shutil.which("chromium"), "install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def context(browser):
    with browser.new_context() as context:
        yield context


@pytest.fixture
def visit(context, scripted_server):
    visit = Visit(context, scripted_server.url)
    yield visit
    assert visit.complaints == []
    assert all(url.startswith(scripted_server.url + "/") for url in visit.urls)


def test_a_conversation_by_keyboard_alone(visit, scripted_server):
    keyboard = visit.page.keyboard
    visit.steering = {"max_completion_tokens": 12}
    expect(visit.draft).to_be_focused()
    for key in ["a", "Shift+Enter", "b", "Enter"]:
        keyboard.press(key)
    expect(visit.reply).to_contain_text("12 tokens")
    seed = int(visit.reply.locator(".facts").inner_text().split("seed ")[1].split()[0])
    expected = scripted_server.chat("a\nb", seed=seed, max_tokens=12, logprobs=True, top_logprobs=5)["choices"][0]
    assert visit.reply.locator(".markdown").inner_text().split() == expected["message"]["content"].split()

    expect(visit.reply).to_have_attribute("aria-busy", "false")
    for key in ["Shift+Tab"] * 3 + ["Enter"] + ["Shift+Tab"] * 3 + ["ArrowRight"]:  # To Tokens, and then into them.
        keyboard.press(key)
    tokens = expected["logprobs"]["content"]
    shown = visit.page.get_by_role("tooltip").locator("code").all_inner_texts()
    assert shown[:5] == [each["token"].replace(" ", "·") for each in tokens[1]["top_logprobs"]]

    visit.ask("c", max_completion_tokens=1)
    assert [each["content"] for each in visit.chats[1]["messages"]] == ["a\nb", expected["message"]["content"], "c"]


def test_markdown_is_rendered_and_nothing_in_it_runs_or_is_fetched(visit):
    markup = ["<script>window.ran=1</script>", '<img src=x onerror="window.ran=1">', "<kbd><b>raw"]
    links = "[run](javascript:window.ran=1) ![cat](/cat.png) [home](https://example.invalid/)"
    code = "```python\nif a<b: '</code>'\n```"
    visit.hear("\n\n".join([*markup, "**bold**", links, "3. three", "|a|\n|-|\n|b|", code]))
    reply = visit.reply
    for text in markup:
        expect(reply).to_contain_text(text)
    expect(reply.locator("strong")).to_have_text("bold")
    expect(reply.locator("ol")).to_have_attribute("start", "3")
    expect(reply.locator("td")).to_have_text("b")
    expect(reply.locator("pre .hljs-keyword")).to_have_text("if")
    expect(reply.locator("pre")).to_have_text("if a<b: '</code>'")
    assert [link.get_attribute("href") for link in reply.locator("a").all()] == [None, None, "https://example.invalid/"]

    visit.button("Tokens").click()
    expect(reply.locator(".tokens")).to_contain_text(markup[0])
    visit.ask(markup[1], max_completion_tokens=1)
    expect(visit.page.locator(".said").last).to_have_text(markup[1])
    expect(visit.page.locator("main").locator("script, img, .reply kbd")).to_have_count(0)
    assert visit.page.evaluate("window.ran") is None

    visit.ask(**say("emoji"))
    visit.button("Tokens").click()
    expect(visit.reply.locator(".tokens")).to_contain_text("a😀b")


def test_reasoning_is_folded_and_calls_take_their_results(visit):
    visit.set(tools=json.dumps(TOOLS))
    visit.ask(**say("two calls"))
    expect(visit.reply.get_by_text("Both.")).to_be_hidden()
    visit.reply.get_by_text("Reasoning").click()
    expect(visit.reply.get_by_text("Both.")).to_be_visible()
    expect(visit.reply.locator(".call b")).to_have_text(["weather", "now"])
    assert json.loads(visit.reply.locator(".call pre").first.inner_text()) == {"city": "Rome"}

    visit.send("Sunny")
    expect(visit.draft).to_have_attribute("placeholder", "Write the result of now")
    visit.ask("Noon", **say("count"))
    expect(visit.reply).to_contain_text("one two three")
    _, asked, *results = visit.chats[-1]["messages"]
    assert [(each["tool_call_id"], each["content"]) for each in results] == [
        (call["id"], text) for call, text in zip(asked["tool_calls"], ["Sunny", "Noon"], strict=True)
    ]


def test_a_real_models_reply_is_stopped_shaded_and_replayed(context, chat_server):
    aborted = chat_server.metric("request_success_total", "abort")
    visit = Visit(context, chat_server.url)
    visit.set(seed=7, temperature=0.9, system="Be brief.")
    visit.steering = {"ignore_eos": True}
    visit.send("Hi")
    visit.button("Tokens").click()
    spans = visit.reply.locator(".tokens span")
    expect(spans.nth(3)).to_be_visible()
    visit.button("Stop").click()
    expect(visit.reply).to_contain_text("stopped")
    wait_until(lambda: chat_server.metric("request_success_total", "abort") > aborted)

    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    direct = chat_server.chat(messages, seed=7, temperature=0.9, max_tokens=4, logprobs=True, ignore_eos=True)
    chances = [math.exp(token["logprob"]) for token in direct["choices"][0]["logprobs"]["content"]]
    colours = spans.evaluate_all("spans => spans.slice(0, 4).map(span => getComputedStyle(span).backgroundColor)")
    opacities = [float(colour.split(",")[3].strip(" )")) for colour in colours]
    assert opacities == pytest.approx([0.62 * (1 - chance) for chance in chances], abs=0.01)
    spans.nth(chances.index(max(chances))).hover()
    expect(visit.page.get_by_role("tooltip").locator(".chosen")).to_contain_text(f"{max(chances):.1%}")

    visit.button("Replay").click()
    expect(visit.reply.get_by_role("status")).to_contain_text(f"Identical: {spans.count()} tokens")
    assert visit.complaints == []


def test_a_replay_takes_the_drawn_seed_and_notices_a_change(visit):
    visit.ask(max_completion_tokens=20, temperature=5, ignore_eos=True)
    visit.button("Replay").click()
    expect(visit.reply.get_by_role("status")).to_contain_text("Identical: 20 tokens")
    visit.steering["seed"] = 1
    visit.button("Replay").click()
    expect(visit.reply.get_by_role("status")).to_contain_text("Different from token")


def test_the_plots_follow_the_metrics(visit, scripted_server):
    def reading(name):
        return visit.page.locator(f"[data-reading={name}]")

    prompt = "A prompt that fills several pages. " * 20
    scripted_server.complete(prompt)
    visit.button("Live").click()
    expect(reading("running")).to_have_text("0")
    usage = scripted_server.complete(prompt)["usage"]
    hits = 100 * usage["prompt_tokens_details"]["cached_tokens"] / usage["prompt_tokens"]
    expect(reading("hitRate")).to_have_text(f"{hits:.3g}")
    expect(reading("firstToken")).not_to_have_text("–")
    plotted = "Object.values(Chart.instances).map(chart => Math.max(...chart.data.datasets[0].data.map(at => at.y)))"
    throughput, first_token, _, _, hit_rate = visit.page.evaluate(plotted)
    assert throughput > 0 and first_token > 0 and hit_rate == pytest.approx(hits)


def test_a_key_a_prefix_and_mistakes_on_a_dark_phone(browser, scripted_model):
    phone = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True, "color_scheme": "dark"}
    flags = ["--api-key", "secret", "--root-path", "/llm", "--threads", 1]
    with Server(scripted_model, *flags) as server, browser.new_context(**phone) as context:
        visit = Visit(context, server.url + "/llm/")
        page, alert = visit.page, visit.page.get_by_role("alert")
        expect(page.get_by_label("API key")).to_be_focused()
        page.keyboard.type("secret")
        visit.button("Settings").tap()
        expect(page.get_by_label("Model", exact=True)).to_have_value(server.name)

        visit.set(tools="[oops")
        visit.send("Keep this")
        expect(page.get_by_label("Tools")).to_be_focused()
        visit.button("Settings").tap()
        expect(alert).to_contain_text("Tools")
        visit.set(tools="", max_completion_tokens=99999)
        visit.button("Send").tap()
        expect(alert).to_contain_text("maximum context length")
        expect(visit.draft).to_have_value("Keep this")

        visit.set(max_completion_tokens="")
        page.reload()
        visit.hear("w" * 80 + "\n```\n" + "w" * 80 + "\n```")
        assert page.evaluate("[document.documentElement.scrollWidth, scroller.scrollWidth]") == [360, 360]
        expect(page.locator("body")).to_have_css("background-color", "rgb(22, 24, 23)")
        assert "secret" not in page.evaluate("JSON.stringify(localStorage)")
        assert all(url.startswith(server.url + "/llm/") for url in visit.urls)


def test_the_policy_allows_only_the_pages_own_files(scripted_server):
    policy = scripted_server.request("GET", "/").headers["content-security-policy"]
    assert "default-src 'none'" in policy and "script-src 'self';" in policy and "unsafe" not in policy
    for path in ["/page", "/page/missing.js", "/page/index.html"]:
        assert scripted_server.request("GET", path).status_code == 404


def test_images_are_attached_pasted_and_dropped(context, seeing_server):
    files = [encoded(picture(seed=seed)) for seed in range(4)]
    visit = Visit(context, seeing_server.url)
    page, attached = visit.page, visit.page.get_by_role("list", name="Attachments").get_by_role("listitem")

    def hand_over(event, name, kind, data):
        visit.draft.evaluate(
            """(draft, [event, name, type, bytes]) => {
              const data = new DataTransfer();
              data.items.add(new File([new Uint8Array(bytes)], name, { type }));
              const options = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
              draft.dispatchEvent(new (event === "paste" ? ClipboardEvent : DragEvent)(event, options));
            }""",
            [event, name, kind, list(data)],
        )

    with page.expect_file_chooser() as chooser:
        visit.button("Attach an image, a video or audio").click()
    chooser.value.set_files([{"name": f"{i}.png", "mimeType": "image/png", "buffer": files[i]} for i in range(2)])
    expect(attached).to_have_count(2)
    visit.button("Remove 1.png").click()
    for count, event in [(2, "paste"), (3, "drop")]:
        hand_over(event, f"{count}.png", "image/png", files[count])
        expect(attached).to_have_count(count)
    visit.ask("What is this?", max_completion_tokens=4)
    assert visit.chats[-1]["messages"] == [about(files[0], *files[2:])]
    expect(page.locator(".said").get_by_role("img")).to_have_count(3)
    expect(attached).to_have_count(0)
    assert visit.complaints == []

    hand_over("drop", "notes.txt", "text/plain", b"a")
    expect(page.get_by_role("alert")).to_contain_text("notes.txt is not an image")
    hand_over("drop", "cut.png", "image/png", files[0][:40])
    expect(attached).to_have_count(1)
    visit.send("")
    expect(page.get_by_role("alert")).to_contain_text("image 4: the PNG file cannot be decoded")
    expect(attached).to_have_count(1)


def contents(chat):
    return [each["content"] for each in chat["messages"]]


def test_chats_are_kept_across_a_reload_and_can_be_deleted(visit):
    page, said = visit.page, visit.page.locator(".said")
    visit.ask("first", **say("count"))
    visit.button("Chats").click()
    expect(visit.button("first")).to_be_visible()
    page.reload()
    expect(visit.reply).to_contain_text("one two three")
    visit.button("Replay").click()
    expect(visit.reply).to_contain_text("Identical")
    visit.ask("second", **say("count"))
    assert contents(visit.chats[-1]) == ["first", "one two three", "second"]

    visit.button("New chat").click()
    visit.ask("other", **say("count"))
    visit.button("Chats").click()
    visit.button("first").click()
    expect(said).to_have_text(["first", "second"])
    visit.button("Chats").click()
    visit.button("Delete first").click()
    expect(page.locator("#chats li")).to_have_text(["other×"])
    page.reload()
    expect(said).to_have_count(0)


def test_a_turn_can_be_edited_or_regenerated_and_one_that_is_refused_loses_nothing(visit):
    page, said = visit.page, visit.page.locator(".said:visible")
    for text in ["first", "second"]:
        visit.ask(text, **say("count"))
    visit.steering = say("thought")
    visit.button("Regenerate").click()
    expect(visit.reply).to_contain_text("It is 4.")
    assert contents(visit.chats[-1]) == ["first", "one two three", "second"]
    expect(visit.button("Send")).to_be_visible()

    page.get_by_role("button", name="Edit").first.click()
    page.get_by_label("Edited text").fill("changed")
    visit.steering = {"n": 0}
    visit.button("Send again").click()
    expect(page.get_by_role("alert")).to_contain_text("`n`")
    expect(page.get_by_label("Edited text")).to_have_value("changed")
    expect(said).to_have_text(["second"])
    visit.complaints.clear()  # The browser reports the 400.
    visit.steering = say("count")
    visit.button("Send again").click()
    expect(said).to_have_text(["changed"])
    assert contents(visit.chats[-1]) == ["changed"]


def test_the_picker_offers_the_models_that_chat_and_remembers_its_choice(context, scripted_model):
    models = [{"model": str(scripted_model), "served-model-name": name} for name in ["vectors", "one", "two"]]
    models[0]["convert"] = "embed"
    with Server(None, "--threads", 1, "--models", json.dumps(models), "--models-max", 2) as server:
        visit = Visit(context, server.url)
        picker = visit.page.locator("#model")
        expect(picker.locator("option")).to_have_text(["one", "two"])
        picker.select_option("two")
        visit.ask(**say("count"))
        visit.page.reload()
        expect(picker).to_have_value("two")
        assert visit.chats[0]["model"] == "two" and visit.complaints == []
