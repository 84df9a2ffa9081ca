"""Nothing that a user does by the way loses their work."""

import json
from pathlib import Path

from playwright.sync_api import expect

from tests.server.playground.pages import answers, click, fill, messages, refusal, run, start, visit

ENDLESS = {"max_tokens": 100_000, "ignore_eos": ["true"], "logprobs": ""}
BRIEF = {"max_tokens": 8, "ignore_eos": [""]}


def said(body):
    return [(message["role"][0], message["content"]) for message in body["messages"]]


def ask(page, question, answer):
    messages(page).last.fill(question)
    return said(run(page, guided_choice=answer))


def reopen(page, title):
    page.select_option("#saved", label=page.locator("#saved option", has_text=title).text_content())


def test_a_conversation_outlasts_a_reload_a_run_in_prompt_and_an_example(page):
    ask(page, "One", "Uno")
    ask(page, "Two", "Dos")
    assert answers(visit(page)) == ["Uno", "Dos"]
    click(page, "Prompt")
    run(page, max_tokens=2)
    click(page, "Chat")
    click(page, "Beams")
    click(page, "Prompt")
    click(page, "Chat")
    assert ask(page, "Three", "Tres") == [("u", "One"), ("a", "Uno"), ("u", "Two"), ("a", "Dos"), ("u", "Three")]


def test_examples_displace_nothing_and_only_delete_does(page):
    messages(page).fill("Mine")
    click(page, "Beams")
    fill(page, beam_width=3)
    click(page, "JSON")
    click(page, "New")
    messages(page).fill("Newer")
    reopen(page, "Mine")
    expect(messages(visit(page))).to_have_value("Mine")
    reopen(page, "Paris")
    expect(page.locator("#beam_width")).to_have_value("3")
    click(page, "Delete")
    expect(page.locator("#saved option")).to_have_count(2)
    expect(visit(page).locator("#saved option")).to_contain_text(["Newer", "Mine"])


def test_a_second_tab_follows_the_first_and_overwrites_nothing(page, server):
    messages(page).fill("First")
    second = visit(page.context.new_page(), server.url)
    messages(page).fill("First, and more")
    expect(messages(second)).to_have_value("First, and more")
    fill(second, top_k=3)
    expect(page.locator("#top_k")).to_have_value("3")
    # A tab that has missed the news, as one that the browser has frozen does.
    page.evaluate("BroadcastChannel.prototype.postMessage = () => {}")
    messages(page).fill("Typed in the first")
    messages(second).fill("Typed in the second")
    expect(page.locator("#saved option")).to_have_count(2)
    expect(messages(visit(page))).to_have_value("Typed in the first")
    expect(messages(visit(second))).to_have_value("Typed in the second")


def test_a_refused_run_leaves_the_last_and_a_new_run_keeps_it(page):
    run(page, beam_width=2, guided_choice="red wine\nred rose")
    before = answers(page)
    assert "guided_regex" in refusal(page, guided_choice="", guided_regex="[A-Z")
    assert answers(page) == before and page.locator(".tree .score").count() == 2
    run(page, guided_regex="white")
    click(visit(page), "Earlier run")
    assert answers(page) == before and page.locator(".tree .score").count() == 2


def test_the_first_of_many_runs_keeps_its_text(page):
    run(page, guided_choice="First")
    for _ in range(20):
        run(page, guided_choice="Later")
    expect(visit(page).locator(".results").first).to_contain_text("21 of 21")
    page.get_by_label("Earlier run").focus()
    for _ in range(20):
        page.keyboard.press("Enter")
    assert answers(page) == ["First"] and page.locator(".token").count() == 0


def test_an_answer_joins_once_and_only_the_question_that_it_answers(page):
    messages(page).fill("One")
    run(page, beam_width=2, guided_choice="Uno\nEins")
    click(page, "Go on from here")
    chosen = answers(page)[1]
    for _ in range(2):
        click(page, "Add a message")
    assert messages(page).count() == 2
    fill(page, beam_width="")
    assert ask(page, "Two", "Dos") == [("u", "One"), ("a", chosen), ("u", "Two")]
    messages(page).first.fill("Ten")
    expect(page.locator(".outdated").first).to_have_text("This result is for “One”. Run gets a new one.")
    assert ask(page, "Three", "Diez") == [("u", "Ten")]
    assert answers(page) == ["Diez", "Dos", "Diez"]


def test_an_edited_answer_takes_the_answers_place_and_is_continued(page):
    ask(page, "One", "Uno")
    for _ in range(2):
        click(page, "Edit")
    page.keyboard.press("Control+A")
    page.keyboard.type("Un")
    assert run(page, guided_choice="ique")["continue_final_message"]
    assert ask(page, "Two", "Dos") == [("u", "One"), ("a", "Unique"), ("u", "Two")]


def test_a_stream_keeps_its_place_and_what_it_has_when_stopped(page):
    messages(page).fill("One")
    start(page, **ENDLESS, allowed_token_ids=260)  # " the"
    expect(page.locator("article")).to_contain_text("the the")
    page.get_by_text("Add a message").press("Enter")
    page.keyboard.type("Two")
    click(page, "Stop")
    expect(page.locator("#status")).to_have_text("Stopped")
    [part] = answers(page)
    assert said(run(visit(page), **BRIEF)) == [("u", "One"), ("a", part), ("u", "Two")]


def test_the_first_releases_work_opens(blank, server):
    blank.goto(server.url + "/health")
    blank.evaluate(
        "(saved) => (localStorage['logitry /'] = saved)", Path(__file__).with_name("format_1.json").read_text()
    )
    body = run(visit(blank, server.url))
    assert said(body) == [("s", "Be brief."), ("u", "Mine")]
    assert (body["stop"], body["banned_words"], body["phrase_bias"]) == (["\n"], ["red", "1,000"], {"blue": 3})
    titles = visit(blank).locator("#saved option").all_text_contents()
    assert len(titles) == 4 and "Replaced" in json.dumps(titles)
