"""Started by `accelerate launch`: runs `labelemb train` for each job, and notes what each process did."""

import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from hf_labelemb.cli import main
from hf_labelemb.persistence import saving
from hf_labelemb.training.callbacks import ShowProgress

folder, kill_at, jobs = Path(sys.argv[1]), int(sys.argv[2]), json.loads(sys.argv[3])
notes = {"world_sizes": [], "saves": 0, "weights": []}
save_folder = saving.save_folder


def on_step_end(self, args, state, control, model, **_):
    if state.global_step == kill_at:
        os.kill(os.getpid(), signal.SIGKILL)
    if state.global_step == state.max_steps:
        notes["world_sizes"].append(args.world_size)
        notes["weights"].append(sum(tensor.sum().item() for tensor in model.parameters()))


def counted(*arguments):
    notes["saves"] += 1
    save_folder(*arguments)


ShowProgress.on_step_end, saving.save_folder = on_step_end, counted
for job in jobs:
    with suppress(SystemExit):
        main(["train", *job])
(folder / f"process-{os.environ['RANK']}.json").write_text(json.dumps(notes))
