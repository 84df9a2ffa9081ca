"""The playground in a real browser."""

import dataclasses
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from logitry import SamplingParams
from tests.server.serving import CHAT, serving

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
KEY = "open-sesame"
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="the playground's tests need chromium on PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )


@pytest.fixture
def page(browser, server):
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        page.goto(server.url)
        expect(page.locator("#model")).to_have_text(server.model)
        page.evaluate("document.querySelectorAll('details').forEach((group) => (group.open = true))")
        yield page
        assert faults == []


def fill(page, **controls):
    for name, value in ({"temperature": 0, "max_tokens": 8} | controls).items():
        page.fill(f"#{name}", str(value))


def run(page, **controls):
    fill(page, **controls)
    page.keyboard.press("Control+Enter")
    expect(page.locator("#status")).to_contain_text("tokens in")


def test_every_control_has_a_field(page):
    names = {field.name for field in dataclasses.fields(SamplingParams)} - {"logit_bias"}
    assert set(page.locator(".fields label > *").evaluate_all("(fields) => fields.map(({id}) => id)")) == names


def test_tokens_are_coloured_and_the_keyboard_shows_their_alternatives(page, server):
    page.get_by_label("Message", exact=True).fill("Say hi.")
    run(page)
    entries = server.answer(CHAT, logprobs=True, top_logprobs=5)["choices"][0]["logprobs"]["content"]
    tokens = page.locator("#outputs .token")
    assert tokens.all_text_contents() == [entry["token"] for entry in entries]
    assert len(set(tokens.evaluate_all("(all) => all.map((token) => getComputedStyle(token).backgroundColor)"))) > 1
    page.focus("#outputs .text")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    shown = [text.replace("␣", " ") for text in page.locator("#alternatives code").all_text_contents()]
    assert shown == [top["token"] for top in entries[1]["top_logprobs"]]


@pytest.mark.parametrize("mode", ["Chat", "Prompt"])
@pytest.mark.parametrize("logprobs", ["", 2])
def test_model_text_is_shown_as_text(page, mode, logprobs):
    markup = "<img src=x onerror=alert(1)><b>🦩</b>"
    page.locator(".switch").get_by_text(mode).click()
    run(page, guided_choice=markup, max_tokens=50, logprobs=logprobs, beam_width=1)
    assert page.locator("#outputs .text").text_content() == markup + "<|im_end|>" * bool(logprobs)
    assert page.locator("#outputs .unspoken").all_text_contents() == ["<|im_end|>"] * bool(logprobs)
    assert page.locator("main img, main b").count() == 0


def test_beams_are_a_tree_with_scores(page):
    run(page, beam_width=3, guided_choice="red wine\nred rose\nblue")
    nodes = sorted(text.removesuffix("<|im_end|>") for text in page.locator("#tree .node").all_text_contents())
    assert nodes == [" rose", " wine", "blue", "red"]
    headings = re.findall(r"(#\d)score (\S+)", page.locator("#outputs").text_content())
    assert sorted(page.locator("#tree .score").all_text_contents()) == [" ".join(pair) for pair in headings]


def test_the_bias_editor_takes_words(page):
    page.fill("#bias-value", "100")
    page.fill("#bias-word", "the")
    page.keyboard.press("Enter")
    expect(page.locator("#biases code")).to_have_text(["the", "␣the"])
    run(page)
    assert page.locator("#outputs .text").text_content().replace(" ", "") == "the" * 8
    page.get_by_label("Remove the bias of the").click()
    expect(page.locator("#snippet")).not_to_contain_text("logit_bias")


def test_the_prompt_can_be_scored(page):
    page.locator(".switch").get_by_text("Prompt").click()
    page.fill("#prompt", "One two three")
    run(page, prompt_logprobs=1)
    assert page.locator("#outputs .text").first.text_content() == " two three"


def test_a_refusal_points_at_its_field(page):
    fill(page, top_p="a lot")
    page.click("#run")
    expect(page.get_by_role("alert")).to_contain_text("top_p must be a number")
    expect(page.locator("#top_p")).to_be_focused()


def test_behind_a_key_the_page_and_its_snippets_give_one_answer(page, tiny_model):
    with serving(tiny_model, key=KEY) as guarded:
        page.goto(guarded.url)
        expect(page.get_by_role("alert")).to_contain_text("API key")
        page.keyboard.type(KEY)
        page.keyboard.press("Tab")
        expect(page.locator("#model")).to_have_text(guarded.model)
        page.evaluate("document.querySelectorAll('details').forEach((group) => (group.open = true))")
        page.get_by_label("Message", exact=True).fill('It\'s "$(odd)" \\ `true`\n🦩')
        page.select_option("#ignore_eos", "true")
        run(page, bad_words="a\nb")
        answer = page.locator("#outputs .text").text_content()
        printed = {}
        for language, runner in {"curl": "sh", "Python": sys.executable}.items():
            page.locator(".switch").get_by_text(language).click()
            page.click("#copy")
            expect(page.locator("#copy")).to_have_text("Copied")
            snippet = page.evaluate("navigator.clipboard.readText()")
            assert KEY not in snippet
            environment = os.environ | {"LOGITRY_API_KEY": KEY, "no_proxy": "127.0.0.1"}
            printed[language] = subprocess.check_output([runner, "-c", snippet], env=environment, text=True)
    assert json.loads(printed["curl"])["choices"][0]["message"]["content"] == printed["Python"][:-1] == answer


def test_a_narrow_screen_needs_no_sideways_scrolling(page):
    page.set_viewport_size({"width": 340, "height": 700})
    run(page, beam_width=4, max_tokens=40)
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
