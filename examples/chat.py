"""Fine-tune a language model on conversations, with Hugging Face's Trainer.

By default the conversations are the ChatterBot corpus. See docs/recipes/chat.md.
"""

import argparse

import sample_data
import transformers

import feedline as fl
from feedline.huggingface import Trainer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_LENGTH, SAVE_EVERY = 512, 20
IGNORED = -100  # The label that the loss passes over.


def pipelines(files, tokenizer):
    def tokens(messages, **options):
        return tokenizer.apply_chat_template(messages, return_dict=False, **options)

    def encode(row):
        messages = row["messages"]
        ids = tokens(messages)
        labels = [IGNORED] * len(ids)
        for turn, message in enumerate(messages):
            if message["role"] == "assistant":
                start = len(tokens(messages[:turn], add_generation_prompt=True))
                end = len(tokens(messages[: turn + 1]))
                labels[start:end] = ids[start:end]
        return {"input_ids": ids, "attention_mask": [1] * len(ids), "labels": labels}

    def examples(rows):
        return rows.map(encode).filter(lambda x: len(x["input_ids"]) <= MAX_LENGTH)

    rows = fl.JsonLinesDataset(files)
    train, test = rows.split([0.95, 0.05], key=lambda row: row["messages"][0]["content"])
    train = examples(train.shuffle(10_000, seed=0).repeat())
    padding = {"input_ids": tokenizer.eos_token_id, "labels": IGNORED}
    return [x.padded_batch(8, padding_values=padding).prefetch() for x in (train, examples(test))]


def main(files=None, model=MODEL, steps=100, output="build/chat", resume=False):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    train, test = pipelines(files or sample_data.conversations(), tokenizer)
    print(train.explain())

    trainer = Trainer(
        transformers.AutoModelForCausalLM.from_pretrained(model, dtype="float32"),
        transformers.TrainingArguments(output, max_steps=steps, save_steps=SAVE_EVERY),
        train_dataset=train,
        eval_dataset=test,
        processing_class=tokenizer,
    )
    trainer.train(resume_from_checkpoint=resume)
    print(f"Held-out loss: {trainer.evaluate()['eval_loss']:.3f}")
    return trainer.model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help='JSON Lines, with "messages" in each row')
    parser.add_argument("--model", default=MODEL, help="a name on the Hub, or a folder")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--output", default="build/chat", help="the folder for checkpoints")
    parser.add_argument("--resume", action="store_true", help="go on from the last checkpoint")
    main(**vars(parser.parse_args()))
