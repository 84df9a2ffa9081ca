"""Eight client libraries, used as their quick starts show, with only the base URL, the key and the model changed.

`make test-clients` runs this in an environment of its own. The URL and the key are in the usual variables.
"""

import asyncio
import json
import os
import socket
import subprocess
from typing import Literal

import pydantic
import pytest

MODEL = "local"
QUESTION, WEATHER, PERSON = "What is the capital of France?", "What is the weather in Oslo?", "Alice is 30 years old."
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTION = {"name": "get_weather", "description": "Get the weather in a city.", "parameters": CITY}
asked_cities = []


class Person(pydantic.BaseModel):
    name: Literal["Alice", "Bob"]
    age: int


def get_weather(city: str) -> str:
    """Get the weather in a city."""
    asked_cities.append(city)
    return f"It is sunny in {city}."


def user(text):
    return [{"role": "user", "content": text}]


@pytest.fixture(scope="module", autouse=True)
def server():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == [], "use run.sh"
    url = "http://127.0.0.1:8000"
    os.environ.update(OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_BASE=f"{url}/v1", ANTHROPIC_BASE_URL=url)
    os.environ.update(dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "LOGITRY_API_KEY"], "secret"))
    flags = ["--served-model-name", MODEL, "--generation-config", "auto", "--max-model-len", "1024"]
    process = subprocess.Popen([os.environ["LOGITRY"], "serve", os.environ["MODEL"], *flags], stderr=subprocess.PIPE)
    assert any(b"Serving" in line for line in process.stderr)
    yield
    process.terminate()
    assert b"Traceback" not in process.communicate()[1]


@pytest.fixture
def calls_the_tool():
    asked_cities.clear()
    yield
    assert "Oslo" in asked_cities


class TestOpenAI:
    @pytest.fixture
    def client(self):
        from openai import OpenAI

        return OpenAI()

    def test_plain(self, client):
        assert "Paris" in client.responses.create(model=MODEL, input=QUESTION).output_text

    def test_streamed(self, client):
        events = client.responses.create(model=MODEL, input=QUESTION, stream=True)
        assert "Paris" in "".join(event.delta for event in events if event.type == "response.output_text.delta")

    def test_structured(self, client):
        assert client.responses.parse(model=MODEL, input=PERSON, text_format=Person).output_parsed.name == "Alice"

    def test_tool(self, client, calls_the_tool):
        asked = {"model": MODEL, "tools": [{"type": "function", **FUNCTION}]}
        output = client.responses.create(input=user(WEATHER), **asked).output
        text = get_weather(**json.loads(output[-1].arguments))
        result = {"type": "function_call_output", "call_id": output[-1].call_id, "output": text}
        assert client.responses.create(input=[*user(WEATHER), *output, result], **asked).output_text


class TestAnthropic:
    @pytest.fixture
    def messages(self):
        from anthropic import Anthropic

        return Anthropic().messages

    def test_plain(self, messages):
        assert "Paris" in messages.create(model=MODEL, max_tokens=1024, messages=user(QUESTION)).content[0].text

    def test_streamed(self, messages):
        with messages.stream(model=MODEL, max_tokens=1024, messages=user(QUESTION)) as stream:
            assert "Paris" in "".join(stream.text_stream)

    def test_structured(self, messages):
        reply = messages.parse(model=MODEL, max_tokens=1024, messages=user(PERSON), output_format=Person)
        assert reply.parsed_output.name == "Alice"

    def test_tool(self, calls_the_tool):
        from anthropic import Anthropic, beta_tool

        asked = {"model": MODEL, "max_tokens": 1024, "tools": [beta_tool(get_weather)], "messages": user(WEATHER)}
        assert Anthropic().beta.messages.tool_runner(**asked).until_done().content[0].text


