"""Streams that have nothing to say for a while."""

import itertools

import pytest

from tests.server.serving import CHAT, COMPLETIONS, ENDLESS, HELLO, MESSAGES, RESPONSES, wait_until


@pytest.mark.parametrize("route", [COMPLETIONS, CHAT, RESPONSES, MESSAGES])
def test_a_silent_stream_is_kept_alive(team, route):
    """`best_of` shows nothing until its end, which never comes."""
    body = team.body(route, model="chatty", stream=True, best_of=2, temperature=1, **ENDLESS)
    with team.http.stream("POST", route, json=body) as stream:
        ends_of_events = (line for line in stream.iter_lines() if not line)
        assert len(list(itertools.islice(ends_of_events, 10))) == 10
        assert team.metric("requests_running")
    wait_until(team.is_idle)


def test_a_stream_goes_on_after_its_keep_alives(team):
    fields = {"best_of": 2, "temperature": 1, "seed": 0, "max_tokens": 400, "ignore_eos": True}
    assert team.post(stream=True, **fields).text.startswith(": keep-alive\n\n")
    chunks = team.client.chat.completions.create(model="chatty", messages=HELLO, stream=True, extra_body=fields)
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert text == team.answer(CHAT, **fields)["choices"][0]["message"]["content"]
    with team.client.responses.stream(model="chatty", input=HELLO, extra_body=fields) as events:
        assert sum(event.type == "response.in_progress" for event in events) > 1
