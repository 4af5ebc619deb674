"""Tiny models with random weights, which the programs load as they would load pretrained ones."""

import diffusers
import torch
import transformers
from tokenizers import Tokenizer, models

WORDS = 50
LAYERS = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
TEXT = {"vocab_size": WORDS, "pad_token_id": 0, **LAYERS}
IMAGE = {"image_size": 8, "patch_size": 4, **LAYERS}
BLOCKS = {"layers_per_block": 1, "norm_num_groups": 4, "in_channels": 4, "out_channels": 4}


def save_all(folder):
    torch.manual_seed(0)
    gpt2 = transformers.GPT2Config(vocab_size=WORDS, n_embd=16, n_layer=2, n_head=2)
    parts = [
        ("tiny-llama", transformers.LlamaForCausalLM(transformers.LlamaConfig(**TEXT))),
        ("tiny-llama", _tokenizer()),
        ("tiny-gpt2", transformers.GPT2LMHeadModel(gpt2)),
        ("tiny-bert", transformers.BertModel(transformers.BertConfig(**TEXT))),
        ("tiny-clip", transformers.CLIPVisionModel(transformers.CLIPVisionConfig(**IMAGE))),
        ("tiny-diffusion/unet", _unet()),
        ("tiny-diffusion/vae", diffusers.AutoencoderKL(block_out_channels=(8,), **BLOCKS)),
        ("tiny-diffusion/scheduler", diffusers.DDPMScheduler(num_train_timesteps=50)),
    ]
    for name, part in parts:
        part.save_pretrained(folder / name)


def _tokenizer():
    words = models.WordLevel({f"w{number}": number for number in range(WORDS)}, unk_token="w1")
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(words), pad_token="w0", eos_token="w2"
    )


def _unet():
    return diffusers.UNet2DConditionModel(
        block_out_channels=(8,),
        down_block_types=("CrossAttnDownBlock2D",),
        up_block_types=("CrossAttnUpBlock2D",),
        cross_attention_dim=16,
        attention_head_dim=2,
        **BLOCKS,
    )
