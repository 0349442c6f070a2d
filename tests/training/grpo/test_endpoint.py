import json

import openai
import pytest

from trainwire.training.grpo.chat import ChatFormat, read_reply
from trainwire.training.grpo.endpoint import PolicyEndpoint
from trainwire.training.grpo.policy import Completion
from trainwire.training.language.conversations import read_turns

ASKED = [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
WITH_TOOLS = (
    "{% for t in tools or [] %}[{{ t | tojson }}]{% endfor %}{% for m in messages %}{{ m.role }}:{{ m.content }}"
    "{% for c in m.tool_calls or [] %}[TOOL_CALLS] [{{ c.function | tojson }}]{% endfor %}<end>{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def converse(policy, agent):
    """What the agent, given a client, returns; and what the endpoint recorded."""
    with PolicyEndpoint(policy, "ours", 0) as endpoint:
        key = endpoint.open_episode()
        result = agent(openai.OpenAI(base_url=endpoint.url, api_key=key, max_retries=0, timeout=60))
        return result, endpoint.close_episode(key)


def test_a_streamed_reply_and_a_whole_one_are_recorded_as_the_tokens_that_were_sampled(policy):
    def agent(client):
        whole = client.chat.completions.create(model="any", messages=ASKED, max_tokens=5, temperature=0)
        with client.chat.completions.stream(model="any", messages=ASKED, stop=expected[1][2]) as s:
            return whole, s.get_final_completion().choices[0]

    served = policy()
    prompt = served.tokenizer("user:Hi<end>assistant:")["input_ids"]
    sampled = [served.complete([prompt], seed)[0] for seed in (0, 1)]
    expected = [served.decode(each.ids) for each in sampled]
    (whole, streamed), (first, second) = converse(served, agent)
    assert (whole.choices[0].finish_reason, whole.choices[0].message.content) == ("length", expected[0][:5])
    assert (streamed.finish_reason, streamed.message.content) == ("stop", expected[1][:2])
    assert first.is_truncated and not second.is_truncated and whole.usage.completion_tokens == 5
    for exchange, made, length in zip((first, second), sampled, (5, 3), strict=True):
        assert exchange.completion[:3] == (prompt, made.ids[:length], made.log_probs[:length])


@pytest.mark.parametrize(
    ("template", "opening", "result"),
    [
        (None, '<tool_call>{"name": "add", "arguments":', "user:<tool_response>3</tool_response>"),
        (WITH_TOOLS, '[TOOL_CALLS] [{"name": "add", "arguments":', "tool:3"),
    ],
    ids=["as text", "by the template"],
)
def test_a_tool_call_and_its_result_reach_the_next_prompt(policy, template, opening, result):
    served, replies = policy(), iter([' {"a": 1}}', "3"])
    served.tokenizer.chat_template = template or served.tokenizer.chat_template

    def scripted(prompts, *_):
        ids = served.tokenizer(next(replies))["input_ids"]
        return [Completion(prompts[0], ids, [0.0] * len(ids), True)]

    def agent(client):
        with client.chat.completions.stream(model="any", messages=ASKED, tools=TOOLS, tool_choice="required") as stream:
            choice = stream.get_final_completion().choices[0]
        answer = {"role": "tool", "tool_call_id": choice.message.tool_calls[0].id, "content": "3"}
        client.chat.completions.create(model="any", messages=[*ASKED, choice.message, answer], tools=TOOLS)
        return choice

    served.complete = scripted
    choice, exchanges = converse(served, agent)
    function = choice.message.tool_calls[0].function
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert (function.name, json.loads(function.arguments)) == ("add", {"a": 1})
    first, second = (served.tokenizer.decode(each.completion.prompt) for each in exchanges)
    assert '"parameters"' in first and first.endswith(f"assistant:{opening}")
    assert second.startswith(first + ' {"a": 1}}') and second.endswith(f"<end>{result}<end>assistant:")


def test_a_wrong_key_or_request_is_refused_and_not_recorded(policy):
    def agent(client):
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="sk-other").chat.completions.create(model="any", messages=ASKED)
        with pytest.raises(openai.NotFoundError, match="chat/completions"):
            client.responses.create(model="any", input="Hi")
        for error, request in {
            "n must be 1": {"n": 2},
            "tool_choice must be": {"tool_choice": "required"},
            "must be a list of objects": {"messages": []},
            "maximum context length is 2048": {"messages": [{"role": "user", "content": "a" * 2048}]},
        }.items():
            with pytest.raises(openai.BadRequestError, match=error):
                client.chat.completions.create(**{"model": "any", "messages": ASKED} | request)
        return [model.id for model in client.models.list()]

    assert converse(policy(), agent) == (["ours"], [])


@pytest.mark.parametrize(
    ("text", "content", "calls"),
    [
        ('Let me see.\n<tool_call>\n{"name": "add", "arguments": {}}\n</tool_call>' * 2, "Let me see.", 2),
        ('{"name": "add", "parameters": {"name": "add", "arguments": {}}}', None, 1),
        ('{"name": "other", "arguments": {}}', '{"name": "other", "arguments": {}}', 0),
        ('<tool_call>{"name": "add", "arguments": {', '<tool_call>{"name": "add", "arguments": {', 0),
    ],
)
def test_only_a_whole_call_of_a_given_tool_is_a_call(text, content, calls):
    message = read_reply(text, ["add"])
    assert (message["content"], len(message.get("tool_calls", ()))) == (content, calls)


def test_the_tool_templates_that_trl_ships_all_show_a_call_and_its_result(policy):
    from importlib.resources import files

    tokenizer, call = policy().tokenizer, {"id": "a" * 9, "function": {"name": "add", "arguments": '{"a": 17}'}}
    messages = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "a" * 9, "content": "43"}]
    for name in ("qwen2_5", "qwen3", "llama3_1", "gemma3", "phi3"):
        tokenizer.chat_template = files("trl").joinpath(f"chat_templates/{name}.jinja").read_text()
        tokenizer.bos_token, chat = "<end>", ChatFormat(tokenizer)
        text = tokenizer.decode(chat.request_ids(read_turns(ASKED + messages, "", (), learned=False), TOOLS))
        assert text.index('"add"') < text.index('{"a": 17}') < text.rindex("43"), name
        assert "tool_calls" in read_reply(chat.call_opening("add") + ' {"a": 1}}', ["add"]), name
        assert ("To call one" in text) == (name in ("gemma3", "phi3")), name
