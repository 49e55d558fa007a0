"""Fine-tunes a causal language model on JSON lines with an instruction, a context and a response.

It writes checkpoint.pt now and then and on SIGTERM, goes on from it when it starts, and ends by writing model/.
"""

import argparse
import json
import random
import signal
import sys
import threading
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

CHECKPOINT = Path("checkpoint.pt")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", required=True, type=Path)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--rate", type=float, default=1e-5)
    parser.add_argument("--save-every", type=int, default=200)
    return parser.parse_args()


def read_examples(path, end):
    """Those to train on, and a fiftieth to judge by."""
    with path.open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines if line.strip()]
    texts = [f"{row['instruction']}\n{row.get('context', '')}\nAnswer: {row['response']}{end}" for row in rows]
    random.Random(0).shuffle(texts)
    held = max(1, len(texts) // 50)
    return texts[held:], texts[:held]


def loss_of(model, tokenizer, texts):
    batch = tokenizer(texts, padding=True, truncation=True, max_length=512, return_tensors="pt").to(DEVICE)
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
    with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
        return model(**batch, labels=labels).loss


def save(model, optimizer, step):
    """By a rename, so that a kill never leaves half a checkpoint."""
    partial = CHECKPOINT.with_suffix(".partial")
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, partial)
    partial.replace(CHECKPOINT)
    print(f"checkpoint after step {step}")


def resume(model, optimizer):
    if not CHECKPOINT.exists():
        return 0
    state = torch.load(CHECKPOINT, map_location="cpu")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    print(f"resuming after step {state['step']}")
    return state["step"]


def main():
    args, stopping = arguments(), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32).to(DEVICE).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.rate)
    training, held_out = read_examples(args.data, tokenizer.eos_token)

    for step in range(resume(model, optimizer) + 1, args.steps + 1):
        first = (step - 1) * args.batch
        loss = loss_of(model, tokenizer, [training[at % len(training)] for at in range(first, first + args.batch)])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step} loss {loss.item():.4f}")
        if stopping.is_set():
            save(model, optimizer, step)
            sys.exit(128 + signal.SIGTERM)
        if step % args.save_every == 0:
            save(model, optimizer, step)

    model.eval()
    with torch.no_grad():
        losses = [loss_of(model, tokenizer, [text]).item() for text in held_out]
    model.save_pretrained("model")
    tokenizer.save_pretrained("model")
    print(f"held-out loss {sum(losses) / len(losses):.4f}")


if __name__ == "__main__":
    main()
