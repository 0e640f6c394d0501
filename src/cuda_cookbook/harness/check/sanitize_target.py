"""The program that compute-sanitizer watches: one call for each case of the job on stdin."""

import pickle
import sys

import torch

from cuda_cookbook.harness.check.inputs import draw_arguments
from cuda_cookbook.harness.check.sanitize import FINISHED
from cuda_cookbook.harness.contenders.load import load, load_recipe


def main() -> None:
    ref, contender, cases, seed, device = pickle.load(sys.stdin.buffer)
    torch.cuda.set_device(device)
    recipe = load_recipe(ref)
    implementation = load(recipe, contender)
    for case in cases:
        arguments = draw_arguments(recipe, case, seed, device)
        implementation(*arguments.args, **arguments.kwargs)
        torch.cuda.synchronize()
    sys.stdout.write(f"\n{FINISHED}\n")


if __name__ == "__main__":
    main()