class TestOpenAIAgents:
    @pytest.fixture(autouse=True)
    def new_client(self):
        """Its default one stays bound to the event loop of an earlier test."""
        from agents import set_default_openai_client
        from openai import AsyncOpenAI

        set_default_openai_client(AsyncOpenAI(), use_for_tracing=False)

    def run(self, text, **settings):
        from agents import Agent, Runner

        agent = Agent(name="Assistant", instructions="You are a helpful assistant.", model=MODEL, **settings)
        return Runner.run_sync(agent, text).final_output

    def test_plain(self):
        assert "Paris" in self.run(QUESTION)

    def test_streamed(self):
        from agents import Agent, Runner

        async def streamed():
            events = Runner.run_streamed(Agent(name="Assistant", model=MODEL), QUESTION).stream_events()
            raw = [event.data async for event in events if event.type == "raw_response_event"]
            return "".join(event.delta for event in raw if event.type == "response.output_text.delta")

        assert "Paris" in asyncio.run(streamed())

    def test_structured(self):
        assert self.run(PERSON, output_type=Person).name == "Alice"

    def test_tool(self, calls_the_tool):
        from agents import function_tool

        assert self.run(WEATHER, tools=[function_tool(get_weather)])


class TestPydanticAI:
    def agent(self, **settings):
        from pydantic_ai import Agent

        return Agent(f"openai:{MODEL}", **settings)

    def test_plain(self):
        assert "Paris" in self.agent().run_sync(QUESTION).output

    def test_streamed(self):
        assert "Paris" in "".join(self.agent().run_stream_sync(QUESTION).stream_text(delta=True))

    def test_structured(self):
        assert self.agent(output_type=Person).run_sync(PERSON).output.name == "Alice"

    def test_tool(self, calls_the_tool):
        assert self.agent(tools=[get_weather]).run_sync(WEATHER).output


class TestLangChain:
    @pytest.fixture
    def model(self):
        from langchain.chat_models import init_chat_model

        return init_chat_model(f"openai:{MODEL}")

    def test_plain(self, model):
        assert "Paris" in model.invoke(QUESTION).text

    def test_streamed(self, model):
        assert "Paris" in "".join(chunk.text for chunk in model.stream(QUESTION))

    def test_structured(self, model):
        assert model.with_structured_output(Person).invoke(PERSON).name == "Alice"

    def test_tool(self, calls_the_tool):
        from langchain.agents import create_agent

        agent = create_agent(f"openai:{MODEL}", tools=[get_weather])
        assert agent.invoke({"messages": user(WEATHER)})["messages"][-1].text


class TestLlamaIndex:
    @pytest.fixture
    def llm(self):
        """Its class OpenAI refuses any name but OpenAI's own, and points to this one."""
        from llama_index.llms.openai_like import OpenAILike

        return OpenAILike(model=MODEL, is_chat_model=True, is_function_calling_model=True)

    def test_plain(self, llm):
        assert "Paris" in llm.complete(QUESTION).text

    def test_streamed(self, llm):
        assert "Paris" in "".join(chunk.delta for chunk in llm.stream_complete(QUESTION))

    def test_structured(self, llm):
        assert llm.as_structured_llm(Person).complete(PERSON).raw.name == "Alice"

    def test_tool(self, llm, calls_the_tool):
        from llama_index.core.agent.workflow import FunctionAgent

        async def answer():
            return str(await FunctionAgent(tools=[get_weather], llm=llm).run(WEATHER))

        assert asyncio.run(answer())


class TestLiteLLM:
    def ask(self, messages, **settings):
        from litellm import completion

        return completion(model=f"openai/{MODEL}", messages=messages, **settings)

    def test_plain(self):
        assert "Paris" in self.ask(user(QUESTION)).choices[0].message.content

    def test_streamed(self):
        assert "Paris" in "".join(part.choices[0].delta.content or "" for part in self.ask(user(QUESTION), stream=True))

    def test_structured(self):
        text = self.ask(user(PERSON), response_format=Person).choices[0].message.content
        assert Person.model_validate_json(text).name == "Alice"

    def test_tool(self, calls_the_tool):
        tools = [{"type": "function", "function": FUNCTION}]
        message = self.ask(user(WEATHER), tools=tools, tool_choice="auto").choices[0].message
        [call] = message.tool_calls
        result = {
            "role": "tool",
            "tool_call_id": call.id,
            "content": get_weather(**json.loads(call.function.arguments)),
        }
        assert self.ask([*user(WEATHER), message, result]).choices[0].message.content


class TestInstructor:
    """It only extracts, by a forced call of a tool."""

    @pytest.fixture
    def client(self):
        import instructor

        return instructor.from_provider(f"openai/{MODEL}")

    def test_structured(self, client):
        assert client.create(response_model=Person, messages=user(PERSON)).name == "Alice"

    def test_streamed(self, client):
        *_, person = client.create_partial(response_model=Person, messages=user(PERSON))
        assert person.name == "Alice"
