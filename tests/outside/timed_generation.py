"""Prints the tokens a second of transformers' `generate`, on one prompt at a time."""

import json
import sys
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

name, prompts, new_tokens = sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3])
model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
tokenizer = AutoTokenizer.from_pretrained(name)


def generate(prompt):
    chat = [{"role": "user", "content": prompt}]
    given = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    ids = model.generate(**given, max_new_tokens=new_tokens, do_sample=False)
    return ids[0, given["input_ids"].shape[1] :]


generate(prompts[0])
started = time.perf_counter()
answers = list(map(generate, prompts))
rate = sum(map(len, answers)) / (time.perf_counter() - started)
print(json.dumps([rate, tokenizer.batch_decode(answers, skip_special_tokens=True)]))
