"""Building prompts, and formatting chat messages."""

import json
import random

from benchmarks.corpus import on
from benchmarks.corpus.words import paragraph, sentence, words

WITH_INPUT = "Task:\n{instruction}\n\nGiven:\n{input}\n\nAnswer:\n"
WITHOUT_INPUT = "Task:\n{instruction}\n\nAnswer:\n"
ROLES = {"system": "System", "user": "Human", "assistant": "Assistant"}
TEMPLATES = ["Summarize: {}", "{}\n\nIn short:", "Read this and give its gist.\n{}"]
RELATIONS = ["entailment", "neutral", "contradiction"]


def instructions(rng):
    return [
        {
            "instruction": sentence(rng),
            "input": sentence(rng) if rng.random() < 0.4 else "",
            "output": paragraph(rng),
        }
        for _ in range(3000)
    ]


def chats(rng):
    def chat():
        roles = ["system"] * rng.integers(2) + ["user", "assistant"] * rng.integers(1, 4)
        return [{"role": role, "content": paragraph(rng, 3)} for role in roles]

    return [{"messages": chat()} for _ in range(1500)]


def logged_chats(rng):
    return list(map(json.dumps, chats(rng)))


def questions(rng):
    return [
        {"question": sentence(rng), "choices": words(rng, 4), "answer": int(rng.integers(4))}
        for _ in range(3000)
    ]


def pairs(rng):
    return [
        {"premise": paragraph(rng, 3), "hypothesis": sentence(rng), "label": int(rng.integers(3))}
        for _ in range(3000)
    ]


def solutions(rng):
    answers = (f"{paragraph(rng)}\n#### {rng.integers(10**5):,}" for _ in range(3000))
    return [{"question": paragraph(rng, 3), "answer": answer} for answer in answers]


@on(instructions)
def instruction_prompt(row):
    template = WITH_INPUT if row["input"] else WITHOUT_INPUT
    return {"prompt": template.format_map(row), "completion": row["output"] + "</s>"}


@on(instructions)
def tagged_turn(row):
    request = f"{row['instruction']}\n{row['input']}".strip()
    return f"<s>[INST] {request} [/INST] {row['output'].strip()} </s>"


@on(instructions)
def to_messages(row):
    question = {"role": "user", "content": row["instruction"]}
    return json.dumps([question, {"role": "assistant", "content": row["output"]}])


@on(chats)
def chat_markup(row):
    text = ""
    for message in row["messages"]:
        text += f"<|start|>{message['role']}\n{message['content']}<|end|>\n"
    return {"text": text}


@on(chats)
def with_system_message(row):
    messages = row["messages"]
    if messages[0]["role"] != "system":
        messages = [{"role": "system", "content": "Be brief."}, *messages]
    return "\n\n".join(f"{ROLES[m['role']]}: {m['content']}" for m in messages)


@on(logged_chats)
def last_answer_as_target(line):
    *history, answer = json.loads(line)["messages"]
    return {"prompt": "\n".join(m["content"] for m in history), "target": answer["content"]}


@on(questions)
def multiple_choice(row):
    options = [f"{letter}. {text}" for letter, text in zip("ABCD", row["choices"], strict=True)]
    return "\n".join([row["question"], *options, "Answer:"]), "ABCD"[row["answer"]]


@on(questions, draws=True)
def shuffled_choices(row):
    order = list(range(4))
    random.shuffle(order)
    options = " / ".join(row["choices"][index] for index in order)
    return f"{row['question']} ({options})", order.index(row["answer"])


@on(pairs)
def text_to_text(row):
    source = "nli premise: " + row["premise"] + " hypothesis: " + row["hypothesis"]
    return {"inputs": source, "targets": RELATIONS[row["label"]]}


@on(solutions)
def final_answer(row):
    reasoning, _, number = row["answer"].partition("####")
    return row["question"], reasoning.strip(), int(number.strip().replace(",", ""))


@on(instructions, draws=True)
def any_template(row):
    return random.choice(TEMPLATES).format(row["output"]), row["instruction"]
