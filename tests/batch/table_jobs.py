"""Table jobs with no model."""

import csv
import json

from logitry.batch.questions import Answer, Question
from logitry.batch.table_job import Start, run_table_job
from logitry.service.options import BatchOptions
from logitry.tables import open_table

ROWS = [["1", "Good, cheap"], ["2", 'Two\nlines, "quoted"'], ["3", "{id} café"], ["4", ""]]
CLEAN = 'id,text\n1,"Good, cheap"\n2,"Two\nlines, ""quoted"""\n3,{id} café\n4,\n'
OUTPUTS = ["out.csv", "out.tsv", "out.jsonl", "out.parquet"]


def answering(answer):
    """Stands for the engine. It answers each row's cell, and backwards."""

    def answerer(lines):
        for line in reversed(list(lines)):
            [cell], fault = json.loads(line.content)
            yield json.dumps([line.number, *(Answer.failed(fault) if fault else answer(cell))]).encode()

    return answerer


echo = answering(lambda cell: Answer(cell, -1.5, "stop", None, 0.75))


def stopping_after(count, answerer=echo):
    def stopping(lines):
        yield from sorted(answerer(lines))[:count]
        raise KeyboardInterrupt

    return stopping


def run(source, output, answerer=echo, start=Start.RESUME, *, model="m", prompt="{text}", rank=None, **given):
    options = {name: given.pop(name) for name in list(given) if hasattr(BatchOptions, name)}
    question = Question.checked(prompt, given, candidates=rank)
    run_table_job(source, output, model, BatchOptions.checked(options), question, answerer, start)


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def column(path, name):
    table = open_table(path, ["text"])
    return [row.cells[table.column(name)] or "" for row in table.rows()]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
