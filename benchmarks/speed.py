"""Every verb on small and large inputs, as a command and from Python, beside a peer and the machine's limit.

Every run is a new process with an empty cache. "Command" and "Peer" run from start to exit. "Python" and the peer's
"loop" leave out the imports, and the loop also leaves out loading the model. "Of the limit" sets the model's
operations, done once an image in the Python time, against the matrix rate. The figure in brackets counts only those
that unskew performs.
"""

import json
import os
import statistics

import pandas as pd
import speed_cases
from common import arguments, peer, result, say, scratch, start_table, unskew

LONG_RUN = 120

options = arguments(__doc__, cases=list(speed_cases.CASES), cpu_isa="ALL", repeats=1)
# --cpu-isa AVX512_CORE or AVX2 hides bfloat16 from both sides, as on an older processor.
os.environ["ONEDNN_MAX_CPU_ISA"] = options.cpu_isa
limits = peer("matrix_rate").answer
start_table("Figure", "Value")
say("matrix rate, GFLOP/s", ", ".join(f"{rate:.0f} in {name}" for name, rate in limits.items()))
say("unskew --help, s", f"{min(unskew('--help').seconds for _ in range(3)):.2f}")
print("\n| Case | Command, s | Python, s | Repeated, s | GB | Of the limit | Peer, s | Speed-up | Agreement |")
print("|---" * 9 + "|")

for name in options.cases * options.repeats:
    with scratch() as folder:
        case = speed_cases.CASES[name](options.data.absolute(), folder)
        out = folder / ("labels.csv" if case.verb == "predict" else "task.toml" if case.verb == "init" else "out")
        words = [case.verb, *case.arguments, *(f"--{key}={value}" for key, value in case.options.items()), "-o"]
        # Just before and after, since a shared machine's rate drifts.
        rates = [peer("matrix_rate").answer] if case.gigaflops else []
        command = unskew(*words, out, UNSKEW_CACHE=folder / "first")
        repeated = unskew(*words, out.with_stem("again"), UNSKEW_CACHE=folder / "first")
        call = {"verb": case.verb, "arguments": list(map(str, case.arguments)), "options": case.options}
        (folder / "call.json").write_text(json.dumps(call, default=str))
        # Imports are a small part of a long run, so there the command's time stands for Python's too.
        python = command.seconds
        if command.seconds < LONG_RUN:
            python = peer("own_call", folder / "call.json", UNSKEW_CACHE=folder / "second").answer["seconds"]
        rates += [peer("matrix_rate").answer for _ in rates]
        rivals = case.peers(out)

        share = ""
        if case.gigaflops:
            images = len(pd.read_csv(out / "samples.csv"))
            fastest = statistics.mean(rate[result(out)["provenance"]["precision"]] for rate in rates)
            defined, needed = (images * each / python / fastest for each in case.gigaflops)
            share = f"{defined:.0%} ({needed:.0%}) of {fastest:.0f}"
    cells = [
        name,
        *(f"{value:.1f}" for value in (command.seconds, python, repeated.seconds, command.gigabytes)),
        share,
        "; ".join(f"{each.name} {each.run.seconds:.1f}" for each in rivals),
        "; ".join(f"{each.run.seconds / command.seconds:.1f}×" for each in rivals),
        "; ".join(each.agreement for each in rivals),
    ]
    print("|", " | ".join(cells), "|", flush=True)
