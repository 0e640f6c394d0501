# `dvc repro` runs everything; `dvc repro file@matmul` measures and files one recipe.
#
# A measuring stage depends on its fingerprint, which `env` rewrites on every run: the machine, and
# the hashes of exactly the sources, cases and settings behind that stage's receipts.
# Stages write to an ignored folder, since DVC deletes outputs before a run; only `file` touches
# receipts/. `cache: false` keeps DVC from replaying an old measurement as a new one.
vars:
  - stage: python3 -m cuda_cookbook.cli.stage
  - work: .cookbook/pipeline
  - recipes:
      - add
      - attention
      - attention-backward
      - attention-decode
      - cross-entropy
      - flash-attention
      - flash-attention-backward
      - layer-norm
      - linear-cross-entropy
      - linear-swiglu
      - matmul
      - overhead
      - relu
      - rms-norm
      - rope
      - softmax
      - strided-copy
      - swiglu
      - transpose

# For `dvc params diff` and `dvc exp show`. A setting reaches a stage through its fingerprint.
params:
  - params.yaml

stages:
  env:
    cmd: ${stage} env
    always_changed: true
    outs:
      - ${work}/fingerprints: { cache: false }

  build:
    foreach: ${recipes}
    do:
      cmd: ${stage} build ${item}
      deps:
        - ${work}/fingerprints/${item}.build.json
        - ${work}/fingerprints/machine.json
      outs:
        - ${work}/${item}/build.outcome: { cache: false }

  fuzz:
    foreach: ${recipes}
    do:
      cmd: ${stage} fuzz ${item}
      deps:
        - ${work}/fingerprints/${item}.fuzz.json
        - ${work}/${item}/build.outcome
      outs:
        - ${work}/${item}/fuzz: { cache: false }
        - ${work}/${item}/fuzz.outcome: { cache: false }

  bench:
    foreach: ${recipes}
    do:
      cmd: ${stage} bench ${item}
      deps:
        - ${work}/fingerprints/${item}.bench.json
        - ${work}/${item}/fuzz.outcome
      outs:
        - ${work}/${item}/bench: { cache: false }
        - ${work}/${item}/bench.outcome: { cache: false }

  profile:
    foreach: ${recipes}
    do:
      cmd: ${stage} profile ${item}
      deps:
        - ${work}/fingerprints/${item}.profile.json
        - ${work}/${item}/fuzz.outcome
      outs:
        - ${work}/${item}/profile # cached, for its .ncu-rep
        - ${work}/${item}/profile.outcome: { cache: false }

  file:
    foreach: ${recipes}
    do:
      cmd: ${stage} file ${item}
      always_changed: true # receipts/ is no output, so DVC cannot see that a receipt was deleted
      deps:
        - ${work}/${item}/fuzz
        - ${work}/${item}/bench
        - ${work}/${item}/profile
      metrics:
        - ${work}/filed/${item}.json

  track:
    cmd: ${stage} track
    always_changed: true # the index may be new, or a team's server; known runs are not added again
    deps:
      - ${work}/filed
      - receipts

  docs:
    cmd: ${stage} docs
    deps:
      - ${work}/fingerprints/docs.json
      - ${work}/filed
      - receipts
      - csrc
      - docs
      - examples
      - src
      - params.yaml
      - zensical.toml
