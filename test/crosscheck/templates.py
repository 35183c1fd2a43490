"""Compares chat prompts with transformers' apply_chat_template.

usage: templates.py WASTE CHECKPOINT TEMPLATES
TEMPLATES is a folder of real templates, as the trl package has one. Each is rendered on both sides and compared as text.
Some then go the whole way, from a checkpoint through a request, and are compared id for id; their calls are read back.
CHECKPOINT, a folder or a hub name, gives the tokenizer, to which a template's markers are added.
"""

import json
import pathlib
import re
import subprocess
import sys
import tempfile

from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

WHOLE_WAY = ["deepseekv3", "llama3", "phi4", "qwen2_5", "qwen3", "qwen3_coder", "qwen3_instruct_2507"]
WHOLE_WAY += ["qwen3_5_think", "qwen3_6", "gptoss", "glm4moe", "glm5", "glm5_1", "glm5_2", "glm5_3", "glm5_3_flash", "deepseekv4_1_flash"]
# With thinking off, these get their lowest effort.
ALWAYS_THINKING = ["gptoss", "glm5_3", "glm5_3_flash"]
MARKERS = r"<[|｜][\w▁]+[|｜]>|</?(?:think|(?:minimax:)?tool_call|tool_response|arg_key|arg_value)>|｜DSML｜|\[gMASK]|<sop>|]~!?b[][]|\[e~\["
REPLY_END = r"<｜end▁of▁sentence｜>|<\|(im_end|call|observation)\|>"
PROPERTIES = {
    "city": {"type": "string", "description": " <'it'> & \"more\" ", "default": None, "enum": ["Zürich", "it's"]},
    "days": {"type": "array", "items": {"type": "integer", "default": None}, "default": [1, "a", None, True]},
    "exact": {"type": ["boolean", "null"], "default": False, "examples": [{"a": 0.5}]},
}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["city"], "additionalProperties": False}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "In °C", "parameters": PARAMETERS}}]
ARGUMENTS = {"city": "Zürich", "days": [1, 2], "exact": True}
ASK = [{"role": "user", "content": "Hi, 你好!\n\n  Weather?"}]
TURNS = [{"role": "system", "content": "Be brief."}, *ASK, {"role": "assistant", "content": "Sun."}, {"role": "user", "content": "More"}]


