"""Compares a published model, converted without quantisation, with transformers in float32.

usage: real_model.py WASTE CHECKPOINT
CHECKPOINT is a folder or a hub name. It needs disk for a float32 trunk and the experts as published.
"""

import json
import subprocess
import sys
import tempfile

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

TOLERANCE = 1e-3
QUESTION = "What is the capital of Italy?"
TEXTS = [
    "The capital of France is",
    "def fib(n):\n\treturn n if n < 2 else fib(n - 1) + fib(n - 2)  # 1234567, naïve 你好 🙂 I'M",
    "Rivers carry silt to the sea, and the sea gives it back as beaches. " * 40,
]


def main(waste, checkpoint):
    def call(*args):
        done = subprocess.run([waste, *args], check=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        return json.loads(done.stdout) if "--json" in args else None

    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32, attn_implementation="eager")
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        call("convert", checkpoint, folder, "--experts", "source", "--trunk", "f32", "-q")
        for text in TEXTS:
            ids = tokenizer(text, add_special_tokens=False).input_ids
            assert call("tokenize", folder, text, "--json")["ids"] == ids, f"the ids of {text[:40]!r} differ"
            expected = model(torch.tensor([ids])).logits[0, -1]
            top = call("eval", folder, text, "--exact", "--json", "-q", "--top-k", str(len(expected)))["top"]
            logits = torch.tensor([entry["logit"] for entry in sorted(top, key=lambda entry: entry["id"])])
            error = (logits - expected).abs().max().item()
            print(f"{checkpoint}: {len(ids)} tokens, largest logit difference {error:.1e}")
            assert error < TOLERANCE

        messages = [{"role": "user", "content": QUESTION}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True, return_tensors="pt")
        length = prompt["input_ids"].shape[1]
        expected = model.generate(**prompt, max_new_tokens=32, do_sample=False)[0, length:].tolist()
        reply = call("run", folder, QUESTION, "--exact", "--json", "-q", "-n", "32", "--temp", "0")
        print(f"{checkpoint}: {reply['text']!r}")
        assert (reply["prompt_tokens"], reply["ids"]) == (length, expected), "the greedy replies differ"


if __name__ == "__main__":
    main(*sys.argv[1:])
