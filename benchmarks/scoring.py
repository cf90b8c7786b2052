"""How many of a finished run's predictions change if it scores in bf16, and how much time that saves.

    python benchmarks/scoring.py RUN --results results

The two precisions take turns on the images of the run's unseen domains, with its selected weights. Nothing is stored.
"""

import argparse
import sys
import time
from dataclasses import replace

import numpy as np
import torch
from tabulate import tabulate

from dgbench import Runtime, UserError, Workspace
from dgbench.engine import model
from dgbench.engine.evaluate import Scorer
from dgbench.engine.inputs import load_samples
from dgbench.engine.predict import predict_rows
from dgbench.engine.reopen import dataset_of
from dgbench.results.store import find_finished

IMAGES_A_TURN = 256


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("--results")
    given = parser.parse_args()
    workspace, runtime = Workspace(results=given.results), Runtime()
    folder, record = find_finished(given.run, workspace.results)
    spec, device = record.spec, runtime.open().torch_device
    method = model.place(model.load(folder, record, record.selected, workspace.registry), device)
    scorer, table = Scorer(folder, record, dataset_of(spec, workspace), workspace, runtime), []
    for question in scorer.questions(scorer.unseen(), "test"):
        samples, rows = load_samples(question.index, spec, method, device, workspace), question.scored
        seconds, answers = {"fp32": 0.0, "bf16": 0.0}, {"fp32": [], "bf16": []}
        for part in np.split(rows, range(IMAGES_A_TURN, len(rows), IMAGES_A_TURN)):
            for precision in seconds:
                method.task, started = replace(method.task, scoring=precision), time.perf_counter()
                answers[precision].append(predict_rows(method, method.predict, samples, part)[0].argmax(1))
                seconds[precision] += time.perf_counter() - started
        wide, narrow = (torch.cat(each).numpy() for each in answers.values())
        labels = question.index.label_numbers(spec.classes)[rows]
        accuracies = [100 * (each == labels).mean() for each in (wide, narrow)]
        speed = seconds["fp32"] / seconds["bf16"]
        table.append([question.index.name, len(rows), (wide != narrow).sum(), *accuracies, speed])
    header = ["domain", "images", "changed", "accuracy in fp32", "accuracy in bf16", "speed of bf16"]
    print(tabulate(table, header, "github", floatfmt=".2f"))


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(str(error))
