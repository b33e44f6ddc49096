"""Goes through every command that ends by itself, but for the demo."""

import time

from tests.support.tours.project import BUCKET

# `>name` keeps the first word that the command prints.
_LINES = f"""
--help
upload {{pairs}} >uploaded
import tour/pairs.jsonl --bucket {BUCKET}
mix {{dataset}}
datasets
datasets {{dataset}}
rows {{dataset}}
delete {{uploaded}}
template toured {{template}}
templates
templates toured
preview {{spec_file}}
submit {{spec_file}} >queued
submit {{spec_file}} --dataset {{pairs}}
submit {{pipeline_file}}
amend {{queued}} --priority 1
pause {{queued}}
resume {{queued}}
cancel {{queued}}
delete {{queued}}
list
status {{job}}
watch {{job}}
metrics {{job}}
metrics {{job}} --json
metrics {{job}} --points 100
events {{job}}
logs {{job}}
logs {{job}} --tail 100
checkpoints {{job}}
files {{evaluation}} toured-files
import-model {BUCKET} tour/model >imported
models
alias set toured {{imported}}
alias list
download alias:toured toured-model
links {{job}}
alias delete toured
verdicts {{evaluation}}
review {{evaluation}} --vote
review {{evaluation}} --export
leaderboard
leaderboard {{board}}
answers {{answers}} >uploaded_answers
answers
delete {{uploaded_answers}}
assets assets
score arena-hard {{judgments}}
whoami
workers
health
health --metrics
project set toured max_running_jobs=2
project list
key create toured
key list
key revoke {{key}}
webhook add {{hook_url}} >target
webhook list
webhook delete {{target}}
webhook deliveries {{webhook}} --retry {{delivery}}
migrate
worker --check
"""
_TYPED = "1\nq\n"
"""One vote."""


def tour_commands(project):
    """Yields each line and its seconds."""
    service = project.service
    known = vars(project) | {"key": service.client.create_key("toured", "read").id}
    for line, _, name in (each.partition(" >") for each in _LINES.strip().splitlines()):
        started = time.perf_counter()
        run = service.command(*(word.format_map(known) for word in line.split()), typed=_TYPED, **service.urls)
        yield line, time.perf_counter() - started
        assert run.returncode == 0, (line, run.stderr)
        if name:
            known[name] = run.stdout.split()[0]
