"""Objectives, templates, previews and analyses, through the API."""

import json

import psutil
import pytest
from PIL import Image
from transformers import AutoTokenizer

from d2po import ApiError
from d2po_core.specs.objectives import OBJECTIVE_NAMES
from tests.support.servers import is_alive, wait_for
from tests.support.tiny import example_rows, make_model

embedded, production = (
    pytest.mark.parametrize("service", [kind], indirect=True) for kind in ("embedded", "production")
)


def finished(service, spec):
    job = service.client.wait(service.client.submit(spec).id, timeout=300)
    assert job.status == "succeeded", job.error
    return job


@embedded
@pytest.mark.parametrize("name", OBJECTIVE_NAMES)
def test_each_objective_learns_a_toy_preference(service, spec_for, name):
    job = finished(service, spec_for(service, learning_rate=1e-2) | {"objective": {"name": name}})
    before, after = job.result["held_out"].values()
    assert after["accuracy"] > max(0.8, before["accuracy"] + 0.2)
    assert after["loss"] < before["loss"]
    assert len(list(service.client.metrics(job.id))) == 10


@production
def test_a_registered_template_holds_from_preview_to_analysis(service, spec_for, model_root, tmp_path):
    client, template = service.client, tmp_path / "quiz.jinja"
    template.write_bytes(
        b"\xef\xbb\xbf{% for m in messages %}{{ m.role[0] }}> {{ m.content }}{{ eos_token }}\r\n{% endfor %}"
        b"{{ 'a> ' if add_generation_prompt }}"
    )
    spec = spec_for(service, max_steps=3) | {"model": make_model(model_root / "bare", template=None).name}
    with pytest.raises(ApiError, match="set chat_template"):
        client.preview(spec)
    spec |= {"chat_template": "quiz", "evaluations": [{"judge": {"server": "likes-short"}, "max_new_tokens": 2}]}
    with pytest.raises(ApiError, match="chat_template: There is no chat template"):
        client.submit(spec)
    assert service.command("template", "quiz", template).returncode == 0
    for name, text, message in (
        ("quiz", "other", "never change"),
        ("plain", "x", "never change"),
        ("a", "{% if", "Line 1"),
    ):
        with pytest.raises(ApiError, match=message):
            client.register_template(name, text)
    assert [each.name for each in client.templates()] == ["quiz"]

    preview, job = client.preview(spec, samples=50), finished(service, spec)
    assert (preview.resolved_spec, preview.data.training_pairs) == (
        job.resolved_spec,
        job.result["data"]["training_pairs"],
    )
    sample, tokenizer = preview.samples[0], AutoTokenizer.from_pretrained(client.download(job.id, tmp_path / "model"))
    prompt = example_rows()[sample.line - 1]["prompt"]
    assert "".join(token.text for token in sample.prompt) == f"u> {prompt[0]['content']}<|im_end|>\na> "
    assert [token.id for token in sample.prompt] == tokenizer.apply_chat_template(prompt, add_generation_prompt=True)[
        "input_ids"
    ]

    analysed = finished(service, {"kind": "analyze", "model": f"job:{job.id}", "max_pairs": 30})
    assert analysed.resolved_spec["reference_model"] == spec["model"]
    assert [each.id for each in client.jobs()][:2] == [analysed.id, job.id]
    assert service.command("files", analysed.id, tmp_path / "figures").returncode == 0
    analysis, pictures = client.analysis(analysed.id), list((tmp_path / "figures").glob("*.png"))
    assert (analysis.pairs, len(pictures)) == (30, 4) and min(analysis.by_position.kl) > 0
    assert all(len(Image.open(picture).getcolors(2**24)) > 10 for picture in pictures)


@embedded
def test_a_preview_does_not_wait_behind_training_and_can_be_fetched_later(service, spec_for):
    spec = spec_for(service) | {"objective": {"gamma": 0.5}}
    training = service.client.submit(spec_for(service, epochs=10_000))
    pending = service.http.post("/jobs/preview", json=spec, params={"wait": 0})
    assert (pending.status_code, pending.headers["Location"]) == (202, f"/jobs/{pending.json()['id']}/preview")
    assert service.http.get(pending.headers["Location"], params={"wait": 100}).json()["steps"] == 10
    (service.folder / "spec.json").write_text(json.dumps(spec))
    shown = service.command("preview", "spec.json").stdout
    assert all(
        part in shown
        for part in ("⟨1⟩Good question", "⟨not computed from here⟩", "10 updates of 8", "Warning: In 80 of 80")
    )
    assert service.client.cancel(training.id).status == "cancelled"


def test_a_preview_runs_in_the_process_that_the_one_before_left_ready(service, spec_for):
    def spare():
        children = psutil.Process(service.worker.pid).children()
        return next((each for each in children if is_alive(each) and each.cmdline()[-1:] == ["workers.runner"]), None)

    first = service.client.preview(spec_for(service))
    ready = wait_for(spare, "a spare process")
    second = service.client.preview(spec_for(service))
    assert not is_alive(ready)
    assert "Phase: fetching." in [each.line for each in service.client.logs(second.id)]

    (killed := wait_for(spare, "another")).kill()
    wait_for(lambda: not is_alive(killed), "its end")
    third = service.client.preview(spec_for(service))
    assert first.samples == second.samples == third.samples
    assert service.client.job(third.id).attempt == 1
