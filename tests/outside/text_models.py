"""Builds small text, image and PyTorch models, and writes down their libraries' answers."""

import base64
import io
import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import Image
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

FOLDER, ASKED = Path(sys.argv[1]), json.loads(sys.argv[2])
TEXTS, PROMPTS, answers = ASKED["texts"], ASKED["prompts"], {}
torch.manual_seed(0)
paths = {name: snapshot_download(repository) for name, repository in ASKED["hub"].items()}

answers["embed"] = SentenceTransformer(paths["embed"]).encode(TEXTS).tolist()
answers["rerank"] = CrossEncoder(paths["rerank"]).predict([(TEXTS[0], t) for t in TEXTS]).tolist()
long_pairs = [
    ("hen, " * 401, "fox. " * 400),
    ("hen, " * 400, "fox. " * 401),
    ("hen, " * 400, "fox"),
]
scores = CrossEncoder(paths["rerank"]).predict(long_pairs).tolist()
answers["long_pairs"] = {"pairs": long_pairs, "scores": scores}

# Its own limit is below that of its positions, and it has a prompt, CLS pooling and a dense layer.
words = transformers.AutoTokenizer.from_pretrained(paths["embed"])
small = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}
config = transformers.BertConfig(**small, max_position_embeddings=64, initializer_range=0.5)
for part in (transformers.BertModel(config), words):
    part.save_pretrained(FOLDER / "bert")
steps = modules.Transformer(str(FOLDER / "bert"), max_seq_length=16), modules.Pooling(16, "cls")
layered = SentenceTransformer(modules=[*steps, modules.Dense(16, 6)], prompts={"query": "find: "})
layered.save(str(FOLDER / "layered"))
answers["layered"] = {
    name: layered.encode(TEXTS, prompt_name=name).tolist() for name in ("query", "document")
}

letters = [chr(code) for code in range(97, 123)]
vocabulary = [
    *letters,
    *(f"{letter}</w>" for letter in letters),
    "<|startoftext|>",
    "<|endoftext|>",
]
tokenizer = transformers.CLIPTokenizer(
    {token: n for n, token in enumerate(vocabulary)}, [], model_max_length=77
)
ends = {"vocab_size": len(vocabulary), "bos_token_id": 52, "eos_token_id": 53}
config = transformers.CLIPConfig(
    text_config=small | ends,
    vision_config=small | {"image_size": 32, "patch_size": 8},
    projection_dim=8,
)
resizer = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
clip, processor = (
    transformers.CLIPModel(config).eval(),
    transformers.CLIPProcessor(resizer, tokenizer),
)
for part in (clip, processor):
    part.save_pretrained(FOLDER / "clip")
image = Image.fromarray(np.random.default_rng(0).integers(255, size=(40, 50, 3), dtype=np.uint8))
image.save(FOLDER / "hen.png")
Image.new("1", (8000, 8000)).save(huge := io.BytesIO(), "PNG")
with torch.inference_mode():
    given = processor(text=["a hen"], images=[image], return_tensors="pt")
    answers["clip"] = {
        "image": clip.get_image_features(given["pixel_values"]).pooler_output[0].tolist(),
        "text": clip.get_text_features(given["input_ids"]).pooler_output[0].tolist(),
        "huge": base64.b64encode(huge.getvalue()).decode(),
    }


def generated(name, kind, **options):
    model = kind.from_pretrained(paths[name], dtype=torch.float32)
    tokenizer, texts = transformers.AutoTokenizer.from_pretrained(paths[name]), []
    for prompt in PROMPTS:
        given = tokenizer(prompt, return_tensors="pt")
        if tokenizer.chat_template:
            chat = [{"role": "user", "content": prompt}]
            given = tokenizer.apply_chat_template(
                chat, add_generation_prompt=True, return_tensors="pt"
            )
        start = 0 if model.config.is_encoder_decoder else given["input_ids"].shape[1]
        ids = model.generate(**given, do_sample=False, **options)[0, start:]
        texts.append(tokenizer.decode(ids, skip_special_tokens=True))
    return texts


answers["causal"] = generated("causal", transformers.AutoModelForCausalLM, max_new_tokens=16)
answers["seq2seq"] = generated("seq2seq", transformers.AutoModelForSeq2SeqLM, max_length=16)
answers["beams"] = generated(
    "seq2seq", transformers.AutoModelForSeq2SeqLM, max_length=16, num_beams=3
)

network = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2)).eval()
rows = torch.randn(5, 4)
torch.jit.script(network).save(FOLDER / "scripted.pt")
free = ({0: torch.export.Dim("rows")},)
torch.export.save(torch.export.export(network, (rows,), dynamic_shapes=free), FOLDER / "free.pt2")
torch.export.save(torch.export.export(network, (rows[:2].clone(),)), FOLDER / "fixed.pt2")
torch.save(network.state_dict(), FOLDER / "weights.pt")
answers["torch"] = {"rows": rows.tolist(), "outputs": network(rows).tolist()}
points = (torch.linspace(0.0005, 0.9995, 1000)[:, None, None] * rows).requires_grad_()
network(points)[..., 1].sum().backward()
answers["torch"]["integrated"] = (rows * points.grad.mean(0)).tolist()

(FOLDER / "answers.json").write_text(json.dumps(answers))