def calling(arguments):
    call = {"id": "abcdefghi", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    return [*ASK, {"role": "assistant", "content": "", "reasoning_content": "Hm", "thinking": "Hm", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call["id"], "content": "18"}]


def ours(cases, *container):
    command = ["bun", pathlib.Path(__file__).with_name("render.ts"), *container]
    return json.loads(subprocess.run(command, input=json.dumps(cases).encode(), stdout=subprocess.PIPE, check=True).stdout)


def compare_texts(tokenizer, files):
    thought = [*ASK, {"role": "assistant", "content": "<think>\nHm\n</think>\n\nSun.", "reasoning_content": "Hm", "thinking": "Hm"}, *ASK]
    parts = [{"role": "user", "content": [{"type": "text", "text": " a "}, {"type": "text", "text": "b"}]}]
    variants = [dict(messages=messages) for messages in (ASK, TURNS, thought, parts)]
    variants += [dict(messages=TURNS, enable_thinking=flag, reasoning_effort="low") for flag in (True, False)]
    variants += [dict(messages=messages, tools=TOOLS) for messages in (TURNS, calling(ARGUMENTS), calling(json.dumps(ARGUMENTS)))]
    labels, cases, expected = [], [], []
    for file in files:
        for index, variant in enumerate(variants):
            rest = {key: value for key, value in variant.items() if key != "messages"}
            try:
                text = tokenizer.apply_chat_template(variant["messages"], chat_template=file.read_text(), tokenize=False, add_generation_prompt=True, **rest)
            except Exception:
                text = None
            variables = {**tokenizer.special_tokens_map, "tools": None, "documents": None, "add_generation_prompt": True, **variant}
            labels.append(f"{file.stem}, case {index}")
            cases.append(dict(source=file.read_text(), variables=variables))
            expected.append(text)
    wrong = [f"{label}: {found!r} is not {text!r}" for label, text, found in zip(labels, expected, ours(cases), strict=True) if found.get("text") != text]
    assert not wrong, "\n".join(wrong)
    refused = expected.count(None)
    assert len(files) >= 20 and refused < len(cases) / 5
    print(f"{len(files)} templates: {len(cases) - refused} texts match, and both sides refuse {refused}")


def compare_ids(waste, tokenizer, label, store=lambda folder: None):
    """`store` rearranges the saved tokenizer's files, which both sides then read."""
    template = tokenizer.get_chat_template(tools=TOOLS)
    # A template that does not spell the arguments joins them to other text.
    messages = calling(ARGUMENTS if "tojson" in template else json.dumps(ARGUMENTS, ensure_ascii=False))
    cases = [dict(messages=ASK), dict(messages=TURNS), dict(messages=TURNS, chat_template_kwargs=dict(enable_thinking=False))]
    cases.append(dict(messages=TURNS[:3], continue_final_message=True, add_generation_prompt=False))
    if "reasoning_effort" in template:
        cases.append(dict(messages=TURNS, reasoning_effort="high"))
    if "tool_calls" in template:
        # Harmony's template fails on a choice whose default is no string.
        tools = json.loads(json.dumps(TOOLS).replace('null, "enum"', '"Zug", "enum"')) if "<|channel|>" in template else TOOLS
        cases.append(dict(messages=messages, tools=tools if re.search(r"\btools\b", template) else None))
    with tempfile.TemporaryDirectory() as folder:
        config = LlamaConfig(vocab_size=len(tokenizer), hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)
        LlamaForCausalLM(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        store(pathlib.Path(folder))
        tokenizer = AutoTokenizer.from_pretrained(folder)

        def render(messages, chat_template_kwargs={}, add_generation_prompt=True, **rest):
            return tokenizer.apply_chat_template(messages, add_generation_prompt=add_generation_prompt, return_dict=False, **chat_template_kwargs, **rest)

        expected = [render(**case) for case in cases]
        if label in ALWAYS_THINKING:
            expected[2] = render(messages=TURNS, reasoning_effort="low")
        if "tool_calls" in template:
            text = tokenizer.decode(expected[-1])
            # A call that other text follows on its line is only a mention, so the reply stops where the model would.
            end = re.compile(REPLY_END).search(text, text.rindex("Zürich")).start()
            cases[-1]["reply"] = tokenizer.encode(text[text.index("Weather?") + len("Weather?") : end], add_special_tokens=False)
        subprocess.run([waste, "convert", folder, f"{folder}/out", "--experts", "source", "-q"], check=True)
        found = ours(cases, f"{folder}/out")
    for ids, result in zip(expected, found, strict=True):
        assert result["ids"] == ids, f"{label}: {tokenizer.decode(result['ids'])!r} is not {tokenizer.decode(ids)!r}"
    assert "reply" not in cases[-1] or found[-1]["calls"] == [["weather", ARGUMENTS]], f"{label}: read {found[-1]['calls']}"
    print(f"{label}: {len(cases)} prompts match{', and a call is read back' if 'reply' in cases[-1] else ''}")


def into_config(template):
    def store(folder):
        for file in folder.rglob("*.jinja"):
            file.unlink()
        config = folder / "tokenizer_config.json"
        config.write_text(json.dumps({**json.loads(config.read_text()), "chat_template": template}))

    return store


def main(waste, checkpoint, templates):
    def having(template):
        tokenizer = AutoTokenizer.from_pretrained(checkpoint)
        tokenizer.chat_template = template
        # Only the model writes this one.
        unseen = "<|constrain|>" * ("<|channel|>" in str(template))
        tokenizer.add_tokens(sorted(set(re.findall(MARKERS, str(template) + unseen))), special_tokens=True)
        return tokenizer

    files = {file.stem: file for file in sorted(pathlib.Path(templates).glob("*.jinja")) if not file.stem.endswith("_training")}
    own = AutoTokenizer.from_pretrained(checkpoint)
    compare_texts(own, files.values())
    compare_ids(waste, own, checkpoint)
    for name in WHOLE_WAY:
        compare_ids(waste, having(files[name].read_text()), name)
    named = {"default": own.chat_template, "tool_use": files["qwen2_5"].read_text()}
    compare_ids(waste, having(named), "named templates in files")
    compare_ids(waste, having(named), "named templates in the config", into_config([dict(name=name, template=text) for name, text in named.items()]))
    compare_ids(waste, having(named["tool_use"]), "one template in the config", into_config(named["tool_use"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
