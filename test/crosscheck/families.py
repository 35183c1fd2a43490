"""Compares every family with transformers in float32, on tiny seeded checkpoints that transformers saves.

usage: families.py WASTE
"""

import json
import pathlib
import subprocess
import sys
import tempfile

import torch
import transformers
from safetensors.torch import load_file, save_file

TOLERANCE = 2e-4
# Far past the 32 positions that YaRN stretches here.
LENGTHS = [1, 40, 300]
COMMON = dict(vocab_size=211, hidden_size=64, intermediate_size=96, num_hidden_layers=3, num_attention_heads=4, max_position_embeddings=512, rms_norm_eps=1e-3, pad_token_id=0, eos_token_id=2)
YARN = dict(rope_type="yarn", rope_theta=500.0, factor=16.0, original_max_position_embeddings=32, beta_fast=4, beta_slow=1)
DEEPSEEK = dict(num_key_value_heads=4, kv_lora_rank=32, qk_nope_head_dim=16, qk_rope_head_dim=16, v_head_dim=24, moe_intermediate_size=32, n_routed_experts=16, num_experts_per_tok=3, first_k_dense_replace=1)
CASES = {
    "DeepSeek-V3": ("DeepseekV3", dict(DEEPSEEK, q_lora_rank=48, n_group=4, topk_group=2, rope_parameters=dict(YARN, mscale=1.0, mscale_all_dim=0.7))),
    "Kimi K2": ("DeepseekV3", dict(DEEPSEEK, q_lora_rank=48, n_group=1, topk_group=1, rope_parameters=dict(YARN, beta_fast=1, mscale=1.0, mscale_all_dim=1.0))),
    "DeepSeek-V3, plain": ("DeepseekV3", dict(DEEPSEEK, q_lora_rank=None, n_group=2, topk_group=1, n_shared_experts=2, rope_interleave=False, norm_topk_prob=False)),
    "Qwen3-MoE": ("Qwen3Moe", dict(num_key_value_heads=2, head_dim=24, moe_intermediate_size=40, num_experts=8, num_experts_per_tok=3, norm_topk_prob=True, mlp_only_layers=[1], rope_parameters=YARN)),
    "OLMoE": ("Olmoe", dict(num_key_value_heads=2, num_experts=8, num_experts_per_tok=2)),
    "Granite MoE": ("GraniteMoe", dict(num_key_value_heads=2, num_local_experts=6, num_experts_per_tok=2, embedding_multiplier=3.0, attention_multiplier=0.2, residual_multiplier=0.6, logits_scaling=2.0, tie_word_embeddings=True)),
    "Llama": ("Llama", dict(num_key_value_heads=1)),
}


def build(name):
    torch.manual_seed(1)
    stem, config = CASES[name]
    model = getattr(transformers, f"{stem}ForCausalLM")(getattr(transformers, f"{stem}Config")(**COMMON, **config, attn_implementation="eager"))
    for key, tensor in model.state_dict().items():
        tensor.normal_(*((1, 0.2) if "norm" in key else (0, tensor.shape[-1] ** -0.5 / (3 if "bias" in key else 1))))
    return model.eval()


def fp8(weight):
    """Gives the stored tensors, by what they add to the name, and what they stand for."""
    rows, cols = weight.shape
    scales = torch.rand(-(-rows // 24), -(-cols // 16)) / 2000 + 1 / 400
    each = scales.repeat_interleave(24, 0)[:rows].repeat_interleave(16, 1)[:, :cols]
    codes = (weight / each).clamp(-448, 448).to(torch.float8_e4m3fn)
    return {"": codes, "_scale_inv": scales}, codes.float() * each


def int4(weight):
    scales = (weight.unflatten(1, (-1, 16)).abs().amax(-1) / 7.5).bfloat16()
    each = scales.float().repeat_interleave(16, 1)
    levels = (weight / each).round().clamp(-8, 7)
    words = ((levels.long() + 8).unflatten(1, (-1, 8)) << 4 * torch.arange(8)).sum(-1).int()
    return {"_packed": words, "_scale": scales, "_shape": torch.tensor(weight.shape)}, levels * each


def quantize(model, folder, method, settings):
    """Rewrites the checkpoint, and gives transformers' model of the dequantised weights."""
    stored, plain = {}, load_file(folder / "model.safetensors")
    for key, weight in plain.items():
        parts, plain[key] = method(weight) if "_proj" in key else ({"": weight}, weight)
        stored.update({key + suffix: part for suffix, part in parts.items()})
    save_file(plain, folder / "model.safetensors")
    dequantised = type(model).from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    for tensor in dequantised.parameters():
        tensor.data = tensor.data.clone()
    (folder / "model.safetensors").unlink()
    save_file(stored | {"model.layers.3.eh_proj.weight": torch.ones(4, 4)}, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | dict(quantization_config=settings, num_nextn_predict_layers=1)))
    return dequantised


def compare(waste, label, model, folder):
    call = lambda *args: subprocess.run([waste, *map(str, args), "-q"], check=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE).stdout
    call("convert", folder, folder / "out", "--experts", "source", "--trunk", "f32")
    ids = torch.randint(COMMON["vocab_size"], (1, max(LENGTHS)))
    expected, error = model(ids).logits[0], 0
    for length in LENGTHS:
        top = json.loads(call("eval", folder / "out", "--ids", ids[0, :length].tolist(), "--exact", "--json", "--top-k", 999))["top"]
        error = max(error, *(abs(entry["logit"] - expected[length - 1, entry["id"]].item()) for entry in top))
    print(f"{label}: largest logit difference {error:.1e}")
    assert error < TOLERANCE


def main(waste):
    transformers.logging.disable_progress_bar()
    variants = [(name, layout, None) for name in CASES for layout in ("as published", "as transformers holds it")]
    variants.append(("DeepSeek-V3", "FP8", (fp8, dict(quant_method="fp8", weight_block_size=[24, 16]))))
    variants.append(("Kimi K2", "INT4", (int4, dict(quant_method="compressed-tensors", format="pack-quantized"))))
    for name, layout, quantization in variants:
        with tempfile.TemporaryDirectory() as place, torch.no_grad():
            model, folder = build(name), pathlib.Path(place)
            model.save_pretrained(folder, save_original_format=layout != "as transformers holds it")
            compare(waste, f"{name}, {layout}", quantize(model, folder, *quantization) if quantization else model, folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
