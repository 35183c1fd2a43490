"""Compares rendered chat prompts with transformers' apply_chat_template, id for id.

usage: templates.py WASTE CHECKPOINT [TEMPLATE...]
CHECKPOINT, a folder or a hub name, gives the tokenizer and its template. Each TEMPLATE file is tried in that one's place,
with its markers added to the tokenizer. If a template shows calls, they are also read back from what it wrote.
"""

import json
import pathlib
import re
import subprocess
import sys
import tempfile

from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

TOOLS = [{"type": "function", "function": {"description": "In °C", "name": "weather", "parameters": {"properties": {"city": {"type": "string"}}, "type": "object"}}}]
ARGUMENTS = {"city": "Zürich", "days": [1, 2]}
ASK = [{"role": "user", "content": "Hi, 你好!\n\n  Weather?"}]
TURNS = [{"role": "system", "content": "Be brief."}, *ASK, {"role": "assistant", "content": "Sun."}, {"role": "user", "content": "More"}]


def check(waste, tokenizer, label):
    template = tokenizer.chat_template
    # A template that does not spell the arguments joins them to other text.
    arguments = json.dumps(ARGUMENTS, ensure_ascii=False) if "tojson" not in template else ARGUMENTS
    call = {"id": "functions.weather:0", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    calling = [*ASK, {"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call["id"], "content": "18"}]
    cases = [dict(messages=ASK), dict(messages=TURNS), dict(messages=TURNS, thinking=False)]
    if re.search(r"\btools\b", template):
        cases.append(dict(messages=calling if "tool_calls" in template else ASK, tools=TOOLS))
    elif "tool_calls" in template:
        cases.append(dict(messages=calling))

    def render(messages, tools=None, thinking=None):
        flags = {} if thinking is None else dict(enable_thinking=thinking, thinking=thinking)
        return tokenizer.apply_chat_template(messages, tools=tools, add_generation_prompt=True, return_dict=False, **flags)

    expected = [render(**case) for case in cases]
    if "tool_calls" in template:
        text = tokenizer.decode(expected[-1])
        cases[-1]["reply"] = tokenizer.encode(text[text.index("Weather?") : text.rindex("18")], add_special_tokens=False)
    with tempfile.TemporaryDirectory() as folder:
        config = LlamaConfig(vocab_size=len(tokenizer), hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)
        LlamaForCausalLM(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        subprocess.run([waste, "convert", folder, f"{folder}/out", "--experts", "source", "-q"], check=True)
        script = pathlib.Path(__file__).with_name("render.ts")
        found = json.loads(subprocess.run(["bun", script, f"{folder}/out"], input=json.dumps(cases).encode(), stdout=subprocess.PIPE, check=True).stdout)
    for ids, result in zip(expected, found, strict=True):
        assert result["ids"] == ids, f"{label}: {tokenizer.decode(result['ids'])!r} is not {tokenizer.decode(ids)!r}"
    assert "reply" not in cases[-1] or found[-1]["calls"] == [["weather", ARGUMENTS]], f"{label}: read {found[-1]['calls']}"
    print(f"{label}: {len(cases)} prompts match{', and a call is read back' if 'reply' in cases[-1] else ''}")


def main(waste, checkpoint, *templates):
    check(waste, AutoTokenizer.from_pretrained(checkpoint), checkpoint)
    for file in map(pathlib.Path, templates):
        tokenizer = AutoTokenizer.from_pretrained(checkpoint)
        tokenizer.chat_template = file.read_text()
        tokenizer.add_tokens(sorted(set(re.findall(r"<[|｜][\w▁]+[|｜]>|</?(?:think|tool_call|tool_response)>", tokenizer.chat_template))), special_tokens=True)
        check(waste, tokenizer, file.name)


if __name__ == "__main__":
    main(*sys.argv[1:])
