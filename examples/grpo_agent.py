"""An agent of two turns and one tool, on the `openai` package. It knows nothing of Trainwire.

echo "What is 12 times 34?" | python examples/grpo_agent.py
"""

import json
import sys

from openai import OpenAI

NUMBERS = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "multiply", "parameters": NUMBERS}}]
EXAMPLE = 'For 5 times 8, write <tool_call>{"name": "multiply", "arguments": {"a": 5, "b": 8}}</tool_call>'


def multiply(arguments):
    try:
        numbers = json.loads(arguments)
        return str(int(numbers["a"]) * int(numbers["b"]))
    except (KeyError, TypeError, ValueError):
        return "a and b must be integers"


def main():
    client, request = OpenAI(), {"model": "gpt-4o-mini", "tools": TOOLS}
    messages = [{"role": "system", "content": EXAMPLE}, {"role": "user", "content": sys.stdin.read()}]
    reply = client.chat.completions.create(**request, messages=messages, tool_choice="required").choices[0].message
    if not reply.tool_calls:
        return  # with no answer. An error would mean that the episode cannot be scored
    messages.append(reply)
    for call in reply.tool_calls:
        messages.append({"role": "tool", "tool_call_id": call.id, "content": multiply(call.function.arguments)})
    for chunk in client.chat.completions.create(**request, messages=messages, stream=True):
        print(chunk.choices[0].delta.content or "", end="")


if __name__ == "__main__":
    main()
